//! Decides which file a stored file's pages belong to, so that a few pages of another file cannot make
//! the rest count as foreign.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::page::FileId;
use crate::size::PageIndex;

/// How many inner pages are asked. A crash leaves a last page that does not vote, and opening such
/// a file must not take reading all of it.
const SAMPLE: u64 = 64;

/// The ID that the first and the last page agree on. Failing that, the one that most have among them
/// and a sample of the others, and on a tie that of the earliest page.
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
    // A page that cannot be read does not vote, but may be authentic.
    let mut unreadable = None;
    let mut ask = |index| Some((owner(index).map_err(|error| unreadable = Some(error)).ok()??, index));

    let last = end.previous();
    let first_vote = ask(PageIndex::FIRST);
    let last_vote = if last == PageIndex::FIRST { first_vote } else { ask(last) };
    if let (Some((id, _)), Some((other, _))) = (first_vote, last_vote)
        && id == other
    {
        return Ok(Some(id));
    }

    let mut votes = Vec::from_iter(first_vote.into_iter().chain(last_vote));
    let mut inner =
        |from: PageIndex| Ok(next_data(from)?.map(|data| data.max(from)).filter(|&data| data < last));
    let mut next = PageIndex::FIRST + 1;
    for n in 0..SAMPLE {
        // A sparse file's pages can all lie before the next even step.
        let step = PageIndex(n * last.0 / SAMPLE).max(next);
        let Some(index) = inner(step)?.map_or_else(|| inner(next), |index| Ok(Some(index)))? else { break };
        votes.extend(ask(index));
        next = index + 1;
    }
    next = PageIndex::FIRST + 1;
    while votes.is_empty()
        && let Some(index) = inner(next)?
    {
        votes.extend(ask(index));
        next = index + 1;
    }
    match (majority(votes), unreadable) {
        // The read error may pass. If the caller chose a fresh ID now, those pages would then count as foreign.
        (None, Some(error)) => Err(error),
        (id, _) => Ok(id),
    }
}

fn majority(votes: Vec<(FileId, PageIndex)>) -> Option<FileId> {
    let mut tally = HashMap::new();
    for (id, index) in votes {
        let (count, earliest) = tally.entry(id).or_insert((0, index));
        (*count, *earliest) = (*count + 1, index.min(*earliest));
    }
    tally.into_iter().max_by_key(|&(_, (count, earliest))| (count, Reverse(earliest))).map(|(id, _)| id)
}
