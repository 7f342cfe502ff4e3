//! Where and at what priority the kernel's scheduler runs a thread.

use std::io::{Error, Result};

use procfs_core::process::Stat;
use procfs_core::{FromRead, LoadAverage};
use rustix::process::{Pid, getpriority_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const IOPRIO_WHO_PROCESS: libc::c_long = 1;
const IOPRIO_CLASS_SHIFT: libc::c_long = 13;
const IOPRIO_CLASS_BE: libc::c_long = 2;

/// A thread of this process that can be run on another thread's core, at idle priority.
pub(crate) struct PinnableThread {
    id: Pid,
    /// The cores that it was started with.
    allowed: CpuSet,
}

impl PinnableThread {
    pub(crate) fn current() -> Result<Self> {
        Ok(Self { id: rustix::thread::gettid(), allowed: sched_getaffinity(None)? })
    }

    /// Without `CAP_SYS_NICE` there is no way back from `SCHED_IDLE`.
    pub(crate) fn lower_priority(&self) -> Result<()> {
        let (id, nice) = (self.id.as_raw_pid(), getpriority_process(Some(self.id))?);
        let best_effort = IOPRIO_CLASS_BE << IOPRIO_CLASS_SHIFT | libc::c_long::from((nice + 20) / 5);
        // SAFETY: all zeros are a valid `sched_param`, which outlives the call. The other calls take integers only.
        let has_failed = unsafe {
            // A thread without an I/O class takes one from its policy, and the disk would serve this one last.
            (io_class(id) == 0
                && libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, id, best_effort) != 0)
                || libc::sched_setscheduler(id, libc::SCHED_IDLE, &std::mem::zeroed()) != 0
        };
        if has_failed { Err(Error::last_os_error()) } else { Ok(()) }
    }

    /// Returns false if `core` is not one that it may use.
    pub(crate) fn pin(&self, core: usize) -> bool {
        core < CpuSet::MAX_CPU && self.allowed.is_set(core) && {
            let mut only = CpuSet::new();
            only.set(core);
            sched_setaffinity(Some(self.id), &only).is_ok()
        }
    }

    pub(crate) fn unpin(&self) {
        // This fails only if its cpuset has lost all of those cores, and then the kernel has unpinned it.
        let _ = sched_setaffinity(Some(self.id), &self.allowed);
    }
}

fn io_class(thread: libc::pid_t) -> libc::c_long {
    // SAFETY: the call takes integers only.
    unsafe { libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, thread) >> IOPRIO_CLASS_SHIFT }
}

/// The core on which a thread of any process ran last.
pub(crate) fn core_of(thread: u32) -> Option<usize> {
    Stat::from_file(format!("/proc/{thread}/task/{thread}/stat")).ok()?.processor?.try_into().ok()
}

/// Whether every thread of the machine that is ready to run could have a core to itself.
pub(crate) fn has_enough_cores() -> bool {
    // SAFETY: the call takes an integer only.
    let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    LoadAverage::from_file("/proc/loadavg").is_ok_and(|load| load.cur as libc::c_long <= cores)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_has_idle_priority_on_its_core_and_the_usual_one_at_the_disk() {
        let pinned = std::thread::spawn(|| {
            let thread = PinnableThread::current().unwrap();
            let id = thread.id.as_raw_pid() as u32;
            for core in (0..CpuSet::MAX_CPU).filter(|&core| thread.allowed.is_set(core)) {
                assert!(thread.pin(core));
                assert_eq!(core_of(id), Some(core));
            }
            assert!(!thread.pin(CpuSet::MAX_CPU));
            thread.unpin();
            assert_eq!(sched_getaffinity(None).unwrap(), thread.allowed);

            thread.lower_priority().unwrap();
            // SAFETY: the calls take integers only.
            unsafe { (libc::sched_getscheduler(0), io_class(0)) }
        });
        assert_eq!(pinned.join().unwrap(), (libc::SCHED_IDLE, IOPRIO_CLASS_BE));
    }
}
