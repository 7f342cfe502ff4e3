//! What stands in for the calls of Linux. Their twins in `linux` say what each is for.

pub mod attributes;
pub mod contents;
pub(crate) mod fanotify;
// POSIX has no way from a descriptor to its inode.
#[cfg_attr(target_os = "linux", path = "../linux/inode.rs")]
pub mod inode;
pub(crate) mod locks;
pub(crate) mod mounts;
pub mod names;
pub(crate) mod paths;
pub(crate) mod status;
pub(crate) mod storage;
pub(crate) mod thread;

use rustix::time::ClockId;

pub const IS_LINUX: bool = false;
pub(crate) const SLEEPLESS_CLOCK: ClockId = ClockId::Monotonic;
