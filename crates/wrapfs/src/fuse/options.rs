//! How a view is mounted and served.

use std::io::Result;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::access::AccessPolicy;

/// How a view is mounted. By default only the mounting user gets in, and devices and set-ID bits
/// have no effect.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MountOptions {
    /// The mount's type is `fuse.` followed by this, or by `wrapfs` if this is empty.
    pub kind: String,
    /// What the mount table gives as the source. Defaults to the kind.
    pub source: String,
    /// Refuse every change.
    pub read_only: bool,
    /// Let other users in, under the usual permission bits.
    pub allow_other: bool,
    /// Cache for a second only, and write through. This switches on by itself where the lower
    /// folder is on a network or FUSE file system, or cannot be watched.
    pub shared: bool,
    /// Honour set-user-ID and set-group-ID bits. Needs root.
    pub suid: bool,
    /// Honour device files. Needs root.
    pub dev: bool,
    /// Refuse to run programs.
    pub noexec: bool,
    /// Leave access times as they are.
    pub noatime: bool,
}

impl MountOptions {
    pub(super) fn kind(&self) -> &str {
        if self.kind.is_empty() { "wrapfs" } else { &self.kind }
    }

    pub(super) fn source(&self) -> &str {
        if self.source.is_empty() { self.kind() } else { &self.source }
    }
}

/// How a daemon oversees a view. The first two make the kernel send requests that it would otherwise answer from its caches.
#[derive(Default)]
pub struct ServeOptions {
    /// Decides what each caller may do.
    pub policy: Option<Arc<dyn AccessPolicy>>,
    /// Whether listing a cached folder must count as use, and so end the mount's idle time.
    pub tracks_idle_time: bool,
    /// Whether the files are disk images, which a file system above caches and journals.
    pub holds_images: bool,
    /// Is given the open `/dev/fuse` and the view's device number, before any request is served. It must start a
    /// second process that aborts the connection when this one dies.
    ///
    /// The kernel does that by itself once every thread has gone. But a thread that waits for its own view, or
    /// invalidates the kernel's caches, cannot be killed, and may wait for a request that nobody answers any more.
    pub watchdog: Option<fn(BorrowedFd<'_>, u64) -> Result<()>>,
}
