//! Waiting for signals together with descriptors, and telling where one came from.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Signal};

use super::settings;

/// Waits for input, and returns false if one of the `blocked` signals arrives first. That stays pending.
pub fn await_input(input: BorrowedFd<'_>, blocked: &SigSet) -> io::Result<bool> {
    let pending = SignalFd::with_flags(blocked, SfdFlags::SFD_CLOEXEC)?;
    let mut sources = [input, pending.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    while sources.iter().all(|source| source.revents().is_empty()) {
        retry_on_intr(|| poll(&mut sources, None))?;
    }
    Ok(sources[1].revents().is_empty())
}

/// Waits for the `blocked` signals. Gives each with its sender, which is 0 for the kernel and for a process in an
/// outer PID namespace.
pub fn incoming(blocked: &SigSet) -> io::Result<impl Iterator<Item = (i32, i32)> + use<>> {
    let pending = SignalFd::with_flags(blocked, SfdFlags::SFD_CLOEXEC)?;
    let reads = std::iter::repeat_with(move || pending.read_signal());
    Ok(reads.filter_map(|read| read.ok()?).map(|it| (it.ssi_signo as i32, it.ssi_pid as i32)))
}

/// Takes on `name` once it is listening. The `parent`'s pidfd alone would not do: it tells nothing until
/// the last thread has gone.
pub fn await_parents_death(parent: BorrowedFd<'_>, name: &CStr, on_ready: impl FnOnce()) -> io::Result<()> {
    SigSet::all().thread_block()?;
    let signals = SignalFd::new(&SigSet::all())?;
    process::set_parent_process_death_signal(Some(Signal::USR1))?;
    settings::set_name(name)?;
    let parent_id = process::getppid().map(|parent| parent.as_raw_pid() as u32);
    on_ready();
    loop {
        let mut polled = [PollFd::new(&parent, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        retry_on_intr(|| poll(&mut polled, None))?;
        // A signal from anyone else must not end a view that works.
        if !polled[0].revents().is_empty()
            || signals.read_signal()?.is_some_and(|it| Some(it.ssi_pid) == parent_id)
        {
            return Ok(());
        }
    }
}

/// Whether the kernel sent it, as it does for a terminal.
pub fn is_from_kernel(signal: &libc::siginfo_t) -> bool {
    signal.si_code == libc::SI_KERNEL
}
