//! `statx`, and file handles.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, StatxTimestamp, Timespec, makedev, statx};
use rustix::io::{Errno, Result};

use crate::disk::status::{Identity, Status, nanoseconds};
use crate::sys::check;

const WANTED: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);
const RELEASE_MILLISECONDS: u32 = 200;

/// With `is_fresh`, not from the kernel's cache where the storage is on a network.
pub(crate) fn of(fd: BorrowedFd<'_>, is_fresh: bool) -> Result<Status> {
    ask(|| statx(fd, c"", AtFlags::EMPTY_PATH | freshness(is_fresh), WANTED))
}

pub(crate) fn at(folder: BorrowedFd<'_>, name: &OsStr, is_fresh: bool) -> Result<Status> {
    ask(|| {
        statx(folder, name, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | freshness(is_fresh), WANTED)
    })
}

/// GlusterFS answers through any descriptor that it has for the file. After a failed opening of one that another machine
/// has deleted, that gives `EBADFD` until the descriptor's release has reached its client.
fn ask(call: impl Fn() -> Result<Statx>) -> Result<Status> {
    for _ in 0..RELEASE_MILLISECONDS {
        match call() {
            Err(Errno::BADFD) => std::thread::sleep(Duration::from_millis(1)),
            answer => return answer.map(convert),
        }
    }
    Err(Errno::STALE)
}

/// The major and minor number. Asked for nothing, the kernel gives them without waiting for a server or daemon. So
/// this works before a view's session runs, and in another user's FUSE mount.
pub fn device_of(path: &Path) -> Result<(u32, u32)> {
    let status = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok((status.stx_dev_major, status.stx_dev_minor))
}

fn freshness(is_fresh: bool) -> AtFlags {
    if is_fresh { AtFlags::STATX_FORCE_SYNC } else { AtFlags::empty() }
}

fn convert(raw: Statx) -> Status {
    let time = |time: StatxTimestamp| Timespec { tv_sec: time.tv_sec, tv_nsec: time.tv_nsec.into() };
    let has_birth = raw.stx_mask & StatxFlags::BTIME.bits() != 0;
    Status {
        identity: Identity { device: makedev(raw.stx_dev_major, raw.stx_dev_minor), inode: raw.stx_ino },
        birth: if has_birth { nanoseconds(time(raw.stx_btime)) } else { 0 },
        kind: FileType::from_raw_mode(raw.stx_mode.into()),
        mode: u32::from(raw.stx_mode) & 0o7777,
        links: raw.stx_nlink,
        uid: raw.stx_uid,
        gid: raw.stx_gid,
        special_device: makedev(raw.stx_rdev_major, raw.stx_rdev_minor),
        size: raw.stx_size,
        blocks: raw.stx_blocks,
        accessed: time(raw.stx_atime),
        modified: time(raw.stx_mtime),
        changed: time(raw.stx_ctime),
    }
}

/// The bytes of a file's handle, as fanotify reports them.
pub(crate) fn file_handle(file: BorrowedFd<'_>) -> Result<Vec<u8>> {
    const MAX_HANDLE: usize = 128;
    /// `struct file_handle`, with room for the longest handle.
    #[repr(C)]
    struct Handle {
        len: u32,
        kind: i32,
        bytes: [u8; MAX_HANDLE],
    }

    let get = |flags: libc::c_int| {
        let mut handle = Handle { len: MAX_HANDLE as u32, kind: 0, bytes: [0; MAX_HANDLE] };
        let mut mount_id: libc::c_int = 0;
        // SAFETY: the path ends in a NUL, `handle` has the room that its `len` claims, and all
        // three outlive the call.
        check(unsafe {
            libc::name_to_handle_at(
                file.as_raw_fd(),
                c"".as_ptr(),
                (&raw mut handle).cast(),
                &raw mut mount_id,
                flags,
            )
        })?;
        Ok(handle.bytes[..handle.len as usize].to_vec())
    };
    match get(libc::AT_EMPTY_PATH | libc::AT_HANDLE_FID) {
        // AT_HANDLE_FID needs Linux 6.5.
        Err(Errno::INVAL) => get(libc::AT_EMPTY_PATH),
        result => result,
    }
}
