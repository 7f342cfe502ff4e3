//! `cryptfs import`, `export`, `cat` and `locate`, which need no mount.

pub mod copy;
pub mod locate;
pub mod mirror;
pub mod progress;
pub mod read;
pub mod readable;
pub mod totals;
pub(super) mod writable;
