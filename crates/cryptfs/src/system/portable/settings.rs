//! What this process sets about itself.

use std::ffi::CStr;
use std::io;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::needs_linux;

pub fn forbid_dumps() -> io::Result<()> {
    #[cfg(target_os = "freebsd")]
    set_dumpable_behavior(
        Some((rustix::process::IdType::Pid, rustix::process::getpid())),
        DumpableBehavior::NotDumpable,
    )?;
    #[cfg(target_os = "linux")]
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(())
}

pub fn set_name(_: &CStr) -> io::Result<()> {
    needs_linux()
}

pub fn adopt_orphans() -> io::Result<()> {
    needs_linux()
}

pub fn drop_capabilities() -> io::Result<()> {
    needs_linux()
}
