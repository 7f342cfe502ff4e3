//! Mount namespaces for `cryptfs run`. Without root each needs a user namespace, in which the user
//! keeps their own IDs. The process must have a single thread.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{self, DumpableBehavior};

use super::{is_root, mounts};

/// Moves this process into a namespace that hears of the machine's mounts, and tells it of none.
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

/// What another process of this user needs to [`enter`] the namespace that this one has made.
pub fn own() -> io::Result<Vec<OwnedFd>> {
    let kinds = if is_root() { &["mnt"][..] } else { &["user", "mnt"] };
    kinds.iter().map(|kind| Ok(File::open(format!("/proc/self/ns/{kind}"))?.into())).collect()
}

/// This leaves the process in the folder `/`.
pub fn enter(namespaces: &[OwnedFd]) -> io::Result<()> {
    namespaces.iter().try_for_each(|namespace| Ok(setns(namespace, CloneFlags::empty())?))
}

/// Covers `dir` with a view, and gives the connection for a daemon to serve. That daemon can stay
/// outside the user namespace, where it can still tell other users from each other.
pub fn mount_unserved(dir: &Path, options: &wrapfs::MountOptions) -> io::Result<OwnedFd> {
    let connection = File::options().read(true).write(true).open("/dev/fuse")?;
    let data = format!(
        "fd={},rootmode=40000,user_id={},group_id={},default_permissions{}",
        connection.as_raw_fd(),
        process::geteuid().as_raw(),
        process::getegid().as_raw(),
        if options.allow_other { ",allow_other" } else { "" }
    );
    let mut flags = MountFlags::empty();
    flags.set(MountFlags::RDONLY, options.read_only);
    flags.set(MountFlags::NOSUID, !options.suid);
    flags.set(MountFlags::NODEV, !options.dev);
    flags.set(MountFlags::NOEXEC, options.noexec);
    flags.set(MountFlags::NOATIME, options.noatime);
    mount(&*dir.to_string_lossy(), dir, format!("fuse.{}", mounts::KIND), flags, &*CString::new(data)?)?;
    Ok(connection.into())
}
