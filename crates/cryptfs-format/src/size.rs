//! How clear sizes and offsets map to stored ones.

use std::ops::{Add, Sub};

/// The length of a stored page.
pub const PAGE_LEN: usize = 4096;
/// The clear bytes that a page holds.
pub const PAYLOAD_LEN: usize = 4048;

const PAGE: u64 = PAGE_LEN as u64;
const PAYLOAD: u64 = PAYLOAD_LEN as u64;

/// The largest clear size. Its stored size still fits a signed 64-bit offset.
pub const MAX_CLEAR_SIZE: u64 = (i64::MAX as u64 / PAGE - 1) * PAYLOAD;

/// A page's place in its file, counted from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageIndex(pub u64);

impl PageIndex {
    /// The first page.
    pub const FIRST: Self = Self(0);

    /// The page that holds the clear byte at `offset`.
    pub fn holding(offset: u64) -> Self {
        Self(offset / PAYLOAD)
    }

    /// The first page that starts at or after the clear `offset`. For a file's size, this is the
    /// number of its pages.
    pub fn after(offset: u64) -> Self {
        Self(offset.div_ceil(PAYLOAD))
    }

    /// The clear offset of the page's first byte.
    pub fn clear_start(self) -> u64 {
        self.0 * PAYLOAD
    }

    /// Where the page lies in the stored file.
    pub fn stored_start(self) -> Stored {
        Stored(self.0 * PAGE)
    }

    /// The page before, or the first page.
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// How many of the page's bytes lie inside a file of `size` clear bytes.
    pub fn used(self, size: u64) -> usize {
        size.saturating_sub(self.clear_start()).min(PAYLOAD) as usize
    }

    /// The page's end mark in a file of `size` clear bytes.
    pub fn end_mark(self, size: u64) -> u16 {
        if self + 1 == Self::after(size) { self.used(size) as u16 } else { 0 }
    }
}

impl Add<usize> for PageIndex {
    type Output = Self;

    fn add(self, pages: usize) -> Self {
        Self(self.0 + pages as u64)
    }
}

impl Sub for PageIndex {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

/// A size of, or an offset in, a stored file. Clear sizes and offsets are plain integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored(pub u64);

impl Stored {
    /// The stored size of a file of `size` clear bytes: its pages, then a hole as long as the
    /// used part of the last one.
    pub fn size_for(size: u64) -> Self {
        let pages = PageIndex::after(size);
        Self(pages.stored_start().0 + pages.previous().used(size) as u64)
    }

    /// The clear size that this stored size stands for, or `None` if it is too short for a page,
    /// which no write or crash can cause.
    pub fn clear_size(self) -> Option<u64> {
        match (self.0 / PAGE, self.0 % PAGE) {
            (0, 0) => Some(0),
            (0, _) => None,
            (pages, tail @ 1..=PAYLOAD) => Some((pages - 1) * PAYLOAD + tail),
            (pages, _) => Some(pages * PAYLOAD),
        }
    }

    /// The page that holds this offset.
    pub fn page(self) -> PageIndex {
        PageIndex(self.0 / PAGE)
    }

    /// The first page that starts at or after this offset.
    pub fn next_page(self) -> PageIndex {
        PageIndex(self.0.div_ceil(PAGE))
    }
}
