//! Waiting for signals together with other descriptors. A process blocks them, and reads them from a signalfd.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::await_any;

/// A non-blocking descriptor that is readable while one of the `blocked` signals is pending.
pub fn signalfd(blocked: &SigSet) -> io::Result<SignalFd> {
    Ok(SignalFd::with_flags(blocked, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Waits for input, and returns false if one of the `blocked` signals arrives first. That stays pending.
pub fn await_input(input: BorrowedFd<'_>, blocked: &SigSet) -> io::Result<bool> {
    Ok(!await_any([signalfd(blocked)?.as_fd(), input])?[0])
}
