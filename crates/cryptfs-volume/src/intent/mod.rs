//! Intent logs, by which the traces of a crash are told from damage.
//!
//! A mount keeps a log in the lower folder from its first change until all is synced and idle (`writer`). The log of a
//! mount that has died names the files that may be half changed, which `cryptfs-tools` replays.
//! Sync tools copy logs too, and a file that is mended on the wrong machine would be synced
//! back over the good one. So a log opens only where it was made.

mod open_log;
mod writer;

use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cryptfs_format::VolumeKey;
use cryptfs_format::intent::{ENTRY_LEN, IntentCipher, Intents, MAX_ENTRIES, PREFIX};
use lowerfs::locks::{self, LockKind};
use lowerfs::storage::is_remote;
use lowerfs::{Dir, FileType, GivenPath, LowerFile, Status, StoredName, inode};
use rustix::fs::OFlags;

pub use self::writer::{HEARTBEAT, LastChange, LogFile};
use crate::diagnostic::Diagnostic;
use crate::names::is_intent_log;
use crate::{RootScan, WriteKey};

/// The log of a mount that has died.
pub struct DeadLog {
    name: StoredName,
    /// Its entries.
    pub intents: Intents,
    /// The log's mtime in seconds, which the mount updated at each heartbeat.
    pub last_seen: i64,
}

impl DeadLog {
    /// The logs that dead mounts of `key` have left in a root. One that cannot be read is left out, so its files count as
    /// damaged.
    pub fn find(scan: &RootScan, key: &VolumeKey) -> Result<Vec<Self>> {
        let names = scan.own_names().map_err(Diagnostic::into_io_error)?;
        Ok(Self::among(scan.root(), names.iter().cloned(), key))
    }

    /// Removes the log, once the files that it names have been mended.
    pub fn remove(&self, key: &WriteKey) -> Result<()> {
        let location = key.location();
        remove(&location.resolve(location.dir()).open_dir()?, &self.name)
    }

    fn among(root: &Dir, names: impl Iterator<Item = StoredName>, key: &VolumeKey) -> Vec<Self> {
        let cipher = IntentCipher::new(&key.master);
        names.filter(is_intent_log).filter_map(|name| Self::open_if_dead(root, name, &cipher)).collect()
    }

    fn open_if_dead(root: &Dir, name: StoredName, cipher: &IntentCipher) -> Option<Self> {
        root.status_of(&name).ok()?.filter(|status| status.kind == FileType::RegularFile)?;
        let file = root.open_file(&name, OFlags::RDONLY).ok()?;
        let (status, is_remote) = (Status::of(&file).ok()?, is_remote(root.as_fd()).ok()?);
        let mut log = vec![0; MAX_ENTRIES * ENTRY_LEN];
        let len = file.read_at(&mut log, 0).ok()?;
        let intents = cipher.open(name.as_bytes(), &binding(&status, is_remote), &log[..len])?;
        let is_locked_on_machine = || {
            let (offset, machine) = (lock_offset(&name)?, machine_root().ok()?);
            Some(locks::conflict(machine.as_fd(), offset..=offset, LockKind::Write).ok()?.is_some())
        };
        let is_live = matches!(locks::try_flock(file.as_fd(), LockKind::Read), Ok(false))
            || (is_remote && is_locked_on_machine()?);
        (!is_live).then_some(Self { name, intents, last_seen: status.modified.tv_sec })
    }
}

/// The bytes that tie the log with this status to where it was made. On a disk it is the inode, which goes along when the
/// disk is pulled or its image copied. Remote storage has no lasting inodes, and other machines cannot
/// tell whether a mount lives, so there it is the machine.
fn binding(log: &Status, is_remote: bool) -> Vec<u8> {
    if is_remote {
        let machine = std::fs::read("/etc/machine-id").unwrap_or_default();
        return [b"m", machine.trim_ascii(), b" ", rustix::system::uname().nodename().to_bytes()].concat();
    }
    // FAT and exFAT count birth times in steps of 10 ms, and number their inodes anew at each mount.
    let is_fat = log.birth != 0 && log.birth.is_multiple_of(10_000_000);
    let (birth, inode) = (log.birth, if is_fat { 0 } else { log.identity.inode });
    [&b"i"[..], &birth.to_le_bytes(), &inode.to_le_bytes()].concat()
}

/// Locks on remote storage may not reach a second mount of it, even on the same machine. So a live mount
/// there also locks this byte of the machine's root folder.
fn lock_offset(name: &StoredName) -> Option<u64> {
    Some(u64::from_str_radix(str::from_utf8(name.as_bytes().get(PREFIX.len()..)?).ok()?, 16).ok()? >> 2)
}

fn machine_root() -> Result<OwnedFd> {
    GivenPath::new(Path::new("/")).open_dir_for_reading()
}

fn remove(root: &Dir, name: &StoredName) -> Result<()> {
    keeping_mtime(root, || root.remove(name))
}

/// Runs `change` and puts the root's mtime back. That mtime is the view's too, and a log is no entry of the view.
fn keeping_mtime<T>(root: &Dir, change: impl FnOnce() -> Result<T>) -> Result<T> {
    // Other machines go by the mtime to learn that the folder has changed.
    if is_remote(root.as_fd())? {
        return change();
    }
    let before = Status::of(root)?;
    let changed = change()?;
    // Only the owner may set a time. For anyone else the new one stays.
    let _ = inode::set_times(root, None, Some(before.modified));
    Ok(changed)
}
