//! Makes the mount namespace of `cryptfs run`. Without root that needs a user namespace, in which the user keeps their
//! own IDs. The process must have a single thread.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{self, DumpableBehavior};

use super::is_root;

/// Moves this process into a new mount namespace. The machine's mounts propagate into it, and none propagates out.
pub fn enter_new() -> io::Result<()> {
    if is_root() {
        unshare(CloneFlags::CLONE_NEWNS)?;
    } else {
        let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
        let dumpable = process::dumpable_behavior()?;
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        // These files are root's while the process is not dumpable.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        let mapped = fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")));
        process::set_dumpable_behavior(dumpable)?;
        mapped?;
    }
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// The descriptors with which another process of this user can enter the namespaces that this one has made.
pub fn own() -> io::Result<Vec<OwnedFd>> {
    let kinds = if is_root() { &["mnt"][..] } else { &["user", "mnt"] };
    kinds.iter().map(|kind| Ok(File::open(format!("/proc/self/ns/{kind}"))?.into())).collect()
}
