//! Extended attributes of a lower inode, through any kind of descriptor.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

pub use rustix::fs::XattrFlags;
use rustix::fs::{self, Mode};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use crate::StoredName;
use crate::errno::{NO_ATTRIBUTE, check, retry};
use crate::paths::{proc_entry_path, proc_path};
use crate::widening::Widening;
use crate::widening::retry::lock_mode;

/// The xattr that holds an inode's own POSIX ACL.
pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
/// The xattr that holds the ACL which a folder hands down to new entries.
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

/// The kernel and the lower file system must both be able to read these, so no layer sees them.
pub fn passes_through(name: &[u8]) -> bool {
    name.starts_with(b"system.")
}

/// As `getxattr`.
pub fn get(fd: impl AsFd, name: &[u8], widening: Widening) -> Result<Vec<u8>> {
    let fd = fd.as_fd();
    read_whole(|value| {
        widening.read(fd, Mode::RUSR, || match fs::fgetxattr(fd, name, &mut *value) {
            Err(Errno::BADF) => fs::getxattr(proc_path(fd), name, &mut *value),
            result => result,
        })
    })
}

/// The same, but `None` if the inode has no such xattr or the storage has none at all.
pub fn find(fd: impl AsFd, name: &[u8], widening: Widening) -> Result<Option<Vec<u8>>> {
    match get(fd, name, widening) {
        Err(NO_ATTRIBUTE | Errno::NOTSUP | Errno::NOSYS) => Ok(None),
        value => value.map(Some),
    }
}

/// Reads an xattr of an entry without opening it.
pub fn get_at(folder: BorrowedFd<'_>, entry: &StoredName, name: &[u8]) -> Result<Vec<u8>> {
    let direct = |value: &mut [u8]| {
        entry
            .as_bytes()
            .into_with_c_str(|entry| name.into_with_c_str(|name| getxattrat(folder, entry, name, value)))
    };
    read_whole(|value| {
        retry(|| match direct(value) {
            Err(Errno::NOSYS) => fs::lgetxattr(proc_entry_path(folder, entry), name, &mut *value),
            result => result,
        })
    })
}

/// As [`list`], for an entry that is not opened.
pub fn list_at(folder: BorrowedFd<'_>, entry: &StoredName) -> Result<Vec<Vec<u8>>> {
    read_names(|names| fs::llistxattr(proc_entry_path(folder, entry), names))
}

/// As `listxattr`, in the storage's order.
pub fn list(fd: impl AsFd) -> Result<Vec<Vec<u8>>> {
    let fd = fd.as_fd();
    read_names(|names| match fs::flistxattr(fd, &mut *names) {
        Err(Errno::BADF) => fs::listxattr(proc_path(fd), &mut *names),
        result => result,
    })
}

/// The same, but empty on storage that has no xattrs.
pub fn names(fd: impl AsFd) -> Result<Vec<Vec<u8>>> {
    match list(fd) {
        Err(Errno::NOTSUP | Errno::NOSYS) => Ok(Vec::new()),
        names => names,
    }
}

/// As `setxattr`.
pub fn set(fd: impl AsFd, name: &[u8], value: &[u8], flags: XattrFlags, widening: Widening) -> Result<()> {
    let fd = fd.as_fd();
    let set = || fs::setxattr(proc_path(fd), name, value, flags);
    if passes_through(name) {
        // Setting an ACL sets the mode, and takes ownership but no permission.
        let _lock = lock_mode(fd)?;
        retry(set)
    } else {
        widening.write(fd, Mode::WUSR, set)
    }
}

/// As `removexattr`.
pub fn remove(fd: impl AsFd, name: &[u8], widening: Widening) -> Result<()> {
    widening.write(fd.as_fd(), Mode::WUSR, || fs::removexattr(proc_path(fd.as_fd()), name))
}

fn read_names(list: impl Fn(&mut [u8]) -> Result<usize>) -> Result<Vec<Vec<u8>>> {
    let names = read_whole(|names| retry(|| list(names)))?;
    Ok(names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(<[u8]>::to_vec).collect())
}

/// The kernel clears a buffer of the size that it is offered, so a small one is tried first.
fn read_whole(mut read: impl FnMut(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    /// The kernel's limit for a value, and for the list of names.
    const LARGEST: usize = 64 * 1024;
    let mut small = [0; 512];
    match read(&mut small) {
        Err(Errno::RANGE) => {
            let mut large = vec![0; LARGEST];
            let len = read(&mut large)?;
            large.truncate(len);
            Ok(large)
        }
        result => Ok(small[..result?].to_vec()),
    }
}

/// Reads an attribute of an entry, without following it if it is a link. Needs Linux 6.13.
#[allow(unsafe_code)]
fn getxattrat(folder: BorrowedFd<'_>, entry: &CStr, name: &CStr, value: &mut [u8]) -> Result<usize> {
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
