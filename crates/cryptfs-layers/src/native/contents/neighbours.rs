//! Lets a page that is sealed in a hole, and the sealed pages beside it, vouch for each other.
//!
//! Otherwise a file that was filled in pieces would keep seams, at which zeroed pages pass for a hole.

use std::io::Result;

use cryptfs_format::holes::Neighbours;
use cryptfs_format::page::{FileId, PAGE_LEN, Page};
use cryptfs_format::size::PageIndex;

use super::{Contents, last_page};

/// Pages beside a change that have been sealed anew, and are to be written after it.
#[derive(Default)]
pub(super) struct Joined(Vec<(PageIndex, Page)>);

impl Contents<'_> {
    /// Adds to the `neighbours` of page `index`, in a file of `size` bytes, those that are sealed by now. The
    /// caller holds the pages on both sides.
    pub(super) fn join(
        &self,
        index: PageIndex,
        neighbours: Neighbours,
        id: FileId,
        size: u64,
        joined: &mut Joined,
    ) -> Neighbours {
        let mut join = |other: PageIndex| {
            if !id.is_marked() || other == index || other.max(index) > last_page(size) {
                return false;
            }
            let mut page = [0; PAGE_LEN];
            let Ok(Some(label)) = self.load_whole(&mut page, other, id) else { return false };
            let Neighbours { before, after } = Neighbours::of(&page, other);
            let theirs = Neighbours { before: before || index < other, after: after || index > other };
            self.seal(&mut page, other, id, label.end_mark, theirs);
            joined.0.push((other, page));
            true
        };
        Neighbours {
            before: neighbours.before || join(index.previous()),
            after: neighbours.after || join(index + 1),
        }
    }

    pub(super) fn put_joined(&self, joined: &Joined, id: FileId) -> Result<()> {
        joined.0.iter().try_for_each(|(index, page)| {
            self.settle(*index..*index + 1, id)?;
            self.put(std::slice::from_ref(page), *index)
        })
    }
}
