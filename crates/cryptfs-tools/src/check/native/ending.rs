//! Finds what is wrong with a file's ending, by comparing its size, end mark and tail.
//!
//! A crash lets the size and the pages reach the disk in any order. But a writer only ever sets a size
//! with a tail of at most one payload, and leaves that tail a hole.

use cryptfs_format::page::{FileId, PAYLOAD_LEN};
use cryptfs_format::size::{PageIndex, Stored};

use crate::check::finding::FaultKind::{self, CutShort, InterruptedWrite, Lengthened, UnclearEnding};
use crate::check::scan::PageScan;

const FULL: u64 = PAYLOAD_LEN as u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BadEnding {
    pub(crate) kind: FaultKind,
    /// The clear size that keeps every authentic byte, and nothing past the end that was sealed.
    pub(crate) size: u64,
}

/// The bytes after the last whole page.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tail {
    Absent,
    /// Zeros, as a writer leaves them.
    Hole,
    /// The beginning of one of the file's pages.
    Page,
    Other,
}

impl Tail {
    fn of(bytes: &[u8], id: Option<FileId>) -> Self {
        let zeros = bytes.iter().all(|&byte| byte == 0);
        let begins_with_id = id.is_some_and(|id| bytes.iter().zip(id.0).all(|(&byte, own)| byte == own));
        match bytes.len() {
            0 => Self::Absent,
            1..=PAYLOAD_LEN if zeros => Self::Hole,
            _ if begins_with_id => Self::Page,
            _ => Self::Other,
        }
    }
}

pub(super) fn check(stored: Stored, id: Option<FileId>, scan: &PageScan, tail: &[u8]) -> Option<BadEnding> {
    let Some(size) = stored.clear_size() else {
        return Some(BadEnding { kind: FaultKind::ShortFile, size: 0 });
    };
    if size == 0 {
        return None;
    }
    let (last, tail) = (stored.page().previous(), Tail::of(tail, id));
    let end_of = |page: PageIndex, used: u64| page.clear_start() + used.min(FULL);
    let (kind, size) = match scan.last_own {
        // The last page was sealed as an inner one.
        Some((page, 0)) if page == last => match tail {
            Tail::Hole => (InterruptedWrite, end_of(page, FULL)),
            Tail::Page => (CutShort, end_of(page, FULL)),
            Tail::Absent | Tail::Other => (UnclearEnding, end_of(page, FULL)),
        },
        Some((page, mark @ 1..)) => {
            let sealed = end_of(page, mark.into());
            let only_zeros_follow = scan.last_filled == Some(page);
            let kind = match tail {
                Tail::Hole | Tail::Absent if sealed == size => return None,
                // A cut within the tail leaves what a crash leaves.
                _ if sealed > size => UnclearEnding,
                Tail::Hole | Tail::Page if only_zeros_follow => InterruptedWrite,
                // Shrinking passes through such a size.
                Tail::Absent if page == last => UnclearEnding,
                _ if sealed == size => UnclearEnding,
                _ => Lengthened,
            };
            (kind, sealed)
        }
        // The last pages were never written, or have been zeroed. Or they are holes that were synced,
        // and a shrink has not sealed its new last page. So with no end mark, the size stands.
        _ if scan.last_filled != Some(last) => (UnclearEnding, size),
        // The last page is a fault of its own, and has taken the end mark along.
        _ => match tail {
            Tail::Hole | Tail::Absent => return None,
            Tail::Page => (CutShort, size),
            Tail::Other => (UnclearEnding, size),
        },
    };
    Some(BadEnding { kind, size })
}
