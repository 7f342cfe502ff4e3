//! What Cryptfs alone needs, mostly for a daemon whose key can be taken away. It may change in any release.

use crate::Mount;
pub use crate::descriptors::is_reserved;
pub use crate::driver::{Driver, DriverFile};
pub use crate::fuse::{
    AccessLevel, AccessPolicy, IdleTimes, LowerState, MountState, MountTarget, OpStats, Permit, STATE_CHANGE,
    ServeOptions, await_workers, mount_directly, mount_unserved, request_inode, serve,
};
pub use crate::residue::without_residue;
pub use crate::sys::process::keep_heaps_small;
pub use crate::tree::{LEASE_BYTE, LostWrites, UnwatchedReason, WatchCoverage};

/// Whether the mount runs as with [`MountOptions::shared`](crate::MountOptions::shared).
pub fn is_shared(mount: &Mount) -> bool {
    mount.is_shared
}
