//! When a page is written into a hole, reseals the pages beside it so that they record it as sealed.
//!
//! Otherwise a file that was filled in pieces would have pages that still record a hole beside them, and zeroed data
//! there would pass for that hole.

use std::io::Result;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{FileId, PAGE_LEN, Page};
use cryptfs_format::size::PageIndex;

use super::{Contents, last_page};

/// Pages beside a change that have been sealed anew, and are to be written after it.
#[derive(Default)]
pub(super) struct ResealedPages(Vec<(PageIndex, Page)>);

impl Contents<'_> {
    /// Adds to the `neighbours` of page `index`, in a file of `size` bytes, those that are sealed by now. The
    /// caller has locked the pages on both sides.
    pub(super) fn reseal_neighbours(
        &self,
        index: PageIndex,
        neighbours: Neighbours,
        id: FileId,
        size: u64,
        resealed: &mut ResealedPages,
    ) -> Neighbours {
        let mut reseal = |other: PageIndex| {
            if !id.is_marked() || other == index || other.max(index) > last_page(size) {
                return false;
            }
            let mut page = [0; PAGE_LEN];
            let Ok(Some(label)) = self.load_whole(&mut page, other, id) else { return false };
            let Neighbours { before, after } = Neighbours::of(&page, other);
            let theirs = Neighbours { before: before || index < other, after: after || index > other };
            self.seal(&mut page, other, id, label.end_mark, theirs);
            resealed.0.push((other, page));
            true
        };
        Neighbours {
            before: neighbours.before || reseal(index.previous()),
            after: neighbours.after || reseal(index + 1),
        }
    }

    pub(super) fn write_resealed(&self, resealed: &ResealedPages, id: FileId) -> Result<()> {
        resealed.0.iter().try_for_each(|(index, page)| {
            self.settle(*index..*index + 1, id)?;
            self.write_pages(std::slice::from_ref(page), *index)
        })
    }
}
