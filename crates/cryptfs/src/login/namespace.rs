//! The mount namespace that `private` gives a user.
//!
//! Root enters it and has login programs enter it, so no user may have had a hand in it. It is found
//! through a bind mount in a folder of root's, never through a process.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use lowerfs::paths::proc_path;
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::thread::{self, CpuSet, LinkNameSpaceType, sched_getaffinity, sched_setaffinity};

use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::{self, paths};

const OWN_MOUNT_NAMESPACE: &str = "/proc/self/ns/mnt";
/// Holds a file for each user, named by the ID, with their namespace mounted on it.
const PIN_DIR: &str = "/run/pam_cryptfs";

/// Enters the user's namespace, which the first login makes, and returns it.
pub fn enter_or_make(uid: u32) -> Result<OwnedFd> {
    if !os::is_root() {
        return Err(Diagnostic::new(
            "`private` needs a login program that runs as root",
            "leave the option out",
        ));
    }
    enter_initial()?;
    let pin_dir = Path::new(PIN_DIR);
    match DirBuilder::new().mode(0o700).create(pin_dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made.or_cannot("make the folder", pin_dir)?,
    }
    let folder = open_pin_dir()?;
    // Two first logins must come to the same namespace.
    folder.lock().or_cannot("lock", pin_dir)?;
    let namespace = match find_pinned(&pin_path(uid)).or_cannot("open", &pin_path(uid))? {
        Some(namespace) => namespace,
        None => make_pinned(pin_dir, &pin_path(uid))
            .map_err(Diagnostic::cannot("make the user's mount namespace"))?,
    };
    enter_under_same_root(&namespace).map_err(Diagnostic::cannot("enter the user's mount namespace"))?;
    Ok(namespace.into())
}

/// Enters the user's namespace, if there is one and this process is root.
pub fn enter_if_made(uid: u32) -> Result<()> {
    if !os::is_root() || paths::is_absent(&pin_path(uid)) {
        return Ok(());
    }
    enter_initial()?;
    open_pin_dir()?;
    let namespace = find_pinned(&pin_path(uid)).or_cannot("open", &pin_path(uid))?;
    namespace
        .map_or(Ok(()), enter_under_same_root)
        .map_err(Diagnostic::cannot("enter the user's mount namespace"))
}

fn pin_path(uid: u32) -> PathBuf {
    Path::new(PIN_DIR).join(uid.to_string())
}

fn open_pin_dir() -> Result<File> {
    let path = Path::new(PIN_DIR);
    let status = fs::symlink_metadata(path).or_cannot("examine", path)?;
    if !status.is_dir() || status.uid() != 0 || status.mode() & 0o022 != 0 {
        return Err(Diagnostic::new(
            format!("{PIN_DIR} is not a folder that only root can change"),
            "remove it as root",
        ));
    }
    File::open(path).or_cannot("open", path)
}

/// Enters the mount namespace of process 1. A pinned namespace shows only there, and `su` may be run from a user's
/// namespace. A caller that has been given a `/` or `/run` of its own stays where it is.
fn enter_initial() -> Result<()> {
    let is_shared = |path| paths::is_same(Path::new(path), Path::new(&format!("/proc/1/root{path}")));
    if !is_shared("/") || !is_shared("/run") {
        return Ok(());
    }
    let entered = File::open("/proc/1/ns/mnt").and_then(enter_under_same_root);
    entered.map_err(Diagnostic::cannot("enter the machine's mount namespace"))
}

/// Enters a mount namespace, and fails if that has led out of a chroot, as `setns` does.
fn enter_under_same_root(namespace: impl AsFd) -> io::Result<()> {
    let root = || fs::metadata("/").map(|folder| (folder.dev(), folder.ino()));
    let before = root()?;
    thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
    if root()? == before {
        Ok(())
    } else {
        Err(io::Error::other("it has another root folder than the login"))
    }
}

/// The namespace that [`make_pinned`] has mounted on the file `pin`.
fn find_pinned(pin: &Path) -> io::Result<Option<File>> {
    let file = match File::open(pin) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    // A login that was cut short leaves the file without a mount on it.
    Ok((file.metadata()?.dev() == fs::metadata(OWN_MOUNT_NAMESPACE)?.dev()).then_some(file))
}

/// Makes a namespace without entering it, and mounts it on a file `pin` in `folder`, so that it lasts.
fn make_pinned(folder: &Path, pin: &Path) -> io::Result<File> {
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
    // The machine's later mounts come in, and the user's views stay inside.
    os::namespace::enter_new()?;
    let namespace = File::open(OWN_MOUNT_NAMESPACE)?;
    enter_under_same_root(outer)?;
    mount_bind(proc_path(&namespace), pin)?;
    Ok(namespace)
}
