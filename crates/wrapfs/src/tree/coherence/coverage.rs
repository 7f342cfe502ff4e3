//! Tells a user which lower directories are not watched, and why.

use std::fmt;

use rustix::io::Errno;

/// Why changes in a lower folder are not reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnwatchedReason {
    /// The mount's options ask for shared mode.
    Asked,
    /// Other machines, or a FUSE daemon, can change it without this kernel knowing.
    Remote,
    /// fanotify has refused.
    Refused(Errno),
}

/// How much of the lower folder is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum WatchCoverage {
    All,
    /// `why` is that of the latest folder to be left out.
    AllBut {
        folders: usize,
        why: UnwatchedReason,
    },
    /// The mount runs in shared mode.
    Nothing(UnwatchedReason),
}

impl fmt::Display for UnwatchedReason {
    /// A clause that follows "because".
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Asked => "the mount's options ask for it",
            Self::Remote => "the storage is a network or FUSE file system",
            Self::Refused(Errno::NOSPC) => {
                "this user has reached the sysctl fs.fanotify.max_user_marks, which root can raise"
            }
            Self::Refused(Errno::MFILE) => {
                "this user has reached the sysctl fs.fanotify.max_user_groups, which root can raise"
            }
            Self::Refused(Errno::XDEV) => "fanotify cannot watch this btrfs subvolume",
            Self::Refused(Errno::NODEV | Errno::NOTSUP) => "fanotify cannot watch this file system",
            Self::Refused(Errno::PERM | Errno::NOSYS | Errno::INVAL) => {
                "the kernel or the container denies this user fanotify"
            }
            Self::Refused(errno) => return write!(f, "fanotify failed: {errno}"),
        })
    }
}
