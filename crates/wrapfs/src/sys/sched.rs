//! Where and at what priority the kernel's scheduler runs a thread.

use std::sync::{LazyLock, OnceLock};

use procfs_core::process::Stat;
use procfs_core::{FromRead, KernelVersion, LoadAverage};
use rustix::process::{Pid, getpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const IOPRIO_WHO_PROCESS: libc::c_long = 1;
const IOPRIO_CLASS_SHIFT: libc::c_long = 13;
const IOPRIO_CLASS_BE: libc::c_long = 2;
/// The shortest time slice that the kernel grants, in nanoseconds.
const SHORTEST_SLICE: u64 = 100_000;

/// A thread of this process that can be run on another thread's core, at idle priority.
pub(crate) struct PinnableThread {
    id: Pid,
    is_lowered: OnceLock<bool>,
}

impl PinnableThread {
    pub(crate) fn current() -> Self {
        Self { id: rustix::thread::gettid(), is_lowered: OnceLock::new() }
    }

    /// Gives it `SCHED_IDLE`, from which there is no way back without `CAP_SYS_NICE`. Returns false where the kernel
    /// refuses that, or could then keep the thread waiting for seconds.
    pub(crate) fn lower_priority(&self) -> bool {
        // SAFETY: all zeros are a valid `sched_param`, which outlives the call.
        let set_policy = || unsafe {
            libc::sched_setscheduler(self.id.as_raw_pid(), libc::SCHED_IDLE, &std::mem::zeroed())
        };
        *self.is_lowered.get_or_init(|| self.bound_waits() && self.keep_io_class() && set_policy() == 0)
    }

    /// Returns false if `core` is not one that this process may use.
    pub(crate) fn pin(&self, core: usize) -> bool {
        core < CpuSet::MAX_CPU && sched_getaffinity(Some(getpid())).is_ok_and(|cores| cores.is_set(core)) && {
            let mut only = CpuSet::new();
            only.set(core);
            sched_setaffinity(Some(self.id), &only).is_ok()
        }
    }

    pub(crate) fn unpin(&self) {
        // This fails only if its cpuset has lost all of those cores, and then the kernel has unpinned it.
        let _ = sched_getaffinity(Some(getpid())).and_then(|cores| sched_setaffinity(Some(self.id), &cores));
    }

    /// EEVDF, the scheduler from Linux 6.6 on, runs an idle thread only once each busy neighbour has had 340 times that
    /// thread's slice, which by default makes a second. Linux 6.12 lets the slice be set, but only under an ordinary policy.
    fn bound_waits(&self) -> bool {
        let release = KernelVersion::from_str(&rustix::system::uname().release().to_string_lossy());
        release.is_ok_and(|release| release < KernelVersion::new(6, 6, 0)) || {
            let attributes = libc::sched_attr { sched_runtime: SHORTEST_SLICE, ..self.attributes() };
            // SAFETY: the structure has its size in it, and outlives the call.
            unsafe { libc::syscall(libc::SYS_sched_setattr, self.id.as_raw_pid(), &raw const attributes, 0) };
            self.attributes().sched_runtime == SHORTEST_SLICE
        }
    }

    /// A thread without an I/O class takes one from its policy, and the disk would serve an idle one last.
    fn keep_io_class(&self) -> bool {
        let level = libc::c_long::from((self.attributes().sched_nice + 20) / 5);
        let (id, priority) = (self.id.as_raw_pid(), IOPRIO_CLASS_BE << IOPRIO_CLASS_SHIFT | level);
        // SAFETY: the call takes integers only.
        self.io_class() > 0
            || unsafe { libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, id, priority) } == 0
    }

    fn io_class(&self) -> libc::c_long {
        // SAFETY: the call takes integers only.
        unsafe {
            libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, self.id.as_raw_pid())
                >> IOPRIO_CLASS_SHIFT
        }
    }

    /// All zeros if the kernel refuses to say.
    fn attributes(&self) -> libc::sched_attr {
        // SAFETY: all zeros are a valid `sched_attr`, and the kernel is told its size.
        unsafe {
            let mut attributes: libc::sched_attr = std::mem::zeroed();
            libc::syscall(
                libc::SYS_sched_getattr,
                self.id.as_raw_pid(),
                &raw mut attributes,
                size_of_val(&attributes),
                0,
            );
            attributes
        }
    }
}

/// The core on which a thread of any process ran last.
pub(crate) fn core_of(thread: u32) -> Option<usize> {
    Stat::from_file(format!("/proc/{thread}/task/{thread}/stat")).ok()?.processor?.try_into().ok()
}

/// Whether the machine has more threads that are ready to run than it has cores.
pub(crate) fn is_machine_busy() -> bool {
    // SAFETY: the call takes an integer only.
    static CORES: LazyLock<libc::c_long> =
        LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) });
    LoadAverage::from_file("/proc/loadavg").is_ok_and(|load| load.cur as libc::c_long > *CORES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_has_idle_priority_on_its_core_and_the_usual_one_at_the_disk() {
        let pinned = std::thread::spawn(|| {
            let (thread, cores) = (PinnableThread::current(), sched_getaffinity(None).unwrap());
            for core in (0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core)) {
                assert!(thread.pin(core));
                assert_eq!(core_of(thread.id.as_raw_pid() as u32), Some(core));
            }
            assert!(!thread.pin(CpuSet::MAX_CPU));
            thread.unpin();
            assert_eq!(sched_getaffinity(None).unwrap(), cores);

            let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
            let would_starve = (6..12).any(|minor| release.starts_with(&format!("6.{minor}.")));
            assert_eq!(thread.lower_priority(), !would_starve);
            let libc::sched_attr { sched_policy, sched_runtime, .. } = thread.attributes();
            assert_eq!(sched_policy != libc::SCHED_IDLE as u32, would_starve);
            assert!(would_starve || thread.io_class() == IOPRIO_CLASS_BE);
            // Only kernels that can set the slice report one.
            assert!([0, SHORTEST_SLICE].contains(&sched_runtime));
        });
        pinned.join().unwrap();
    }
}
