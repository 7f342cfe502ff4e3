//! Intent logs, which tell what a crash has left from damage.
//!
//! A mount keeps a log in the lower folder from a change until all is synced and at rest (`writer`). The log of a
//! mount that has died names the files that may be half changed. `replay` finds them, and `mend` makes
//! them whole. Sync tools copy logs too, and a file that is mended on the wrong machine would be synced
//! back over the good one. So a log opens only where it was made.

mod writer;

use std::fs::{File, Metadata, TryLockError};
use std::io::{Read, Result};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use cryptfs_format::VolumeKey;
use cryptfs_format::intent::{ENTRY_LEN, IntentCipher, Intents, MAX_ENTRIES, PREFIX};
use lowerfs::locks::{self, LockKind};
use lowerfs::storage::is_remote;
use rustix::fs::{self, AtFlags, OFlags, Timespec, Timestamps, UTIME_OMIT};

pub use self::writer::{HEARTBEAT, LastChange, LogFile};
use crate::disk;

/// The log of a mount that has died.
pub struct Crash {
    pub name: Vec<u8>,
    pub intents: Intents,
    /// The log's mtime in seconds, which the mount moved on while it wrote.
    pub last_seen: i64,
}

/// What the logs of dead mounts in the folder `lower` say. A log that cannot be read excuses nothing.
pub fn crashes(lower: BorrowedFd<'_>, key: &VolumeKey) -> Vec<Intents> {
    let found = disk::open_folder(lower, b".").and_then(|root| find(&root, key));
    found.into_iter().flatten().map(|crash| crash.intents).collect()
}

/// Removes the logs of dead mounts, once a repair has left no fault.
pub fn discard(lower: BorrowedFd<'_>, key: &VolumeKey) -> Result<()> {
    let root = disk::open_folder(lower, b".")?;
    find(&root, key)?.iter().try_for_each(|crash| remove(&root, &crash.name))
}

pub fn find(root: &File, key: &VolumeKey) -> Result<Vec<Crash>> {
    let (cipher, mut crashes) = (IntentCipher::new(&key.master), Vec::new());
    for name in disk::names(root)? {
        let name = name?;
        if name.starts_with(PREFIX.as_bytes()) {
            crashes.extend(open_if_dead(root, name, &cipher));
        }
    }
    Ok(crashes)
}

fn open_if_dead(root: &File, name: Vec<u8>, cipher: &IntentCipher) -> Option<Crash> {
    disk::stat(root, &name).ok().filter(|stat| disk::kind(stat).is_file())?;
    let file = disk::open_file(root, &name, OFlags::RDONLY).ok()?;
    let (status, is_remote) = (file.metadata().ok()?, is_remote(root.as_fd()).ok()?);
    let mut log = Vec::new();
    (&file).take((MAX_ENTRIES * ENTRY_LEN) as u64).read_to_end(&mut log).ok()?;
    let intents = cipher.open(&name, &binding(&status, is_remote), &log)?;
    let is_live = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
        || (is_remote
            && locks::conflict(
                File::open("/").ok()?.as_fd(),
                lock_offset(&name).map(|at| at..=at)?,
                LockKind::Write,
            )
            .ok()?
            .is_some());
    (!is_live).then(|| Crash { name, intents, last_seen: status.mtime() })
}

/// What says where the log with this status was made. On a disk it is the inode, which goes along when the
/// disk is pulled or its image copied. Remote storage has no lasting inodes, and other machines cannot
/// tell whether a mount lives, so there it is the machine.
fn binding(log: &Metadata, is_remote: bool) -> Vec<u8> {
    if is_remote {
        let machine = std::fs::read("/etc/machine-id").unwrap_or_default();
        return [b"m", machine.trim_ascii(), b" ", rustix::system::uname().nodename().to_bytes()].concat();
    }
    let birth = log.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    // FAT and exFAT count birth times in steps of 10 ms, and number their inodes anew at each mount.
    let is_fat = birth.is_some_and(|birth| birth.subsec_nanos() % 10_000_000 == 0);
    let (birth, inode) = (birth.unwrap_or_default().as_nanos() as u64, if is_fat { 0 } else { log.ino() });
    [&b"i"[..], &birth.to_le_bytes(), &inode.to_le_bytes()].concat()
}

/// Locks on remote storage may not reach a second mount of it, even on the same machine. So a live mount
/// there also locks this byte of the machine's root folder.
fn lock_offset(name: &[u8]) -> Option<u64> {
    Some(u64::from_str_radix(str::from_utf8(name.get(PREFIX.len()..)?).ok()?, 16).ok()? >> 2)
}

pub fn remove(root: &File, name: &[u8]) -> Result<()> {
    keeping_time(root, || Ok(fs::unlinkat(root, name, AtFlags::empty())?))
}

/// The root's mtime is the view's too, and a log is no entry of the view.
fn keeping_time<T>(root: &File, change: impl FnOnce() -> Result<T>) -> Result<T> {
    // Other machines go by that time to learn that the folder has changed.
    if is_remote(root.as_fd())? {
        return change();
    }
    let before = root.metadata()?;
    let changed = change()?;
    set_mtime(root, before.mtime(), before.mtime_nsec());
    Ok(changed)
}

/// Only the owner may, and for anyone else the present time has to do.
pub fn set_mtime(file: &File, tv_sec: i64, nanoseconds: i64) {
    let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let last_modification = Timespec { tv_sec, tv_nsec: nanoseconds as _ };
    let _ = fs::futimens(file, &Timestamps { last_access, last_modification });
}

fn ctime(status: &Metadata) -> (i64, u32) {
    (status.ctime(), status.ctime_nsec() as u32)
}
