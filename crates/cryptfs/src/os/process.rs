//! Who a process is, whom it descends from, and whether an ID still means it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::process::Pid;

use super::{is_ready_within, pidfd};

/// How many ancestors are looked at.
const MAX_DEPTH: usize = 256;

/// A process, as one of its threads shows it.
#[derive(Clone, Debug)]
pub struct Process {
    /// 0 outside our PID namespace.
    pub pid: i32,
    /// 0 if there is none that we can see.
    parent: i32,
    /// `None` outside our PID namespace, and 0 if only the leader is.
    pub session: Option<i32>,
    /// The real user.
    pub uid: u32,
    /// The real group and the supplementary ones.
    pub groups: Vec<u32>,
}

impl Process {
    /// `None` if the thread has gone, or `/proc` hides it.
    pub fn of(thread: i32) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse::<u32>().ok())
        };
        Some(Self {
            pid: numbers("Tgid:").next()?.try_into().ok()?,
            parent: numbers("PPid:").next()?.try_into().ok()?,
            session: session_of(thread),
            uid: numbers("Uid:").next()?,
            groups: numbers("Gid:").take(1).chain(numbers("Groups:")).collect(),
        })
    }

    /// The sender of a request. The IDs that the kernel sent along stand in where `/proc` hides it.
    pub fn asking(thread: i32, uid: u32, gid: u32) -> Self {
        let hidden = || Self { pid: thread, parent: 0, session: session_of(thread), uid, groups: vec![gid] };
        Self::of(thread).unwrap_or_else(hidden)
    }

    /// `None` if there is none that we can see.
    pub fn parent(&self) -> Option<Self> {
        let parent = Self::of(self.parent)?;
        // Had the parent died and its ID passed on, the child would have another by now.
        (Self::of(self.pid)?.parent == parent.pid).then_some(parent)
    }

    /// This process, then its parent, and so on.
    pub fn lineage(&self) -> Vec<Self> {
        std::iter::successors(Some(self.clone()), Self::parent).take(MAX_DEPTH).collect()
    }
}

/// The session of a thread, which `/proc` need not show.
pub fn session_of(thread: i32) -> Option<i32> {
    let thread = (thread > 0).then(|| nix::unistd::Pid::from_raw(thread))?;
    nix::unistd::getsid(Some(thread)).ok().map(nix::unistd::Pid::as_raw)
}

/// The ID of this process.
pub fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

/// A hold on one process or thread, which does not pass on with its ID. It is readable once that has ended.
#[derive(Debug)]
pub struct Anchor {
    pid: i32,
    pidfd: OwnedFd,
}

impl Anchor {
    /// `None` if the process has ended.
    pub fn of_process(pid: i32) -> Option<Self> {
        Self::open(pid, pidfd::of_process)
    }

    /// Before Linux 6.9 this works for a process's first thread only.
    pub fn of_thread(thread: i32) -> Option<Self> {
        Self::open(thread, pidfd::of_thread).or_else(|| Self::of_process(thread))
    }

    fn open(pid: i32, open: fn(Pid) -> io::Result<OwnedFd>) -> Option<Self> {
        let pidfd = open(Pid::from_raw(pid.max(0))?).ok()?;
        Some(Self { pid, pidfd }).filter(Self::is_alive)
    }

    /// For one that is only remembered. `None` if it has taken a descriptor that the daemon needs for itself.
    pub fn unless_reserved(self) -> Option<Self> {
        (!wrapfs::internal::is_reserved(&self)).then_some(self)
    }

    /// The ID, which means this process only while it is alive.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Whether it is still running.
    pub fn is_alive(&self) -> bool {
        !is_ready_within(&self.pidfd, Some(Duration::ZERO))
    }
}

impl AsFd for Anchor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}
