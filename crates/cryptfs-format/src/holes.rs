//! Tells a hole from pages that were lost, by what the sealed pages on both sides of the zeros say.
//!
//! A page's salt says which of its neighbours are sealed. Release 0.1.0 fills the salt with random bytes,
//! which say that neither is. So it can read these pages, and a hole that it makes is still a hole.

use std::ops::Range;

use crate::page::{Page, SALT};
use crate::random;
use crate::size::PageIndex;

/// Which of the two pages beside a page were sealed when it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbours {
    /// The page before it.
    pub before: bool,
    /// The page after it.
    pub after: bool,
}

impl Neighbours {
    /// Both may be holes.
    pub const NONE: Self = Self { before: false, after: false };
    /// Neither is a hole.
    pub const BOTH: Self = Self { before: true, after: true };

    /// What an authentic page of a marked file says. It may have been opened.
    pub fn of(page: &Page, index: PageIndex) -> Self {
        match u16::from_le_bytes([page[SALT.start], page[SALT.start + 1]]) ^ mask(index) {
            flags @ 0..4 => Self { before: flags & 1 != 0, after: flags & 2 != 0 },
            _ => Self::NONE,
        }
    }

    /// A fresh salt that says this.
    pub fn salt(self, index: PageIndex) -> [u8; 14] {
        let flags = u16::from(self.before) | u16::from(self.after) << 1;
        let mut salt: [u8; 14] = random::public();
        salt[..2].copy_from_slice(&(flags ^ mask(index)).to_le_bytes());
        salt
    }
}

/// The flags take 16 random bits from the nonce. With the index in them, those bits still keep the
/// nonces of different pages apart.
fn mask(index: PageIndex) -> u16 {
    (index.0 << 2) as u16
}

/// What zero pages of a marked file are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zeros {
    /// `are_lost` holds for the zero pages among these.
    pub pages: Range<PageIndex>,
    /// Whether they once held data. Otherwise they are a hole.
    pub are_lost: bool,
}

/// Classifies the zero page `index` of a marked file of `end` pages.
///
/// `probe` gives `None` for a zero page, and [`Neighbours::BOTH`] for one that is not authentic.
/// `next_data` gives the first page from some index on that may not be a hole.
pub fn judge<E>(
    index: PageIndex,
    end: PageIndex,
    mut probe: impl FnMut(PageIndex) -> Result<Option<Neighbours>, E>,
    next_data: impl FnOnce(PageIndex) -> Result<Option<PageIndex>, E>,
) -> Result<Zeros, E> {
    // The first and the last page of a file are always sealed.
    if index == PageIndex::FIRST || index + 1 >= end {
        return Ok(Zeros { pages: index..index + 1, are_lost: true });
    }
    let zero = next_data(index)?.unwrap_or(end).min(end).previous().max(index);
    let (distance, next) = search(end - zero, |distance| probe(PageIndex(zero.0 + distance)))?;
    let end = PageIndex(zero.0 + distance);
    // The range leaves out the last page, whose verdict is its own.
    let end = if next.is_some() { end } else { end.previous() };
    if next.is_some_and(|next| !next.before) {
        return Ok(Zeros { pages: index..end, are_lost: false });
    }
    let (_, previous) = search(index.0 + 1, |distance| probe(PageIndex(index.0 - distance)))?;
    Ok(Zeros { pages: index..end, are_lost: previous.is_none_or(|previous| previous.after) })
}

/// Finds where zeros end, at a distance from 1 to `limit`, which stands for the edge of the file.
///
/// Where the storage has filled the holes, a run can be far too long to read. So this doubles its step and
/// then bisects. It may step over sealed pages, and find the end of a later run.
fn search<E>(
    limit: u64,
    mut probe: impl FnMut(u64) -> Result<Option<Neighbours>, E>,
) -> Result<(u64, Option<Neighbours>), E> {
    let (mut zero, mut edge) = (0, (limit, None));
    while zero + 1 < edge.0 {
        let distance = if edge.1.is_none() { (2 * zero).clamp(1, limit - 1) } else { zero.midpoint(edge.0) };
        match probe(distance)? {
            None => zero = distance,
            found => edge = (distance, found),
        }
    }
    Ok(edge)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `0` is a zero page. `<` and `>` vouch for the page on that side, `=` for both and `|` for neither.
    fn lost(layout: &str) -> String {
        let probe = |index: PageIndex| {
            let page = layout.as_bytes()[index.0 as usize];
            let neighbours = Neighbours { before: b"<=".contains(&page), after: b">=".contains(&page) };
            Ok::<_, ()>((page != b'0').then_some(neighbours))
        };
        let end = PageIndex(layout.len() as u64);
        let verdict = |(index, page)| match page {
            '0' if judge(PageIndex(index), end, probe, |from| Ok(Some(from))).unwrap().are_lost => 'x',
            other => other,
        };
        (0..).zip(layout.chars()).map(verdict).collect()
    }

    #[test]
    fn zeros_are_lost_if_both_sides_vouch_for_them() {
        for verdicts in
            [">x<", ">=xxxxxxx=x==xx<", "xxx=<", ">=xxxx", "xxx", "|00000|", "=000>", "<000=", "|00x", "x00|"]
        {
            assert_eq!(lost(&verdicts.replace('x', "0")), verdicts);
        }
    }

    #[test]
    fn a_long_run_takes_few_reads() {
        let (end, mut reads) = (PageIndex(1 << 40), 0);
        let probe = |index: PageIndex| {
            reads += 1;
            Ok::<_, ()>((index.0 < 5 || index.0 >= 1 << 39).then_some(Neighbours::BOTH))
        };
        let zeros = judge(PageIndex(1 << 30), end, probe, |from| Ok(Some(from))).unwrap();
        assert_eq!(zeros, Zeros { pages: PageIndex(1 << 30)..PageIndex(1 << 39), are_lost: true });
        assert!(reads < 160, "{reads}");
    }
}
