//! Extended attributes, through any kind of descriptor unless a function wants an `open` one.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs;
pub use rustix::fs::XattrFlags;
use rustix::io::{Errno, Result};

use super::inode::path;
use crate::sys::check;

pub fn get(fd: BorrowedFd<'_>, name: &[u8], value: &mut [u8]) -> Result<usize> {
    match fs::fgetxattr(fd, name, &mut *value) {
        Err(Errno::BADF) => fs::getxattr(path(fd), name, value),
        result => result,
    }
}

/// Each name is ended by a NUL.
pub fn list(fd: BorrowedFd<'_>, names: &mut [u8]) -> Result<usize> {
    match fs::flistxattr(fd, &mut *names) {
        Err(Errno::BADF) => fs::listxattr(path(fd), names),
        result => result,
    }
}

pub(crate) fn set(fd: BorrowedFd<'_>, name: &[u8], value: &[u8], flags: XattrFlags) -> Result<()> {
    fs::setxattr(path(fd), name, value, flags)
}

pub(crate) fn remove(fd: BorrowedFd<'_>, name: &[u8]) -> Result<()> {
    fs::removexattr(path(fd), name)
}

/// The room that [`list`] needs.
pub fn list_len_of_open(file: BorrowedFd<'_>) -> Result<usize> {
    fs::flistxattr_query(file)
}

pub fn set_on_open(file: BorrowedFd<'_>, name: &[u8], value: &[u8]) -> Result<()> {
    fs::fsetxattr(file, name, value, XattrFlags::empty())
}

pub fn remove_from_open(file: BorrowedFd<'_>, name: &[u8]) -> Result<()> {
    fs::fremovexattr(file, name)
}

/// Reads an attribute of an entry, without following it if it is a link. Needs Linux 6.13.
pub(crate) fn get_at(folder: BorrowedFd<'_>, entry: &CStr, name: &CStr, value: &mut [u8]) -> Result<usize> {
    /// `getxattrat`. The same on every architecture but Alpha and MIPS, where it gives `ENOSYS`.
    const NUMBER: libc::c_long = 464;
    /// `struct xattr_args`.
    #[repr(C, align(8))]
    struct Arguments {
        value: u64,
        size: u32,
        flags: u32,
    }

    let size = value.len().try_into().map_err(|_| Errno::INVAL)?;
    let arguments = Arguments { value: value.as_mut_ptr().expose_provenance() as u64, size, flags: 0 };
    // SAFETY: both strings end in a NUL, `value` has the room that `arguments` claims, and all
    // four outlive the call.
    let len = unsafe {
        libc::syscall(
            NUMBER,
            folder.as_raw_fd(),
            entry.as_ptr(),
            libc::AT_SYMLINK_NOFOLLOW,
            name.as_ptr(),
            &raw const arguments,
            size_of::<Arguments>(),
        )
    };
    check(len as libc::c_int).map(|len| len as usize)
}
