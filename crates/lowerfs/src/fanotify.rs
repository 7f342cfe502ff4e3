//! Learns through fanotify what other processes do in lower folders.

#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::path::Arg;

use crate::StoredName;
use crate::errno::{check, retry};
use crate::identity::file_handle;
use crate::paths::proc_path;

/// Names a watched folder in events: a hash of its file handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WatchId(u64);

impl WatchId {
    fn of_handle(handle: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        handle.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// The ID of an open folder.
    pub fn of(dir: BorrowedFd<'_>) -> Result<Self> {
        Ok(Self::of_handle(&file_handle(dir)?))
    }
}

/// What has happened to an entry, in any order. If it neither came, went nor was written, only its times, mode, owner or
/// xattrs changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct EntryChange {
    pub came: bool,
    pub went: bool,
    pub was_written: bool,
    pub is_dir: bool,
}

impl EntryChange {
    /// This and then `later`.
    pub fn followed_by(self, later: Self) -> Self {
        Self {
            came: self.came || later.came,
            went: self.went || later.went,
            was_written: self.was_written || later.was_written,
            is_dir: later.is_dir,
        }
    }
}

/// What another process has done in a watched folder.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum FanotifyEvent {
    /// Something happened to an entry.
    Entry { dir: WatchId, name: StoredName, change: EntryChange },
    /// Something happened to a watched folder itself.
    Dir { dir: WatchId, was_deleted: bool },
    /// The queue overflowed, and events were lost.
    Overflow,
}

const CAME: u64 = libc::FAN_CREATE | libc::FAN_MOVED_TO;
const WENT: u64 = libc::FAN_DELETE | libc::FAN_MOVED_FROM;
const EVENTS: u64 = CAME
    | WENT
    | libc::FAN_MODIFY
    | libc::FAN_ATTRIB
    | libc::FAN_DELETE_SELF
    | libc::FAN_ONDIR
    | libc::FAN_EVENT_ON_CHILD;

/// A queue holds 16,384 events, and a batch at least 128.
const FULL_QUEUE_BATCHES: usize = 128;

/// Makes a group that reports names. Needs Linux 5.9 for root, and 5.13 for other users.
pub fn new_group() -> Result<OwnedFd> {
    let flags = libc::FAN_CLASS_NOTIF | libc::FAN_REPORT_DFID_NAME | libc::FAN_CLOEXEC | libc::FAN_NONBLOCK;
    // SAFETY: the call takes integers only.
    let fd = check(unsafe { libc::fanotify_init(flags, libc::O_RDONLY as u32) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Begins to watch a folder and its entries.
pub fn add(group: BorrowedFd<'_>, dir: BorrowedFd<'_>) -> Result<()> {
    mark(group, libc::FAN_MARK_ADD, EVENTS, dir)
}

/// Ends the watch on a folder.
pub fn remove(group: BorrowedFd<'_>, dir: BorrowedFd<'_>) -> Result<()> {
    mark(group, libc::FAN_MARK_REMOVE, EVENTS, dir)
}

/// A group that hears of every use of the file system that `dir` is on, and does not keep it busy. Needs root.
pub fn watch_uses(dir: BorrowedFd<'_>) -> Result<OwnedFd> {
    let (group, uses) = (new_group()?, libc::FAN_OPEN | libc::FAN_ACCESS | libc::FAN_CLOSE | EVENTS);
    mark(group.as_fd(), libc::FAN_MARK_ADD | libc::FAN_MARK_FILESYSTEM, uses, dir).map(|()| group)
}

/// Empties the queue, and tells whether other processes had caused any event. A queue that never runs dry counts too.
pub fn drain(group: BorrowedFd<'_>) -> bool {
    let batches = std::iter::from_fn(|| read(group).ok().flatten()).take(FULL_QUEUE_BATCHES);
    batches.map(|events| events.len()).sum::<usize>() > 0
}

fn mark(group: BorrowedFd<'_>, flags: u32, events: u64, dir: BorrowedFd<'_>) -> Result<()> {
    proc_path(dir).into_with_c_str(|path| {
        // SAFETY: the path ends in a NUL and outlives the call.
        check(unsafe { libc::fanotify_mark(group.as_raw_fd(), flags, events, libc::AT_FDCWD, path.as_ptr()) })
            .map(drop)
    })
}

/// A batch of what other processes did, or `None` if the queue is empty.
pub fn read(group: BorrowedFd<'_>) -> Result<Option<Vec<FanotifyEvent>>> {
    let mut buffer = [0; 64 * 1024];
    let len = match retry(|| rustix::io::read(group, &mut buffer)) {
        Err(Errno::AGAIN) => return Ok(None),
        result => result?,
    };
    let own_pid = std::process::id();
    let mut rest = &buffer[..len];
    let mut events = Vec::new();
    while !rest.is_empty() {
        let len = u32::from_ne_bytes(field(rest, 0).ok_or(Errno::IO)?);
        let (record, tail) = rest.split_at_checked(len as usize).ok_or(Errno::IO)?;
        if u32::from_ne_bytes(field(record, 20).ok_or(Errno::IO)?) != own_pid {
            events.push(parse(record).unwrap_or(FanotifyEvent::Overflow));
        }
        rest = tail;
    }
    Ok(Some(events))
}

/// A record is a `fanotify_event_metadata`, then a `fanotify_event_info_fid` that ends in the
/// folder's file handle and the entry's name. An overflow has the first part only.
fn parse(record: &[u8]) -> Option<FanotifyEvent> {
    let mask = u64::from_ne_bytes(field(record, 8)?);
    let info = record.get(usize::from(u16::from_ne_bytes(field(record, 6)?))..)?;
    let handle_len = u32::from_ne_bytes(field(info, 12)?);
    let (handle, name) = info.get(20..)?.split_at_checked(handle_len as usize)?;
    let dir = WatchId::of_handle(handle);
    Some(match StoredName::new(name.split(|&byte| byte == 0).next()?) {
        Ok(name) => FanotifyEvent::Entry {
            dir,
            name,
            change: EntryChange {
                came: mask & CAME != 0,
                went: mask & WENT != 0,
                was_written: mask & libc::FAN_MODIFY != 0,
                is_dir: mask & libc::FAN_ONDIR != 0,
            },
        },
        // The folder itself is called ".".
        Err(_) => FanotifyEvent::Dir { dir, was_deleted: mask & libc::FAN_DELETE_SELF != 0 },
    })
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
