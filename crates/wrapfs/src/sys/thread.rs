//! Starts threads, and sets the IDs and the umask that each has for itself.

use std::cell::Cell;
use std::io::Result;
use std::thread::{Builder, JoinHandle};

use fuser::Owner;
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process;
use rustix::thread::{capabilities, set_capabilities};

thread_local! {
    /// This thread's umask, once it has one of its own.
    static UMASK: Cell<Option<u32>> = const { Cell::new(None) };
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Builder::new().name(format!("wrapfs-{name}")).spawn(run)
}

/// Calls `create` with the mode to use, so that the new entry gets this owner and umask. The kernel has already checked
/// the permissions of the program that they belong to.
///
/// The lower file system applies the umask, since a default ACL overrides it. Only root can create for another user.
pub(crate) fn creating_as<T>(
    owner: Owner,
    mode: u32,
    umask: u32,
    create: impl FnOnce(u32) -> Result<T>,
) -> Result<T> {
    let mode = if set_umask(umask) { mode } else { mode & !umask };
    let own = Owner { uid: process::geteuid().as_raw(), gid: process::getegid().as_raw() };
    if own.uid != 0 || owner == own {
        return create(mode);
    }
    // Changing the fsuid takes away root's capability to override modes. The lower file system would
    // then judge by this thread's groups, which are not the caller's.
    let rights = capabilities(None)?;
    let _restore = scopeguard::guard(process::dumpable_behavior()?, |dumpable| {
        set_file_owner(own).expect("a thread may always return to its own IDs");
        // The kernel resets this at each change of owner.
        let _ = process::set_dumpable_behavior(dumpable);
    });
    set_file_owner(owner)?;
    set_capabilities(None, rights)?;
    create(mode)
}

/// Sets the owner of the files that this thread creates.
fn set_file_owner(Owner { uid, gid }: Owner) -> Result<()> {
    // SAFETY: the calls take integers only. They report no errors, so each is made twice: the
    // second returns the ID that is then in force.
    let now = unsafe {
        libc::setfsgid(gid);
        libc::setfsuid(uid);
        (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32)
    };
    if now == (uid, gid) { Ok(()) } else { Err(Errno::PERM.into()) }
}

/// Returns false if this thread cannot have a umask of its own.
fn set_umask(umask: u32) -> bool {
    // SAFETY: CLONE_FS leaves the descriptor table shared.
    if UMASK.get().is_none() && unsafe { libc::unshare(libc::CLONE_FS) } != 0 {
        return false;
    }
    if UMASK.replace(Some(umask)) != Some(umask) {
        process::umask(Mode::from_raw_mode(umask));
    }
    true
}

/// Whether `gid` is known to be among the supplementary groups of a thread of any process.
pub(crate) fn is_in_group(thread: u32, gid: u32) -> bool {
    let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let groups = status.lines().find_map(|line| line.strip_prefix("Groups:")).unwrap_or_default();
    groups.split_whitespace().any(|group| group.parse() == Ok(gid))
}
