//! Keeps a second mount off an image, since two caches of one ext4 would ruin it.
//!
//! A writable mount leaves an empty file `open.TOKEN.MACHINE-ID.HOSTNAME` in the state folder, which shares and sync tools
//! carry along. Other machines cannot tell whether that mount lives. Its own machine can: the mount also has a lock on
//! the byte TOKEN of `/`. The volume lock would not do, since one folder can be reached through two file systems.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cryptfs_volume::names::random_digits;
use lowerfs::errno::is_full;
use lowerfs::locks::{self, LockKind};

use super::folder::ContainerFolder;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::paths;
use crate::output::escape;

const PREFIX: &str = "open.";

/// This mount's claim. If it is dropped and not [released](Self::release), it counts as a crashed mount's.
pub struct Claim {
    name: String,
    _lock: OwnedFd,
}

impl Claim {
    /// Refuses an image that is claimed, unless it `takes_over`.
    ///
    /// The claim is made before the others are looked for, so of two machines that race, one at least gives way.
    pub fn take(folder: &ContainerFolder, takes_over: bool) -> Result<Self> {
        let name = format!("{PREFIX}{}.{}", random_digits(), this_machine());
        let (lock, token) = (machine_root()?, token_of(&name).expect("it is hexadecimal"));
        locks::try_lock(lock.as_fd(), token..=token, LockKind::Read).or_cannot("lock", Path::new("/"))?;
        match folder.create_state(&name) {
            // A container on full storage must still open, so that files can be deleted.
            Err(error) if is_full(&error) => {}
            created => drop(created.or_cannot("write to", &folder.dir)?),
        }
        let claim = Self { name, _lock: lock };
        let clear = || {
            let others = Vec::from_iter(names(folder)?.into_iter().filter(|name| *name != claim.name));
            others.iter().filter(|_| !takes_over).try_for_each(|name| check_ended(folder, name))?;
            others.iter().try_for_each(|name| folder.remove_state(name)).or_cannot("write to", &folder.dir)
        };
        clear().inspect_err(|_| claim.release(folder)).map(|()| claim)
    }

    pub fn release(&self, folder: &ContainerFolder) {
        let _ = folder.remove_state(&self.name);
    }
}

/// Refuses an image that a mount has open, or may have.
pub fn check_unclaimed(folder: &ContainerFolder) -> Result<()> {
    names(folder)?.iter().try_for_each(|name| check_ended(folder, name))
}

fn names(folder: &ContainerFolder) -> Result<Vec<String>> {
    let all = folder.state_names().or_cannot("read", &folder.dir)?;
    Ok(all.into_iter().filter(|name| name.starts_with(PREFIX)).collect())
}

/// Fails unless the claim `name` is that of a mount on this machine that has died.
fn check_ended(folder: &ContainerFolder, name: &str) -> Result<()> {
    let (dir, machine) = (escape(&folder.dir), name.splitn(3, '.').nth(2).unwrap_or_default());
    if machine != this_machine() {
        let host = escape(machine.split_once('.').map_or(machine, |(_, host)| host));
        return Err(Diagnostic::new(
            format!(
                "the container in {dir} is open on the machine {host}, and only one machine can use it at a time"
            ),
            "close it there, and let any sync finish; if that machine has crashed, or this is a backup, \
             mount it with --take-over",
        ));
    }
    let (root, token) = (machine_root()?, token_of(name).unwrap_or(0));
    match locks::conflict(root.as_fd(), token..=token, LockKind::Write).or_cannot("lock", Path::new("/"))? {
        None => Ok(()),
        Some(_) => Err(Diagnostic::new(
            format!("the container in {dir} is open on this machine already, perhaps under another path"),
            "`cryptfs status` lists the views; if this is a copy of an open container, mount it with --take-over",
        )),
    }
}

fn token_of(name: &str) -> Option<u64> {
    u32::from_str_radix(name.split('.').nth(1)?, 16).ok().map(u64::from)
}

fn machine_root() -> Result<OwnedFd> {
    paths::open_folder(Path::new("/")).or_cannot("open", Path::new("/"))
}

/// Machines that were cloned share their ID, and others their name.
fn this_machine() -> String {
    let id = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
    format!("{}.{}", id.trim(), rustix::system::uname().nodename().to_string_lossy().replace('/', "_"))
}
