//! Lets the daemon past the modes of its own files, where it is not root or the storage ignores that.
//!
//! The kernel has already judged each request by the modes in the view. But a layer may have to
//! read a file in order to write it, or list a folder in order to search it. The owner may change
//! a mode, so the missing bits are added for the length of one call.

use std::cell::Cell;
use std::os::fd::BorrowedFd;

use parking_lot::{RwLock, RwLockReadGuard};
use rustix::fs::Mode;
use rustix::io::{Errno, Result};

use super::{Status, retry};
use crate::sys::inode;

/// Held for writing while some mode is widened. No other lock is taken under it.
static WIDENING: RwLock<()> = RwLock::new(());

thread_local!(static KEEPS_MODES: Cell<bool> = const { Cell::new(false) });

/// Runs `work`, in which [`as_owner`] widens no mode and fails with `EACCES` instead. A widened mode moves the
/// ctime, can be seen by a sync tool, and stays if the process is killed, so mere readers must not cause one.
pub(crate) fn keeping_modes<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            KEEPS_MODES.set(self.0);
        }
    }
    let _restore = Restore(KEEPS_MODES.replace(true));
    work()
}

/// While this is held, no mode is widened, so modes can be read and set.
pub(super) fn true_modes() -> RwLockReadGuard<'static, ()> {
    WIDENING.read()
}

/// Runs `call`, which must be one plain system call, with the `needed` bits on `fd` if it must.
pub(crate) fn as_owner<T>(
    fd: BorrowedFd<'_>,
    needed: Mode,
    mut call: impl FnMut() -> Result<T>,
) -> Result<T> {
    match retry(&mut call) {
        Err(Errno::ACCESS) if !KEEPS_MODES.get() => {}
        result => return result,
    }
    let _widening = WIDENING.write();
    let mode = super::mode(Status::unguarded(fd)?.mode);
    if mode.contains(needed) {
        // Either the mode is not the cause, or somebody else has widened it and will put it back.
        return retry(call);
    }
    chmod(fd, mode | needed).map_err(|_| Errno::ACCESS)?;
    let result = retry(call);
    chmod(fd, mode)?;
    result
}

pub(crate) fn set_mode(fd: BorrowedFd<'_>, mode: u32) -> Result<()> {
    let _true_modes = true_modes();
    chmod(fd, super::mode(mode))
}

fn chmod(fd: BorrowedFd<'_>, mode: Mode) -> Result<()> {
    retry(|| match rustix::fs::fchmod(fd, mode) {
        Err(Errno::BADF) => inode::set_mode(fd, mode),
        result => result,
    })
}
