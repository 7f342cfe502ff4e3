//! Tells by `statx` alone whether a copy in a mirror is up to date.
//!
//! The size and mtime must agree, and the original's ctime must be older than the copy's. No program can set a ctime, so
//! that shows a new xattr or hard link, and new contents under the old mtime. A copy's ctime also moves when it is only
//! half updated, so it has a [wrong mtime](outdate) for that long.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use cryptfs_layers::AnyLayer;
use lowerfs::{FileType, Status, inode, storage};
use rustix::fs::Timespec;
use rustix::time::{ClockId, clock_gettime};
use wrapfs::Layer;

use crate::layered::LayeredDir;

pub(super) const SET_IDS: u32 = 0o6000;
const SECOND: i128 = 1_000_000_000;
/// The steps of times on FAT, on exFAT, in object stores, in many servers, and on SMB and NTFS, in nanoseconds.
const TIME_STEPS: [i128; 6] = [2 * SECOND, SECOND, 10_000_000, 1_000_000, 1000, 100];
/// Twice the longest tick of the kernel's clock for inodes.
const KERNEL_TICK: i128 = 20_000_000;
/// FAT stores any earlier time as the first day of 1980, in some time zone.
const FIRST_FAT_DAY: std::ops::Range<i64> = 315_446_400..315_619_200;

pub(super) struct QuickCheck {
    layer: Arc<AnyLayer>,
    /// If not, a new mode or owner shows only by the ctime.
    keeps_modes: bool,
    has_whole_seconds: bool,
    is_root: bool,
}

impl QuickCheck {
    /// For copies in the tree of `target`.
    pub(super) fn new(target: &LayeredDir) -> io::Result<Self> {
        Ok(Self {
            layer: Arc::clone(&target.layer),
            keeps_modes: !storage::may_make_up_modes(target.lower.as_fd())?,
            has_whole_seconds: Status::of(&target.lower)?.changed.tv_nsec == 0,
            is_root: rustix::process::geteuid().is_root(),
        })
    }

    /// Whether `copy` needs nothing. For a folder, that says nothing of its entries.
    pub(super) fn is_current(&self, original: &Status, copy: &Status) -> bool {
        // An ordinary user's copies are that user's, and lose their set-ID bits with their owner.
        let has_mode = match (original.uid, original.gid) == (copy.uid, copy.gid) {
            true => original.mode == copy.mode,
            false => !self.is_root && original.mode & !SET_IDS == copy.mode & !SET_IDS,
        };
        (has_mode || !self.keeps_modes) && self.has_contents(original, copy)
    }

    /// Whether `copy` needs no more than a mode or an owner.
    pub(super) fn has_contents(&self, original: &Status, copy: &Status) -> bool {
        // A ctime in the future is from a wrong clock, and would have the file read in every run.
        let has_changed_since = |stored| original.changed >= stored && original.changed <= now();
        self.looks_alike(original, copy) && !stored_at(copy).is_some_and(has_changed_since)
    }

    /// Whether the two agree in their kind, size and mtime.
    pub(super) fn looks_alike(&self, original: &Status, copy: &Status) -> bool {
        original.kind == copy.kind
            && is_stored_as(original.modified, copy.modified)
            && match copy.kind {
                FileType::RegularFile => original.size == self.layer.clear_size(copy.size),
                FileType::Symlink => original.size == self.layer.clear_target_len(copy.size),
                _ => original.special_device == copy.special_device,
            }
    }

    /// Waits until any further change to `original` is sure to get a time that both sides can tell from its last.
    pub(super) fn wait_out_tick(&self, original: &Status) {
        let is_coarse = self.has_whole_seconds || original.changed.tv_nsec == 0;
        let tick = KERNEL_TICK + if is_coarse { TIME_STEPS[0] } else { 0 };
        let age = nanoseconds(now()) - nanoseconds(original.changed);
        if (0..tick).contains(&age) {
            std::thread::sleep(Duration::from_nanos((tick - age) as u64));
        }
    }
}

/// When a copy was last brought up to date. FAT, sshfs and others keep no ctime, and show the mtime in its place.
pub(super) fn stored_at(copy: &Status) -> Option<Timespec> {
    Some(copy.changed).filter(|&changed| changed != copy.modified && changed.tv_sec > 0)
}

/// Makes `copy` fail the check, by an mtime that no rounding explains.
pub(super) fn outdate(copy: impl AsFd, original: &Status) {
    let wrong = Timespec { tv_sec: original.modified.tv_sec.saturating_sub(10), tv_nsec: 0 };
    // Where times cannot be set, every copy fails the check.
    let _ = inode::set_times(copy, None, Some(wrong));
}

/// Whether some storage would keep `time` as `stored`.
fn is_stored_as(time: Timespec, stored: Timespec) -> bool {
    let (exact, rounded) = (nanoseconds(time), nanoseconds(stored));
    exact == rounded
        || TIME_STEPS.iter().any(|step| rounded % step == 0 && (exact - rounded).abs() < *step)
        || (time < stored && FIRST_FAT_DAY.contains(&stored.tv_sec))
}

fn nanoseconds(time: Timespec) -> i128 {
    i128::from(time.tv_sec) * SECOND + i128::from(time.tv_nsec)
}

fn now() -> Timespec {
    clock_gettime(ClockId::Realtime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_differ_only_by_the_step_that_the_stored_one_shows() {
        const T: i64 = 1_700_000_000;
        let is = |time: (i64, i64), stored: (i64, i64)| {
            let [time, stored] = [time, stored].map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
            is_stored_as(time, stored)
        };
        assert!(is((T + 1, 999_999_999), (T, 0)) && is((T - 1, 5), (T, 0)) && !is((T + 2, 0), (T, 0)));
        assert!(is((T + 1, 7), (T + 1, 0)) && !is((T + 2, 0), (T + 1, 0)));
        assert!(is((T, 129_999_999), (T, 120_000_000)) && !is((T, 130_000_000), (T, 120_000_000)));
        assert!(is((T, 123_456_789), (T, 123_456_700)) && !is((T, 123_456_789), (T, 123_456_788)));
        assert!(is((0, 0), (315_532_800, 0)) && !is((T, 0), (315_532_800, 0)));
    }
}
