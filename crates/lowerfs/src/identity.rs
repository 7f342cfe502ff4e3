//! Telling inodes apart: by device and number, and by file handle where numbers repeat.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::io::{Errno, Result};

use crate::errno::check;
use crate::status::{Identity, Status};
use crate::storage::{is_remote, is_smb};

/// Whether two descriptors with one [`Identity`] lead to one inode, or `None` if the kernel cannot say.
///
/// Network and FUSE storage can repeat numbers. A file handle holds what the kernel knows the inode by.
pub fn is_one_inode(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> Option<bool> {
    match (file_handle(one), file_handle(other)) {
        (Ok(one), Ok(other)) => Some(one == other),
        // The SMB client gives no handles on Linux 6.1. It knows an inode by its number and birth time.
        _ if is_smb(one) == Ok(true) => Some(Status::of(one).ok()?.birth == Status::of(other).ok()?.birth),
        _ => None,
    }
}

/// A device and a number that no other inode has while this one is open, also where inode numbers repeat.
pub fn unique_identity(fd: BorrowedFd<'_>) -> Result<(u64, u64)> {
    let Identity { device, inode } = Status::of(fd)?.identity;
    let handle = if is_remote(fd)? { file_handle(fd).unwrap_or_default() } else { Vec::new() };
    // Processes of different versions compare this, so it is FNV-1a and not the library's hash.
    Ok((
        device,
        handle.iter().fold(inode, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)),
    ))
}

/// The major and minor number. Asked for nothing, the kernel gives them without waiting for a server or daemon. So
/// this works before a view's session runs, and in another user's FUSE mount.
pub fn device_of(path: &Path) -> Result<(u32, u32)> {
    let status = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok((status.stx_dev_major, status.stx_dev_minor))
}

/// The bytes of a file's handle, as fanotify reports them.
#[allow(unsafe_code)]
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
