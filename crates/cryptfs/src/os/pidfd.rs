//! Descriptors that stand for a process, and are readable once it has ended. They need Linux 5.3.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::os::is_ready_within;

/// Fails if the process has gone.
pub fn of_process(process: Pid) -> io::Result<OwnedFd> {
    Ok(pidfd_open(process, PidfdFlags::empty())?)
}

/// Needs Linux 6.9.
pub fn of_thread(thread: Pid) -> io::Result<OwnedFd> {
    const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
    Ok(pidfd_open(thread, PIDFD_THREAD)?)
}

/// Sends `SIGINT`.
pub fn interrupt(process: &OwnedFd) -> io::Result<()> {
    Ok(pidfd_send_signal(process, Signal::INT)?)
}

/// Of the process that connected. Before Linux 6.5 the answer is always yes.
pub fn may_peer_be_alive(socket: &OwnedFd) -> bool {
    match getsockopt(socket, sockopt::PeerPidfd) {
        Ok(pidfd) => !is_ready_within(pidfd, Some(Duration::ZERO)),
        Err(errno) => errno == nix::errno::Errno::ENOPROTOOPT,
    }
}
