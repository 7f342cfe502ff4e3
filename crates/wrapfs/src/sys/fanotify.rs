//! fanotify. Where it fails, a tree runs in shared mode.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::{Errno, Result};

use super::inode;
use crate::sys::check;
use crate::watch::{Event, WatchId};
use crate::{StoredName, disk};

const ENTRY_EVENTS: u64 = libc::FAN_CREATE | libc::FAN_DELETE | libc::FAN_MOVE;
const EVENTS: u64 = ENTRY_EVENTS
    | libc::FAN_MODIFY
    | libc::FAN_ATTRIB
    | libc::FAN_DELETE_SELF
    | libc::FAN_ONDIR
    | libc::FAN_EVENT_ON_CHILD;

/// Needs Linux 5.9 for root, and 5.13 for other users.
pub(crate) fn new_group() -> Result<OwnedFd> {
    let flags = libc::FAN_CLASS_NOTIF | libc::FAN_REPORT_DFID_NAME | libc::FAN_CLOEXEC | libc::FAN_NONBLOCK;
    // SAFETY: the call takes integers only.
    let fd = check(unsafe { libc::fanotify_init(flags, libc::O_RDONLY as u32) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(crate) fn add(group: BorrowedFd<'_>, folder: BorrowedFd<'_>) -> Result<()> {
    mark(group, libc::FAN_MARK_ADD, folder)
}

pub(crate) fn remove(group: BorrowedFd<'_>, folder: BorrowedFd<'_>) -> Result<()> {
    mark(group, libc::FAN_MARK_REMOVE, folder)
}

fn mark(group: BorrowedFd<'_>, flags: u32, folder: BorrowedFd<'_>) -> Result<()> {
    let path = inode::path(folder);
    // SAFETY: the path ends in a NUL and outlives the call.
    check(unsafe { libc::fanotify_mark(group.as_raw_fd(), flags, EVENTS, libc::AT_FDCWD, path.as_ptr()) })
        .map(drop)
}

/// A batch of what other processes did, or `None` if the queue is empty.
pub(crate) fn read(group: BorrowedFd<'_>) -> Result<Option<Vec<Event>>> {
    let mut buffer = [0; 64 * 1024];
    let len = match disk::retry(|| rustix::io::read(group, &mut buffer)) {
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
            events.push(parse(record).unwrap_or(Event::Lost));
        }
        rest = tail;
    }
    Ok(Some(events))
}

/// A record is a `fanotify_event_metadata`, then a `fanotify_event_info_fid` that ends in the
/// folder's file handle and the entry's name. An overflow has the first part only.
fn parse(record: &[u8]) -> Option<Event> {
    let mask = u64::from_ne_bytes(field(record, 8)?);
    let info = record.get(usize::from(u16::from_ne_bytes(field(record, 6)?))..)?;
    let handle_len = u32::from_ne_bytes(field(info, 12)?);
    let (handle, name) = info.get(20..)?.split_at_checked(handle_len as usize)?;
    let folder = WatchId::of_handle(handle);
    Some(match StoredName::new(name.split(|&byte| byte == 0).next()?) {
        Ok(name) => Event::Entry {
            folder,
            name,
            listed: mask & ENTRY_EVENTS != 0,
            written: mask & libc::FAN_MODIFY != 0,
        },
        // The folder itself is called ".".
        Err(_) => Event::Folder { folder, deleted: mask & libc::FAN_DELETE_SELF != 0 },
    })
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
