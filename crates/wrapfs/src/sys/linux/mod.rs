//! The calls that only Linux has.

pub mod attributes;
pub mod contents;
pub(crate) mod fanotify;
pub mod inode;
pub(crate) mod locks;
pub(crate) mod mounts;
pub mod names;
pub(crate) mod paths;
pub(crate) mod status;
pub(crate) mod storage;
pub(crate) mod thread;

use rustix::time::ClockId;

pub const IS_LINUX: bool = true;
/// Goes on while the machine sleeps.
pub(crate) const SLEEPLESS_CLOCK: ClockId = ClockId::Boottime;
