//! A daemon that is killed while one of its threads waits in the kernel for its own view.

use std::fs;
use std::thread;
use std::time::Duration;

use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::Signal;
use test_support::{Run, Sandbox, User, eventually, is_mounted};

use crate::jobs::Role;
use crate::pool::{WorkerPool, assert_no_faults};
use crate::run;
use crate::worker::MustKeep;

const LIMIT: Duration = Duration::from_secs(120);

/// Starts a program that seeks, and stops its daemon in the middle of a notice.
fn stopped_within_a_notice(sandbox: &Sandbox, user: User) -> WorkerPool {
    let mut pool = WorkerPool::start(sandbox, user, &[(1, Role::Seeker)], 1);
    // Should the view be detached with its daemon still stuck, the sandbox frees it through this.
    mount_bind(&*pool.view, sandbox.folder(format!("handle-{}", pool.user.uid))).unwrap();
    pool.work_on(0, MustKeep::Synced);
    loop {
        pool.daemon.signal(Signal::STOP);
        eventually("no thread runs", || pool.daemon.threads().iter().all(|it| "TD".contains(it.state)));
        // A thread can also be in that state for a moment, on its way out of the kernel.
        let waits = || {
            thread::sleep(Duration::from_millis(5));
            pool.daemon.threads().iter().any(|it| it.name == "wrapfs-flushes" && it.state == 'D')
        };
        if (0..10).all(|_| waits()) {
            return pool;
        }
        pool.daemon.signal(Signal::CONT);
        thread::sleep(Duration::from_millis(3));
    }
}

fn mount_control_files() {
    mount("fusectl", "/sys/fs/fuse/connections", "fusectl", MountFlags::empty(), None).unwrap();
}

fn kill_within_a_notice(sandbox: &Sandbox) {
    for user in [User::current(), User::nobody()] {
        let mut pool = stopped_within_a_notice(sandbox, user);
        let guard = pool.daemon.guard();
        assert_no_faults(pool.end_daemon(Signal::KILL), "at the kill");
        guard.wait_for_exit();
        pool.mount();
        assert_no_faults(pool.check(), "after the kill");
    }
}

#[test]
fn programs_get_an_error_and_the_daemon_goes() {
    run(LIMIT, |sandbox| {
        mount_control_files();
        kill_within_a_notice(sandbox);
    });
}

#[test]
fn programs_get_an_error_without_the_kernels_control_files_too() {
    run(LIMIT, |sandbox| {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let version: Vec<u32> = release.split('.').map_while(|part| part.parse().ok()).collect();
        if version < vec![6, 9] {
            return println!("before Linux 6.9 nothing is promised without the control files");
        }
        mount("tmpfs", "/sys/fs/fuse", "tmpfs", MountFlags::RDONLY, None).unwrap();
        kill_within_a_notice(sandbox);
    });
}

#[test]
fn commands_clear_a_daemon_whose_guard_was_killed_too() {
    run(LIMIT, |sandbox| {
        for (user, command) in [(User::current(), "unmount"), (User::nobody(), "mount")] {
            if user.uid != 0 {
                mount_control_files();
            }
            let mut pool = stopped_within_a_notice(sandbox, user);
            pool.daemon.guard().signal(Signal::KILL);
            pool.signal(Signal::KILL);

            let status = pool.user.run(|| sandbox.cryptfs().arg("status").arg(&*pool.view).succeeds());
            assert!(status.contains("state:   dead"), "{status}");
            assert!(pool.daemon.threads().iter().any(|it| it.state == 'D'), "the daemon was not stuck");
            if command == "mount" {
                pool.view.mount()
            } else {
                pool.view.unmount()
            }
            assert_eq!(is_mounted(&pool.view), command == "mount");
            assert_no_faults(pool.collect_replies(), command);
            pool.daemon.wait_for_exit();
        }
    });
}

#[test]
fn a_stray_signal_to_the_guard_leaves_the_view_working() {
    run(LIMIT, |sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let guard = view.daemon().guard();
        let proc = |entry| fs::read_to_string(guard.proc(entry)).unwrap();
        eventually("the guard is ready", || proc("comm") == "wrapfs-guard\n");
        for signal in [Signal::USR1, Signal::TERM, Signal::HUP] {
            guard.signal(signal);
        }
        thread::sleep(std::time::Duration::from_millis(300));
        fs::write(view.join("note"), "text").unwrap();
        assert!(guard.proc("").exists());
        view.unmount();
        guard.wait_for_exit();
    });
}
