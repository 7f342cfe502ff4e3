//! What `/proc` tells about a process: its IDs, ancestors, name, signals and descriptors.
//!
//! A parameter `entry` names a folder in `/proc`: it is a process ID, a thread ID or "self".

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use procfs_core::FromBufRead;
use procfs_core::process::Status;

use crate::output::escape;

/// How many ancestors are looked at.
const MAX_DEPTH: usize = 256;

/// A process, with the credentials of one of its threads.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// 0 outside our PID namespace.
    pub pid: i32,
    /// 0 if there is none that we can see.
    parent: i32,
    /// `None` outside our PID namespace, and 0 if only the session's leader is outside.
    pub session: Option<i32>,
    /// The real user.
    pub uid: u32,
    /// The real group and the supplementary ones.
    pub groups: Vec<u32>,
    /// Whether it has been killed or has exited, although threads of it may remain.
    pub is_exiting: bool,
}

impl Process {
    /// `None` if the thread has gone, or `/proc` hides it.
    pub fn of(tid: i32) -> Option<Self> {
        let status = status_of(tid)?;
        Some(Self {
            pid: status.tgid,
            parent: status.ppid,
            session: session_of(tid),
            uid: status.ruid,
            groups: [&[status.rgid], &status.groups[..]].concat(),
            is_exiting: has_signal(status.shdpnd, libc::SIGKILL) || status.state.starts_with('Z'),
        })
    }

    /// The sender of a request. Where `/proc` hides it, the IDs that the kernel sent along are used.
    pub fn of_caller(tid: i32, uid: u32, gid: u32) -> Self {
        let hidden =
            || Self { pid: tid, session: session_of(tid), uid, groups: vec![gid], ..Self::default() };
        Self::of(tid).unwrap_or_else(hidden)
    }

    /// `None` if there is none that we can see.
    pub fn parent(&self) -> Option<Self> {
        let parent = Self::of(self.parent)?;
        // If the parent had died and its ID been reused, the child would have been reparented by now.
        (status_of(self.pid)?.ppid == parent.pid).then_some(parent)
    }

    /// This process, then its parent, and so on.
    pub fn ancestry(&self) -> Vec<Self> {
        std::iter::successors(Some(self.clone()), Self::parent).take(MAX_DEPTH).collect()
    }
}

fn status_of(entry: impl Display) -> Option<Status> {
    let bytes = fs::read(format!("/proc/{entry}/status")).ok()?;
    // The parser refuses the whole file if the process's name is not UTF-8.
    Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

fn has_signal(mask: u64, signal: i32) -> bool {
    mask & 1 << (signal - 1) != 0
}

/// Whether this process ignores `signal`, as under `nohup`. Blocking or catching it would undo that.
pub fn ignores_signal(signal: i32) -> bool {
    status_of("self").is_some_and(|status| has_signal(status.sigign, signal))
}

pub fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

/// The session ID of a thread, even if `/proc` hides it.
pub fn session_of(tid: i32) -> Option<i32> {
    // rustix cannot return the 0 that stands for a leader in an outer PID namespace.
    let tid = (tid > 0).then(|| nix::unistd::Pid::from_raw(tid))?;
    nix::unistd::getsid(Some(tid)).ok().map(nix::unistd::Pid::as_raw)
}

/// The process's `comm`, escaped.
pub fn name_of(pid: i32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(escape(OsStr::from_bytes(name.trim_ascii_end())))
}

/// Bytes that are equal for the processes of one cgroup.
pub fn cgroup_of(entry: impl Display) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{entry}/cgroup")).ok()
}

/// The ID of every process that `/proc` shows.
pub fn all_pids() -> Vec<i32> {
    numbered_entries("/proc")
}

/// The numbers of a process's open descriptors.
pub fn descriptors_of(entry: impl Display) -> Vec<i32> {
    numbered_entries(&format!("/proc/{entry}/fd"))
}

/// Closes every descriptor but the standard three. The process must not have opened any of its own yet.
pub fn close_inherited_descriptors() {
    for number in descriptors_of("self").into_iter().filter(|&number| number > 2) {
        let _ = nix::unistd::close(number);
    }
}

fn numbered_entries(dir: &str) -> Vec<i32> {
    let number = |name: OsString| name.to_str()?.parse().ok();
    fs::read_dir(dir).into_iter().flatten().filter_map(|entry| number(entry.ok()?.file_name())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_found_whatever_its_name() {
        let check = || {
            rustix::thread::set_name(c"\xff:\nUid:\t7").unwrap();
            let process = Process::of(rustix::thread::gettid().as_raw_pid()).unwrap();
            assert_eq!((process.pid, process.uid), (own_pid(), rustix::process::getuid().as_raw()));
        };
        std::thread::spawn(check).join().unwrap();
    }
}
