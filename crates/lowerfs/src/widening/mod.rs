//! Lets a process past the modes of its own files, where it is not root or the storage ignores that.
//!
//! The kernel has already judged each request by the modes in the view. But a layer may have to
//! read a file in order to write it, or list a folder in order to search it. The owner may change
//! a mode, so the missing bits are added for the length of one call. No other thread of this process
//! sees the widened mode, and no mode that it sets meanwhile is lost.

#[cfg(target_os = "linux")]
pub(crate) mod retry;

/// Which calls may widen a mode that keeps its owner out. The others fail with `EACCES`.
///
/// A widened mode moves the ctime, can be seen by a sync tool, and stays if the process is killed. So a command
/// that only reads must not cause one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Widening {
    /// None.
    Never,
    /// Those that change something anyway.
    ToWrite,
    /// All.
    Always,
}
