//! Which bytes of a lower file stand for which lock. Every machine must agree, so this never changes.
//!
//! All lie past any file's end, since SMB refuses to read or write bytes that another has locked.

use std::ops::RangeInclusive;

/// The byte of a lower file that a machine locks while it changes the file in shared mode. The format's
/// description calls it the guard.
pub const LEASE_BYTE: u64 = RECORDS - 1;
pub(super) const LEASE: RangeInclusive<u64> = LEASE_BYTE..=LEASE_BYTE;
/// This stands for `flock`, which NFS and GlusterFS would turn into a lock on every byte, the lease's included.
pub(super) const WHOLE_FILE: RangeInclusive<u64> = RECORDS - 2..=RECORDS - 2;
/// This has a read lock on it while a read lock on [`WHOLE_FILE`] stands for an exclusive `flock`.
pub(super) const EXCLUSIVE: RangeInclusive<u64> = RECORDS - 3..=RECORDS - 3;

/// Where programs' record locks begin. They have half as many bytes here as they can name: the lowest
/// quarter of theirs is moved up, the highest stays, and those between share the byte at `SEAM`.
const RECORDS: u64 = 1 << 62;
const SEAM: u64 = RECORDS + (1 << 61);

pub(super) fn stored(offset: u64) -> u64 {
    if offset < SEAM - RECORDS { offset + RECORDS } else { offset.max(SEAM) }
}

pub(super) fn clear(offset: u64) -> u64 {
    if offset < SEAM { offset.saturating_sub(RECORDS) } else { offset }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_the_documented_one() {
        let last = i64::MAX as u64;
        assert_eq!(*EXCLUSIVE.start(), 0x3fff_ffff_ffff_fffd);
        assert_eq!((*WHOLE_FILE.start(), *LEASE.start()), (0x3fff_ffff_ffff_fffe, 0x3fff_ffff_ffff_ffff));
        assert_eq!(
            [0, 1 << 30, (1 << 61) - 1, 1 << 61, 1 << 62, last - 1, last].map(stored),
            [1 << 62, (1 << 62) + (1 << 30), (3 << 61) - 1, 3 << 61, 3 << 61, last - 1, last]
        );
        for offset in [0, 1 << 30, (1 << 61) - 1, 3 << 61, last] {
            assert_eq!(clear(stored(offset)), offset);
        }
    }
}
