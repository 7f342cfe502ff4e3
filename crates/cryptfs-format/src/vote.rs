//! Decides which file a stored file's pages belong to, so that one stray page cannot disown
//! the rest.

use std::collections::HashSet;

use crate::page::FileId;
use crate::size::PageIndex;

/// The first ID that two authentic pages have, asking the first and the last page before the
/// others. Failing that, the ID of the earliest authentic page.
///
/// `end` is the number of pages. `owner` gives a page's ID if it is authentic, and fails if it
/// cannot be read. `next_data` gives the first page from some index on that may not be a hole, since
/// a sparse file can have far too many holes to read.
pub fn decide<E>(
    end: PageIndex,
    mut owner: impl FnMut(PageIndex) -> Result<Option<FileId>, E>,
    mut next_data: impl FnMut(PageIndex) -> Result<Option<PageIndex>, E>,
) -> Result<Option<FileId>, E> {
    if end == PageIndex::FIRST {
        return Ok(None);
    }
    let mut seen = HashSet::new();
    let mut earliest: Option<(PageIndex, FileId)> = None;
    // A page that cannot be read does not vote, but may be authentic.
    let mut unreadable = None;
    // Counts a page's vote, and returns its ID if that makes two.
    let mut ask = |index| {
        let id = owner(index).map_err(|error| unreadable = Some(error)).ok()??;
        if earliest.is_none_or(|(earliest, _)| index < earliest) {
            earliest = Some((index, id));
        }
        (!seen.insert(id)).then_some(id)
    };

    let last = end.previous();
    ask(PageIndex::FIRST);
    if last != PageIndex::FIRST
        && let Some(id) = ask(last)
    {
        return Ok(Some(id));
    }
    let mut index = PageIndex::FIRST + 1;
    while index < last {
        let Some(data) = next_data(index)? else { break };
        index = data.max(index);
        if index < last
            && let Some(id) = ask(index)
        {
            return Ok(Some(id));
        }
        index = index + 1;
    }
    match (earliest, unreadable) {
        // A fresh ID would disown pages that only a passing fault has hidden.
        (None, Some(error)) => Err(error),
        (earliest, _) => Ok(earliest.map(|(_, id)| id)),
    }
}
