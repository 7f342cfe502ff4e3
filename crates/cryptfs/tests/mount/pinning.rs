//! Serving on the caller's core. A `/proc/loadavg` of the test's own tells the daemon how busy the machine is.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use rustix::process::Pid;
use rustix::thread::sched_getaffinity;
use test_support::*;

fn pretend_runnable_threads(sandbox: &Sandbox, count: u32) {
    fs::write(sandbox.join("loadavg"), format!("0.00 0.00 0.00 {count}/{count} 1\n")).unwrap();
    sandbox.command("mount").args(["--bind", "loadavg", "/proc/loadavg"]).succeeds();
}

/// There must be a second core, and a kernel that does not keep an idle thread waiting for seconds.
fn machine_allows_pinning() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    thread::available_parallelism().unwrap().get() > 1
        && !(6..12).any(|minor| release.starts_with(&format!("6.{minor}.")))
}

/// The daemon's threads that have `SCHED_IDLE`.
fn idle_threads(daemon: Daemon) -> Vec<Pid> {
    const POLICY_AFTER_NAME: usize = 38;
    let if_idle = |task: fs::DirEntry| {
        let stat = fs::read_to_string(task.path().join("stat")).ok()?;
        let policy = stat.rsplit_once(") ")?.1.split(' ').nth(POLICY_AFTER_NAME)?;
        Pid::from_raw(task.file_name().to_str()?.parse().ok()?).filter(|_| policy == "5")
    };
    fs::read_dir(daemon.proc("task")).unwrap().flatten().filter_map(if_idle).collect()
}

fn send_dense_requests(view: &View, count: usize) {
    (0..count).for_each(|_| assert!(rustix::fs::statvfs(&**view).is_ok()));
}

#[test]
fn a_users_dense_requests_get_one_pinned_thread_and_go_on_when_every_core_is_taken() {
    run(|sandbox| {
        pretend_runnable_threads(sandbox, 1);
        User::nobody().run(|| {
            let mut view = sandbox.volume("lower").mount("");
            let daemon = view.daemon();
            if !machine_allows_pinning() {
                send_dense_requests(&view, 20_000);
                return assert_eq!(idle_threads(daemon), []);
            }
            eventually("a thread has idle priority", || {
                send_dense_requests(&view, 2000);
                !idle_threads(daemon).is_empty()
            });

            let (is_done, cores) = (AtomicBool::new(false), sched_getaffinity(None).unwrap());
            let write = |number: u64| fs::write(view.join(number.to_string()), noise(number, 5000));
            let written = thread::scope(|scope| {
                (0..cores.count()).for_each(|_| {
                    drop(scope.spawn(|| {
                        while !is_done.load(Relaxed) {
                            std::hint::spin_loop()
                        }
                    }))
                });
                let written = (0..200).try_for_each(write);
                is_done.store(true, Relaxed);
                written
            });
            written.unwrap();

            let [thread] = idle_threads(daemon)[..] else { panic!("more than one thread was lowered") };
            eventually_eq(|| sched_getaffinity(Some(thread)).unwrap(), cores);
            view.remount();
            (0..200).for_each(|number| assert_holds(view.join(number.to_string()), noise(number, 5000)));
        });
    });
}

#[test]
fn on_a_busy_machine_no_thread_loses_its_priority() {
    run(|sandbox| {
        pretend_runnable_threads(sandbox, 100_000);
        let view = sandbox.volume("lower").mount("");
        send_dense_requests(&view, 20_000);
        assert_eq!(idle_threads(view.daemon()), []);
    });
}
