//! What this process sets about itself.

use std::ffi::CStr;
use std::io;

use rustix::process::{self, DumpableBehavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// Also keeps debuggers of the same user away.
pub fn forbid_dumps() -> io::Result<()> {
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// The name in process lists.
pub fn set_name(name: &CStr) -> io::Result<()> {
    Ok(thread::set_name(name)?)
}

/// Has descendants that lose their parent become this process's children.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Gives up all of root's powers, for good.
pub fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}
