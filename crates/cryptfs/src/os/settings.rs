//! The attributes and capabilities that this process sets for itself.

use std::io;

use rustix::process::{self, DumpableBehavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// Clears the dumpable flag, which also keeps debuggers of the same user away.
pub fn forbid_dumps() -> io::Result<()> {
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Sets the name in process lists. A process that [`own_program`](super::own_program) has started would show as "exe".
pub fn set_own_name() -> io::Result<()> {
    Ok(thread::set_name(c"cryptfs")?)
}

/// Makes this process a subreaper: descendants that lose their parent become its children.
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
