//! Finds where a file's pages belong that lie at the wrong index, or between two.
//!
//! A page does not say what its index is, so each one has to be tried.

use std::io::Result;
use std::ops::Range;

use cryptfs_format::page::{FileId, PAGE_LEN, Page};
use cryptfs_format::rescue;
use cryptfs_format::size::PageIndex;
use lowerfs::File;

use super::NativeChecker;
use crate::check::scan::{PageScan, PageState, read_padded};

/// How far to either side a page's place is sought. Beyond that, only damaged places are tried.
const MAX_DISTANCE: i64 = 2048;
/// How many places may be tried for one file. A run that has moved as a whole costs one search.
const MAX_TRIES: usize = 1 << 18;

/// Adjacent pages that belong at `home` and after it, where the file has no page of its own.
pub(crate) struct MisplacedRun {
    pub(crate) pages: Range<PageIndex>,
    /// How far into those pages each begins, since bytes before them were lost or added.
    skew: usize,
    pub(crate) home: PageIndex,
}

impl MisplacedRun {
    /// The page that begins in the stored page `index`.
    pub(crate) fn read(&self, file: &File, index: PageIndex) -> Result<Page> {
        let window = read_padded::<{ 2 * PAGE_LEN }>(file, index)?;
        Ok(*window[self.skew..].first_chunk().expect("the skew is under a page"))
    }

    pub(crate) fn home_end(&self) -> PageIndex {
        PageIndex(self.home.0 + (self.pages.end - self.pages.start))
    }
}

impl NativeChecker {
    /// Gives `id` a value if the only authentic pages are misplaced.
    pub(super) fn find_misplaced(
        &self,
        file: &File,
        end: PageIndex,
        id: &mut Option<FileId>,
        scan: &PageScan,
    ) -> Result<Vec<MisplacedRun>> {
        let mut runs: Vec<MisplacedRun> = Vec::new();
        let (mut budget, mut last_shift) = (MAX_TRIES, None);
        for index in scan.pages(PageState::Damaged) {
            if budget == 0 && last_shift.is_none() {
                break;
            }
            let window = read_padded::<{ 2 * PAGE_LEN }>(file, index)?;
            let shifted = |shift| index.0.checked_add_signed(shift).map(PageIndex);
            let found = rescue::page_starts(&window, *id).find_map(|skew| {
                let page: &Page = window[skew..].first_chunk().expect("a start lies in the first page");
                let near = (0..=MAX_DISTANCE).flat_map(|distance| [distance, -distance]).filter_map(shifted);
                let search = near.chain(scan.pages(PageState::Damaged)).take(budget).inspect(|_| budget -= 1);
                let mut homes = last_shift.and_then(shifted).into_iter().chain(search);
                let home = homes.find(|&home| self.pages.open(&mut page.clone(), home).is_ok())?;
                Some((rescue::claimed_file(page), skew, home))
            });
            let Some((claimed, skew, home)) = found else { continue };
            *id = Some(claimed);
            last_shift = Some(home.0.wrapping_sub(index.0).cast_signed());
            if home < end && self.open_page(file, home, *id)?.0.is_own() {
                continue;
            }
            match runs.last_mut() {
                Some(run) if run.pages.end == index && run.home_end() == home && run.skew == skew => {
                    run.pages.end = index + 1;
                }
                _ => runs.push(MisplacedRun { pages: index..index + 1, skew, home }),
            }
        }
        Ok(runs)
    }
}
