//! The IDs and the umask that each thread has for itself.

use std::io;

use rustix::io::{Errno, Result};
use rustix::process::{self, DumpableBehavior};
use rustix::thread::{capabilities, set_capabilities};

use lowerfs::errno::check;

/// Runs `create` with `owner` as this thread's fsuid and fsgid, and then goes back to its `own`.
pub(crate) fn creating_as<T>(
    owner: (u32, u32),
    own: (u32, u32),
    create: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    // Changing the fsuid takes away root's capability to override modes. The lower file system would
    // then judge by this thread's groups, which are not the caller's.
    let rights = capabilities(None)?;
    let _restore = RestoreIds { own, dumpable: process::dumpable_behavior()? };
    set_file_owner(owner)?;
    set_capabilities(None, rights)?;
    create()
}

struct RestoreIds {
    own: (u32, u32),
    /// The kernel resets this at each change of owner.
    dumpable: DumpableBehavior,
}

impl Drop for RestoreIds {
    fn drop(&mut self) {
        set_file_owner(self.own).expect("a thread may always return to its own IDs");
        let _ = process::set_dumpable_behavior(self.dumpable);
    }
}

/// Sets the owner of the files that this thread creates.
fn set_file_owner((uid, gid): (u32, u32)) -> Result<()> {
    // SAFETY: the calls take integers only. They report no errors, so each is made twice: the
    // second returns the ID that is then in force.
    let now = unsafe {
        libc::setfsgid(gid);
        libc::setfsuid(uid);
        (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32)
    };
    if now == (uid, gid) { Ok(()) } else { Err(Errno::PERM) }
}

/// Gives this thread a umask of its own.
pub(crate) fn unshare_umask() -> Result<()> {
    // SAFETY: CLONE_FS leaves the descriptor table shared.
    check(unsafe { libc::unshare(libc::CLONE_FS) }).map(drop)
}

/// Whether `gid` is known to be among the supplementary groups of a thread of any process.
pub(crate) fn is_in_group(thread: u32, gid: u32) -> bool {
    let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let groups = status.lines().find_map(|line| line.strip_prefix("Groups:")).unwrap_or_default();
    groups.split_whitespace().any(|group| group.parse() == Ok(gid))
}
