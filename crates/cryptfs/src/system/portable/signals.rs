//! No descriptor tells of signals, so they are looked for between short waits.

use std::ffi::CStr;
use std::io;
use std::os::fd::BorrowedFd;

use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use wrapfs::internal::is_pending;

use super::needs_linux;

const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub fn await_input(input: BorrowedFd<'_>, blocked: &SigSet) -> io::Result<bool> {
    loop {
        let ready = retry_on_intr(|| poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&PAUSE)))?;
        if blocked.iter().any(|signal| is_pending(signal as _)) {
            return Ok(false);
        }
        if ready > 0 {
            return Ok(true);
        }
    }
}

pub fn incoming(_: &SigSet) -> io::Result<std::iter::Empty<(i32, i32)>> {
    needs_linux()
}

pub fn await_parents_death(
    _parent: BorrowedFd<'_>,
    _name: &CStr,
    _on_ready: impl FnOnce(),
) -> io::Result<()> {
    needs_linux()
}

pub fn is_from_kernel(_: &libc::siginfo_t) -> bool {
    false
}
