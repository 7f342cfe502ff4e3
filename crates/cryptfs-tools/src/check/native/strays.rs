//! Finds where a file's pages belong that lie at the wrong index, or between two.
//!
//! A page does not say what its index is, so each one has to be tried.

use std::fs::File;
use std::io::Result;
use std::ops::Range;

use cryptfs_format::page::{FileId, PAGE_LEN, Page};
use cryptfs_format::rescue;
use cryptfs_format::size::PageIndex;

use super::Judge;
use super::pages::{Scan, State};
use crate::disk;

/// How far to either side a page's place is sought. Beyond that, only damaged places are tried.
const REACH: i64 = 2048;
/// How many places may be tried for one file. A run that has moved as a whole costs one search.
const BUDGET: usize = 1 << 18;

/// Adjacent pages that belong at `home` and after it, where the file has no page of its own.
pub(crate) struct Stray {
    pub(crate) pages: Range<PageIndex>,
    /// How far into those pages each begins, since bytes before them were lost or added.
    skew: usize,
    pub(crate) home: PageIndex,
}

impl Stray {
    /// The page that begins in the stored page `index`.
    pub(crate) fn read(&self, file: &File, index: PageIndex) -> Result<Page> {
        let window = disk::read_padded::<{ 2 * PAGE_LEN }>(file, index)?;
        Ok(*window[self.skew..].first_chunk().expect("the skew is under a page"))
    }

    pub(crate) fn home_end(&self) -> PageIndex {
        PageIndex(self.home.0 + (self.pages.end - self.pages.start))
    }
}

impl Judge {
    /// Gives `id` a value if the only authentic pages are strays.
    pub(super) fn strays(
        &self,
        file: &File,
        end: PageIndex,
        id: &mut Option<FileId>,
        scan: &Scan,
    ) -> Result<Vec<Stray>> {
        let mut strays: Vec<Stray> = Vec::new();
        let (mut budget, mut last_shift) = (BUDGET, None);
        for index in scan.pages(State::Damaged) {
            if budget == 0 && last_shift.is_none() {
                break;
            }
            let window = disk::read_padded::<{ 2 * PAGE_LEN }>(file, index)?;
            let shifted = |shift| index.0.checked_add_signed(shift).map(PageIndex);
            let found = rescue::page_starts(&window, *id).find_map(|skew| {
                let page: &Page = window[skew..].first_chunk().expect("a start lies in the first page");
                let near = (0..=REACH).flat_map(|distance| [distance, -distance]).filter_map(shifted);
                let search = near.chain(scan.pages(State::Damaged)).take(budget).inspect(|_| budget -= 1);
                let mut places = last_shift.and_then(shifted).into_iter().chain(search);
                let home = places.find(|&home| self.pages.open(&mut page.clone(), home).is_ok())?;
                Some((rescue::claimed_file(page), skew, home))
            });
            let Some((claimed, skew, home)) = found else { continue };
            *id = Some(claimed);
            last_shift = Some(home.0.wrapping_sub(index.0).cast_signed());
            if home < end && matches!(self.state(&mut disk::read_page(file, home)?, home, *id), State::Own(_))
            {
                continue;
            }
            match strays.last_mut() {
                Some(run) if run.pages.end == index && run.home_end() == home && run.skew == skew => {
                    run.pages.end = index + 1;
                }
                _ => strays.push(Stray { pages: index..index + 1, skew, home }),
            }
        }
        Ok(strays)
    }
}
