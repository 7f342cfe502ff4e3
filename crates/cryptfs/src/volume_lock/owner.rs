//! Identifies the process that has placed a lock, in few enough bits to fit into that lock's range.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::os::process::own_pid;

/// Linux has no process ID that needs more.
pub const PID_BITS: u32 = 22;
/// The kernel numbers namespaces upwards and fills gaps first, so this tells 262,143 of them apart.
pub const NAMESPACE_BITS: u32 = 18;
pub const START_TIME_BITS: u32 = 14;

const UNKNOWN: u64 = 0;
/// `PROC_TIME_INIT_INO`.
const FIRST_TIME_NAMESPACE: u64 = 0xEFFF_FFFA;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LockOwner {
    pub pid: u64,
    /// A tag of its PID namespace.
    pub namespace: u64,
    /// A tag of its start time, which tells it from a later process with the same ID.
    pub start_time: u64,
}

impl LockOwner {
    pub fn own() -> Self {
        let pid = own_pid() as u64;
        let namespace = fs::metadata("/proc/self/ns/pid").map_or(UNKNOWN, |it| tag(it.ino(), NAMESPACE_BITS));
        Self { pid, namespace, start_time: start_time_of(pid).unwrap_or(UNKNOWN) }
    }

    /// True only if that is certain, which it never is in another PID namespace.
    pub fn has_exited(self) -> bool {
        if self.namespace == UNKNOWN || self.namespace != Self::own().namespace {
            return false;
        }
        Pid::from_raw(self.pid as i32).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
            || self.start_time != UNKNOWN
                && start_time_of(self.pid).is_some_and(|start_time| start_time != self.start_time)
    }
}

/// Reduces `value` to `bits` bits. The result is never [`UNKNOWN`].
fn tag(value: u64, bits: u32) -> u64 {
    1 + value % ((1 << bits) - 1)
}

/// `None` if `/proc` hides it, or might show another value to another process.
fn start_time_of(pid: u64) -> Option<u64> {
    // A time namespace shifts the start times that its members read.
    let has_true_clock = match fs::metadata("/proc/self/ns/time") {
        Ok(namespace) => namespace.ino() == FIRST_TIME_NAMESPACE,
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    let has_own_proc = fs::read_link("/proc/self").ok()?.to_str()? == own_pid().to_string();
    let stat =
        Stat::from_file(format!("/proc/{pid}/stat")).ok().filter(|_| has_true_clock && has_own_proc)?;
    Some(tag(stat.starttime, START_TIME_BITS))
}
