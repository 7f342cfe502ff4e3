//! Decides which reads of a lower file move its access time.
//!
//! The kernel keeps no access times for FUSE, so they are the storage's, and `O_NOATIME` on the lower descriptor holds them
//! still. That descriptor can serve many programs, so its flag follows each request.

use std::os::fd::BorrowedFd;
use std::time::UNIX_EPOCH;

use lowerfs::{Status, storage};
use rustix::fs::OFlags;
use rustix::io::Result;

/// `relatime` moves an access time that is this many seconds old.
const DAY: i64 = 24 * 60 * 60;

/// What a read does to the access time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atime {
    Update,
    /// As with `O_NOATIME`.
    Keep,
}

impl Atime {
    pub(super) fn open_flag(self) -> OFlags {
        if self == Self::Keep { OFlags::NOATIME } else { OFlags::empty() }
    }
}

/// The mount option that is in force: the view's `noatime`, or else that of the storage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AtimePolicy {
    Noatime,
    /// The storage has `noatime`, so the flag makes no difference.
    Ignored,
    Relatime,
    Strictatime,
}

impl AtimePolicy {
    pub(super) fn of(lower: BorrowedFd<'_>, noatime: bool) -> Result<Self> {
        if noatime {
            return Ok(Self::Noatime);
        }
        // On remote storage the server decides, so every read counts.
        let flags = if storage::is_remote(lower)? { 0 } else { storage::space(lower)?.f_flag.bits() };
        Ok(match flags as libc::c_ulong {
            flags if flags & libc::ST_NOATIME != 0 => Self::Ignored,
            flags if flags & libc::ST_RELATIME != 0 => Self::Relatime,
            _ => Self::Strictatime,
        })
    }

    /// What becomes of a program's wish.
    pub(super) fn apply(self, wanted: Atime) -> Atime {
        if self == Self::Noatime { Atime::Keep } else { wanted }
    }

    /// Whether a read would move the access time of a file with this status.
    pub(super) fn is_due(self, status: &Status) -> bool {
        let now = || UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs() as i64);
        match self {
            Self::Noatime | Self::Ignored => false,
            Self::Relatime => {
                status.accessed <= status.modified.max(status.changed)
                    || status.accessed.tv_sec <= now() - DAY
            }
            Self::Strictatime => true,
        }
    }
}
