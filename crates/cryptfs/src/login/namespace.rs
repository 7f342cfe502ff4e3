//! The mount namespace that `private` gives a user.
//!
//! Root enters it and has login programs enter it, so no user may have had a hand in it. It is found
//! through a bind mount in a folder of root's, never through a process.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns, unshare};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};

use crate::error::{Context, Error, Result, failure};
use crate::system::{self, paths};

/// Holds a file for each user, named by the ID, with their namespace mounted on it.
const RECORDS: &str = "/run/pam_cryptfs";
const OWN: &str = "/proc/self/ns/mnt";

/// Enters the user's namespace, which the first login makes, and returns it.
pub fn enter_or_make(uid: u32) -> Result<OwnedFd> {
    if !system::is_root() {
        return Err(failure("`private` needs a login program that runs as root", "leave the option out"));
    }
    enter_machines().map_err(Error::system("enter the machine's mount namespace"))?;
    let records = Path::new(RECORDS);
    match DirBuilder::new().mode(0o700).create(records) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made.context("make the folder", records)?,
    }
    let turn = open_records()?;
    // Two first logins must come to the same namespace.
    turn.lock().context("lock", records)?;
    let namespace = match find(uid).context("open", &record(uid))? {
        Some(namespace) => namespace,
        None => make(uid).map_err(Error::system("make the user's mount namespace"))?,
    };
    enter(&namespace).map_err(Error::system("enter the user's mount namespace"))?;
    Ok(namespace.into())
}

/// Enters the user's namespace, if there is one and this process is root.
pub fn enter_if_made(uid: u32) -> Result<()> {
    if !system::is_root() || paths::is_absent(&record(uid)) {
        return Ok(());
    }
    enter_machines().map_err(Error::system("enter the machine's mount namespace"))?;
    open_records()?;
    let namespace = find(uid).context("open", &record(uid))?;
    namespace.map_or(Ok(()), enter).map_err(Error::system("enter the user's mount namespace"))
}

fn record(uid: u32) -> PathBuf {
    Path::new(RECORDS).join(uid.to_string())
}

fn open_records() -> Result<File> {
    let path = Path::new(RECORDS);
    let status = fs::symlink_metadata(path).context("examine", path)?;
    if !status.is_dir() || status.uid() != 0 || status.mode() & 0o022 != 0 {
        return Err(failure(
            format!("{RECORDS} is not a folder that only root can change"),
            "remove it as root",
        ));
    }
    File::open(path).context("open", path)
}

/// The records show only in the namespace that holds them, and `su` may be run from a user's. A host
/// that has been given a `/` or `/run` of its own is meant to stay where it is.
fn enter_machines() -> io::Result<()> {
    let is_shared = |path| paths::is_same(Path::new(path), Path::new(&format!("/proc/1/root{path}")));
    if is_shared("/") && is_shared("/run") { enter(File::open("/proc/1/ns/mnt")?) } else { Ok(()) }
}

/// Refuses to lead out of a chroot, as the kernel's call alone would.
fn enter(namespace: impl AsFd) -> io::Result<()> {
    let root = || fs::metadata("/").map(|folder| (folder.dev(), folder.ino()));
    let before = root()?;
    setns(namespace, CloneFlags::CLONE_NEWNS)?;
    if root()? == before {
        Ok(())
    } else {
        Err(io::Error::other("it has another root folder than the login"))
    }
}

fn find(uid: u32) -> io::Result<Option<File>> {
    let file = match File::open(record(uid)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    // A login that was cut short leaves the bare file.
    Ok((file.metadata()?.dev() == fs::metadata(OWN)?.dev()).then_some(file))
}

fn make(uid: u32) -> io::Result<File> {
    // The kernel refuses to mount a namespace where the mount would propagate.
    if mount_change(RECORDS, MountPropagationFlags::PRIVATE) == Err(Errno::INVAL) {
        mount_bind(RECORDS, RECORDS)?;
        mount_change(RECORDS, MountPropagationFlags::PRIVATE)?;
    }
    File::create(record(uid))?;
    let outer = File::open(OWN)?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    // The machine's later mounts come in, and the user's views stay inside.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    let namespace = File::open(OWN)?;
    enter(outer)?;
    mount_bind(format!("/proc/self/fd/{}", namespace.as_raw_fd()), record(uid))?;
    Ok(namespace)
}
