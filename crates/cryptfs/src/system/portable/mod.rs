//! What stands in for the calls of Linux. Their twins in `linux` say what each is for.
//!
//! No view can be mounted here, so none is ever found. What only a view needs fails.

pub mod address;
pub mod arrivals;
pub mod claims;
pub mod kernel_mounts;
pub mod namespace;
pub mod pidfd;
pub mod settings;
pub mod signals;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::time::{ClockId, TimerfdClockId};

use super::Peer;

pub const SLEEPLESS: (ClockId, TimerfdClockId) = (ClockId::Monotonic, TimerfdClockId::Monotonic);

pub fn peer(_: &OwnedFd) -> io::Result<Peer> {
    needs_linux()
}

pub fn peek_into_pipe(_: BorrowedFd<'_>, _: &mut [u8]) -> io::Result<usize> {
    needs_linux()
}

fn needs_linux<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this needs Linux"))
}
