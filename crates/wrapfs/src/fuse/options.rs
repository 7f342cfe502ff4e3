//! How a view is mounted.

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

#[allow(dead_code, reason = "only Linux mounts")]
impl MountOptions {
    pub(crate) fn kind(&self) -> &str {
        if self.kind.is_empty() { "wrapfs" } else { &self.kind }
    }

    pub(crate) fn source(&self) -> &str {
        if self.source.is_empty() { self.kind() } else { &self.source }
    }
}
