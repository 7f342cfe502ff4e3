//! Calls on the inode behind any descriptor, `O_PATH` included.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};

use rustix::fs::{self, Access, AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, Uid};
use rustix::io::{Errno, Result};

use crate::StoredName;
use crate::errno::{check, retry};
use crate::paths::proc_path;
use crate::status::{Status, statx_at, statx_of};
use crate::widening::Widening;
use crate::widening::retry::{chmod, lock_mode, with_true_mode};

impl Status {
    /// That of the inode behind any descriptor.
    pub fn of(fd: impl AsFd) -> Result<Self> {
        with_true_mode(|| statx_of(fd.as_fd(), AtFlags::STATX_SYNC_AS_STAT))
    }

    /// The same, but not from the kernel's cache where the storage is on a network.
    pub fn fresh(fd: impl AsFd) -> Result<Self> {
        with_true_mode(|| statx_of(fd.as_fd(), AtFlags::STATX_FORCE_SYNC))
    }

    /// That of an entry, which is not followed if it is a link.
    pub fn at(folder: BorrowedFd<'_>, name: &StoredName) -> Result<Self> {
        with_true_mode(|| statx_at(folder, name, AtFlags::STATX_SYNC_AS_STAT))
    }

    /// As [`fresh`](Self::fresh).
    pub fn fresh_at(folder: BorrowedFd<'_>, name: &StoredName) -> Result<Self> {
        with_true_mode(|| statx_at(folder, name, AtFlags::STATX_FORCE_SYNC))
    }
}

/// Calls `open` with `flags`, but with `O_NOATIME` only if the kernel allows that.
///
/// Only a file's owner may ask for `O_NOATIME`. Reading another user's file moves its atime, as it does for any program.
pub(crate) fn open_with(flags: OFlags, open: impl Fn(OFlags) -> Result<OwnedFd>) -> Result<OwnedFd> {
    if !flags.contains(OFlags::NOATIME) {
        return open(flags);
    }
    // `open` checks the owner after it has created the file. On storage that gives new files to another user, it
    // would fail and leave the file behind.
    if flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE) {
        return open(flags - OFlags::NOATIME).inspect(|file| _ = fs::fcntl_setfl(file, flags));
    }
    match open(flags) {
        Err(Errno::PERM) => open(flags - OFlags::NOATIME),
        result => result,
    }
}

/// Sets or clears `O_NOATIME` on an open regular file, and clears its other status flags.
pub fn set_noatime(file: impl AsFd, is_set: bool) -> Result<()> {
    fs::fcntl_setfl(file, if is_set { OFlags::NOATIME } else { OFlags::empty() })
}

/// Opens the inode behind `fd` again.
pub fn reopen(fd: impl AsFd, flags: OFlags, widening: Widening) -> Result<OwnedFd> {
    let fd = fd.as_fd();
    open_with(flags | OFlags::CLOEXEC, |flags| {
        let open = || fs::open(proc_path(fd), flags, Mode::empty());
        if flags.contains(OFlags::RDWR) {
            widening.write(fd, Mode::RUSR | Mode::WUSR, open)
        } else {
            widening.read(fd, Mode::RUSR, open)
        }
    })
}

/// Makes a folder's entries durable.
pub fn sync_dir(folder: impl AsFd, widening: Widening) -> Result<()> {
    // A sync follows a change, so it may widen a mode wherever the change could.
    let widening = if widening == Widening::Never { widening } else { Widening::Always };
    let folder = reopen(folder, OFlags::RDONLY | OFlags::DIRECTORY, widening)?;
    match retry(|| fs::fsync(&folder)) {
        // Some storage has no such thing as syncing a folder.
        Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => Ok(()),
        result => result,
    }
}

/// Whether this process's effective IDs have the access.
pub fn access(fd: impl AsFd, wanted: Access) -> Result<()> {
    retry(|| fs::accessat(CWD, proc_path(fd.as_fd()), wanted, AtFlags::EACCESS))
}

/// Sets the mode of anything but a symbolic link.
pub fn set_mode(fd: impl AsFd, mode: u32) -> Result<()> {
    let _lock = lock_mode(fd.as_fd())?;
    chmod(fd.as_fd(), Mode::from_raw_mode(mode))
}

/// Sets the owner, the group or both.
pub fn set_owner(fd: impl AsFd, user: Option<u32>, group: Option<u32>) -> Result<()> {
    let (user, group) = (user.map(Uid::from_raw_unchecked), group.map(Gid::from_raw_unchecked));
    retry(|| fs::chownat(&fd, c"", user, group, AtFlags::EMPTY_PATH))
}

/// A time that is `None` stays as it is.
pub fn set_times(fd: impl AsFd, accessed: Option<Timespec>, modified: Option<Timespec>) -> Result<()> {
    let omit = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let times =
        Timestamps { last_access: accessed.unwrap_or(omit), last_modification: modified.unwrap_or(omit) };
    retry(|| match fs::utimensat(&fd, c"", &times, AtFlags::EMPTY_PATH) {
        // The empty path needs Linux 5.8.
        Err(Errno::INVAL) => fs::utimensat(CWD, proc_path(fd.as_fd()), &times, AtFlags::empty()),
        result => result,
    })
}

/// The target of the symbolic link that `fd` was opened on.
pub fn read_link(fd: impl AsFd) -> Result<Vec<u8>> {
    Ok(retry(|| fs::readlinkat(&fd, c"", Vec::new()))?.into_bytes())
}

/// Makes `fd` lead to the open file of `to`, for every thread at once.
#[allow(unsafe_code)]
pub fn redirect(fd: BorrowedFd<'_>, to: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: the call takes integers only, and `fd` stays open for its owner.
    check(unsafe { libc::dup3(to.as_raw_fd(), fd.as_raw_fd(), libc::O_CLOEXEC) }).map(drop)
}

/// Unlike dropping the descriptor, this reports what the file system says.
#[allow(unsafe_code)]
pub(crate) fn close(file: OwnedFd) -> Result<()> {
    // SAFETY: the descriptor is owned, and is not used again whatever the result.
    check(unsafe { libc::close(file.into_raw_fd()) }).map(drop)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_widened_mode_is_not_seen_undoes_no_chmod_and_holds_up_no_other_inode() {
        let [widened, other] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        set_mode(&widened, 0o200).unwrap();
        let ((is_widened, when_widened), (may_end, until_end)) = (channel(), channel());
        thread::scope(|scope| {
            let fd = widened.as_fd();
            // This stands for a call that hangs on storage that checks the mode, for root too.
            let hanging_call = move || {
                if statx_of(fd, AtFlags::STATX_SYNC_AS_STAT)?.mode & 0o400 == 0 {
                    return Err(Errno::ACCESS);
                }
                is_widened.send(()).unwrap();
                until_end.recv_timeout(Duration::from_secs(60)).map_err(|_| Errno::TIMEDOUT)
            };
            let widening = scope.spawn(move || Widening::Always.read(fd, Mode::RUSR, hanging_call));
            when_widened.recv().unwrap();
            let seen = scope.spawn(move || Status::of(fd).unwrap().mode);
            let chmod = scope.spawn(move || set_mode(fd, 0o220).unwrap());
            set_mode(&other, 0o640).unwrap();
            assert_eq!(Status::of(&other).unwrap().mode, 0o640);
            // Without the lock, both threads would have finished by then.
            thread::sleep(Duration::from_millis(50));
            may_end.send(()).unwrap();
            assert_eq!(widening.join().unwrap(), Ok(()));
            assert!(matches!(seen.join().unwrap(), 0o200 | 0o220));
            chmod.join().unwrap();
        });
        assert_eq!(Status::of(&widened).unwrap().mode, 0o220);
    }
}
