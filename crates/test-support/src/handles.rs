//! File handles, as an NFS server keeps them.

#![expect(unsafe_code, reason = "rustix has no calls for file handles")]

use std::ffi::CString;
use std::fs::File;
use std::io::Error;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_remount};

/// `struct file_handle`, with room for the longest handle.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileHandle {
    len: u32,
    kind: i32,
    bytes: [u8; 128],
}

impl FileHandle {
    /// `name_to_handle_at(2)`.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let path = CString::new(path.as_ref().as_os_str().as_bytes()).unwrap();
        let (mut handle, mut mount) = (Self { len: 128, kind: 0, bytes: [0; 128] }, 0);
        // SAFETY: the path ends in a NUL, and `handle` has the room that its `len` claims.
        let result = unsafe {
            libc::name_to_handle_at(
                libc::AT_FDCWD,
                path.as_ptr(),
                (&raw mut handle).cast(),
                &raw mut mount,
                0,
            )
        };
        assert_eq!(result, 0, "{path:?}: {}", Error::last_os_error());
        handle
    }

    /// `open_by_handle_at(2)`, on the file system of the open `mount`. Needs root.
    pub fn open(&self, mount: &File, flags: OFlags) -> Result<File, Errno> {
        let (mut handle, flags) = (self.clone(), (flags | OFlags::CLOEXEC).bits() as i32);
        // SAFETY: `handle` is as the kernel made it.
        match unsafe { libc::open_by_handle_at(mount.as_raw_fd(), (&raw mut handle).cast(), flags) } {
            ..0 => Err(Errno::from_io_error(&Error::last_os_error()).unwrap()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            fd => Ok(unsafe { File::from_raw_fd(fd) }),
        }
    }
}

/// Has the kernel forget all of one mount that is not in use, as a shortage of memory would. Needs root.
pub fn evict_unused(point: &Path) {
    mount_remount(point, MountFlags::NOSUID | MountFlags::NODEV, "").unwrap();
}
