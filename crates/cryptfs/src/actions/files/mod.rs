//! `cryptfs import`, `export`, `ls`, `cat` and `locate`, which need no mount.

pub mod copy;
pub mod list;
pub(super) mod progress;
pub mod read;
pub(super) mod readable;
pub(super) mod report;
pub(super) mod writable;
