//! Answers INIT: which of the kernel's FUSE features the mount uses.

use std::io::{Error, Result};

use fuser::{InitFlags, KernelConfig};

use crate::tree::CoherencePolicy;

/// The largest READ or WRITE.
const MAX_TRANSFER: u32 = 1 << 20;
/// `FUSE_HAS_SYNCFS`, which fuser has no name for. The kernel offers it to daemons with `CAP_SYS_ADMIN`.
pub(super) const HAS_SYNCFS: InitFlags = InitFlags::from_bits_retain(1 << 43);

pub(super) fn negotiate(
    config: &mut KernelConfig,
    policy: CoherencePolicy,
    has_access_policy: bool,
) -> Result<()> {
    let needed = InitFlags::FUSE_DO_READDIRPLUS | InitFlags::FUSE_POSIX_ACL | InitFlags::FUSE_DONT_MASK;
    // Not ATOMIC_O_TRUNC: with it the kernel empties its own copy a second time, after letting go
    // of the inode lock, and so can lose track of what was stored in between.
    //
    // Not WRITEBACK_CACHE: with it `write` succeeds before anyone knows whether there is room.
    let mut wanted = InitFlags::FUSE_PARALLEL_DIROPS
        | InitFlags::FUSE_HANDLE_KILLPRIV_V2
        | InitFlags::FUSE_ASYNC_DIO
        | InitFlags::FUSE_EXPORT_SUPPORT
        | HAS_SYNCFS;
    wanted |= if policy.trusts_kernel_cache {
        // With READDIRPLUS_AUTO, a listing has attributes past its first reply only if the program looks at them.
        InitFlags::FUSE_CACHE_SYMLINKS | InitFlags::FUSE_READDIRPLUS_AUTO
    } else {
        InitFlags::FUSE_AUTO_INVAL_DATA
    };
    if policy.passes_locks_down {
        wanted |= InitFlags::FUSE_POSIX_LOCKS | InitFlags::FUSE_FLOCK_LOCKS;
    }
    if has_access_policy {
        // A caller without a permit who gets inside the view could read the cached targets.
        wanted -= InitFlags::FUSE_CACHE_SYMLINKS;
    }
    config
        .add_capabilities(needed | (wanted & config.capabilities()))
        .map_err(|missing| Error::other(format!("this kernel's FUSE lacks {missing:?}")))?;
    config.set_max_write(MAX_TRANSFER).expect("fuser allows larger writes");
    config.set_max_background(64).expect("fuser allows any limit but zero");
    Ok(())
}
