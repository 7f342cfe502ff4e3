//! Mount namespaces, for `cryptfs run` and for private logins. Without root each needs a user namespace,
//! in which the user keeps their own IDs. The process must have a single thread.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sched::{CloneFlags, unshare};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_bind, mount_bind_recursive, mount_change};
use rustix::process::{self, DumpableBehavior};
use rustix::thread::{
    CpuSet, LinkNameSpaceType, move_into_link_name_space, sched_getaffinity, sched_setaffinity,
};

use crate::os::{is_root, paths};

const OWN_MOUNT_NAMESPACE: &str = "/proc/self/ns/mnt";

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

/// The descriptors with which another process of this user can [`enter`] the namespaces that this one has made.
pub fn own() -> io::Result<Vec<OwnedFd>> {
    let kinds = if is_root() { &["mnt"][..] } else { &["user", "mnt"] };
    kinds.iter().map(|kind| Ok(File::open(format!("/proc/self/ns/{kind}"))?.into())).collect()
}

/// Enters what [`own`] has given. The kernel then sets the working folder to `/`.
pub fn enter(namespaces: &[OwnedFd]) -> io::Result<()> {
    namespaces.iter().try_for_each(|namespace| Ok(move_into_link_name_space(namespace.as_fd(), None)?))
}

/// Shows `view` at `dir` too, with all that is mounted inside it.
pub fn bind(view: &Path, dir: &Path) -> io::Result<()> {
    Ok(mount_bind_recursive(view, dir)?)
}

/// Enters the mount namespace of process 1. A pinned namespace shows only there, and `su` may be run from a user's
/// namespace. A caller that has been given a `/` or `/run` of its own stays where it is.
pub fn enter_initial() -> io::Result<()> {
    let is_shared = |path| paths::is_same(Path::new(path), Path::new(&format!("/proc/1/root{path}")));
    if is_shared("/") && is_shared("/run") {
        enter_under_same_root(File::open("/proc/1/ns/mnt")?)
    } else {
        Ok(())
    }
}

/// Enters a mount namespace, and fails if that has led out of a chroot, as `setns` does.
pub fn enter_under_same_root(namespace: impl AsFd) -> io::Result<()> {
    let root = || fs::metadata("/").map(|folder| (folder.dev(), folder.ino()));
    let before = root()?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
    if root()? == before {
        Ok(())
    } else {
        Err(io::Error::other("it has another root folder than the login"))
    }
}

/// The namespace that [`make_pinned`] has mounted on the file `pin`.
pub fn find_pinned(pin: &Path) -> io::Result<Option<File>> {
    let file = match File::open(pin) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    // A login that was cut short leaves the file without a mount on it.
    Ok((file.metadata()?.dev() == fs::metadata(OWN_MOUNT_NAMESPACE)?.dev()).then_some(file))
}

/// Makes a namespace without entering it, and mounts it on a file `pin` in `folder`, so that it lasts.
pub fn make_pinned(folder: &Path, pin: &Path) -> io::Result<File> {
    // The kernel refuses to mount a namespace where the mount would propagate.
    if mount_change(folder, MountPropagationFlags::PRIVATE) == Err(Errno::INVAL) {
        mount_bind(folder, folder)?;
        mount_change(folder, MountPropagationFlags::PRIVATE)?;
    }
    File::create(pin)?;
    // It also refuses one whose ID is below that of the namespace that it is mounted in. Recent kernels give each
    // processor its own range of IDs, so this may have to run on the one that made the present namespace.
    let allowed = sched_getaffinity(None)?;
    let mut others = (0..CpuSet::MAX_CPU).filter(|&processor| {
        let mut only = CpuSet::new();
        only.set(processor);
        sched_setaffinity(None, &only).is_ok()
    });
    let mut pinned = make_and_pin(pin);
    while pinned.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput)
        && others.next().is_some()
    {
        pinned = make_and_pin(pin);
    }
    sched_setaffinity(None, &allowed)?;
    pinned
}

fn make_and_pin(pin: &Path) -> io::Result<File> {
    let outer = File::open(OWN_MOUNT_NAMESPACE)?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    // The machine's later mounts come in, and the user's views stay inside.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    let namespace = File::open(OWN_MOUNT_NAMESPACE)?;
    enter_under_same_root(outer)?;
    mount_bind(format!("/proc/self/fd/{}", namespace.as_raw_fd()), pin)?;
    Ok(namespace)
}
