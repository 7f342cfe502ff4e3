//! Process descriptors, which need Linux 5.3. Unlike a process ID, a pidfd never passes to another process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::is_ready_within;

/// One process or thread. The descriptor becomes readable when that has exited.
pub struct PidFd {
    pid: i32,
    fd: OwnedFd,
}

impl PidFd {
    /// `None` if the process has exited.
    pub fn of_process(pid: i32) -> Option<Self> {
        Self::with_flags(pid, PidfdFlags::empty())
    }

    /// Before Linux 6.9 this works for a process's first thread only.
    pub fn of_thread(tid: i32) -> Option<Self> {
        const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
        Self::with_flags(tid, PIDFD_THREAD).or_else(|| Self::of_process(tid))
    }

    fn with_flags(pid: i32, flags: PidfdFlags) -> Option<Self> {
        let fd = pidfd_open(Pid::from_raw(pid.max(0))?, flags).ok()?;
        Some(Self { pid, fd }).filter(Self::is_alive)
    }

    /// For a pidfd that goes into a cache. `None` if it has taken a descriptor that the daemon reserves for itself.
    pub fn unless_reserved(self) -> Option<Self> {
        (!wrapfs::internal::is_reserved(&self)).then_some(self)
    }

    /// The ID, which means this process only while it is alive.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn is_alive(&self) -> bool {
        !is_ready_within(self, Some(Duration::ZERO))
    }

    /// Sends SIGKILL, unless the process has exited.
    pub fn kill(&self) {
        let _ = pidfd_send_signal(self, Signal::KILL);
    }

    /// Sends SIGINT, unless the process has exited.
    pub fn interrupt(&self) {
        let _ = pidfd_send_signal(self, Signal::INT);
    }
}

impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A bare pidfd, for a caller that needs to know why there is none.
pub fn open(pid: Pid) -> io::Result<OwnedFd> {
    Ok(pidfd_open(pid, PidfdFlags::empty())?)
}

/// Whether the process that connected `socket` may still run. Before Linux 6.5 the answer is always yes.
pub fn may_peer_be_alive(socket: &OwnedFd) -> bool {
    match getsockopt(socket, sockopt::PeerPidfd) {
        Ok(pidfd) => !is_ready_within(pidfd, Some(Duration::ZERO)),
        Err(errno) => errno == nix::errno::Errno::ENOPROTOOPT,
    }
}
