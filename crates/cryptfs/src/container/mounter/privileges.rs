//! Turns a mounter that root has started into a process of the user whose containers it mounts.

use std::io::{Error, Result};

use nix::unistd::User;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_keep_capabilities};

use crate::os;

/// Becomes the user, since the kernel lets nobody else into their outer view. It keeps the right to mount, to open loop
/// devices, and to hand the inner root to the user. The programs that it runs get none of that.
pub(super) fn keep_only_what_mounts(name: &str) -> Result<()> {
    let user = User::from_name(name)?.ok_or_else(|| Error::other("there is no such user"))?;
    set_keep_capabilities(true)?;
    os::switch_to(&user)?;
    let kept =
        CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::CHOWN | CapabilitySet::FOWNER;
    set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    os::protect_memory()
}
