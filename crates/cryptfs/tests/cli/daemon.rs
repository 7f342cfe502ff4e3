//! The life of the daemon.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, getsid, kill_process};
use test_support::{
    Daemon, MOUNT_NEW, Outcome, PASSPHRASE, Run, as_both, as_root, eventually, map_shared, replace_dev,
};

fn pid_of(daemon: Daemon) -> Pid {
    Pid::from_raw(daemon.pid()).unwrap()
}

#[test]
fn it_keeps_nothing_of_its_caller() {
    as_root(|root| {
        let (mut reader, inherited) = std::io::pipe().unwrap();
        fcntl_setfd(&inherited, FdFlags::empty()).unwrap();
        // Returns only when nobody holds the command's output pipes any more.
        let (created, daemon) = root.as_user(|shell| (shell.run(MOUNT_NEW), shell.daemon("view")));
        drop(inherited);
        assert_eq!(reader.read(&mut [0]).unwrap(), 0);

        assert_eq!(getsid(Some(pid_of(daemon))).unwrap(), pid_of(daemon));
        for (link, target) in
            [("cwd", "/"), ("fd/0", "/dev/null"), ("fd/1", "/dev/null"), ("fd/2", "/dev/null")]
        {
            assert_eq!(fs::read_link(daemon.proc(link)).unwrap(), Path::new(target));
        }
        let read = |entry| fs::read_to_string(daemon.proc(entry)).unwrap();
        assert_eq!(read("comm"), "cryptfs\n");
        let public = read("cmdline") + &read("environ");
        assert!(!public.contains(PASSPHRASE) && !public.contains(created.recovery_key()));
    });
}

#[test]
fn no_core_is_dumped_from_before_the_secret_is_read() {
    as_root(|root| {
        // The kernel gives root the entries of a process that is not dumpable.
        let is_protected = |process: Daemon| {
            let limits = fs::read_to_string(process.proc("limits")).unwrap();
            let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
            core.split_whitespace().eq(["0", "0", "bytes"])
                && fs::metadata(process.proc("mem")).unwrap().uid() == 0
        };
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mount = root.as_user(|shell| shell.command(MOUNT_NEW).stdin(reader).spawn().unwrap());
        eventually("mount is protected", || is_protected(Daemon::new(mount.id().try_into().unwrap())));
        writeln!(writer, "{PASSPHRASE}").unwrap();
        Outcome::from(mount.wait_with_output().unwrap()).quiet_success();
        assert!(is_protected(root.daemon("../user/view")));
    });
}

#[test]
fn it_exits_after_a_plain_unmount_and_the_next_mount_works() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        let daemon = shell.daemon("view");
        shell.plain_unmount("view");
        daemon.wait_for_exit();
        for _ in 0..5 {
            shell.ok("mount lower view");
            shell.write("view/note", "text");
            shell.plain_unmount("view");
        }
    });
}

#[test]
fn an_interrupt_flushes_and_unmounts_even_with_a_file_open() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        for view in ["view", "lower"] {
            shell.ok(&format!("mount lower {view}"));
            let daemon = shell.daemon(view);
            let mut open = File::create(shell.path(view).join("note")).unwrap();
            write!(open, "{view}").unwrap();
            kill_process(pid_of(daemon), Signal::INT).unwrap();
            daemon.wait_for_exit();
            assert!(!shell.is_mounted(view));
            drop(open);

            shell.ok("mount lower view");
            assert_eq!(shell.read("view/note"), view);
            shell.ok("unmount view");
        }
    });
}

#[test]
fn a_signal_waits_for_all_the_data_that_the_kernel_holds() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let daemon = shell.daemon("view");
        let bytes = b"0123456789".repeat(2 << 20);
        let open = File::create_new(shell.path("view/large")).unwrap();
        open.set_len(bytes.len() as u64).unwrap();
        let mut mapping = map_shared(&open);
        mapping.copy_from_slice(&bytes);
        kill_process(pid_of(daemon), Signal::INT).unwrap();
        daemon.wait_for_exit();
        drop((mapping, open));

        shell.ok("mount lower view");
        assert!(fs::read(shell.path("view/large")).unwrap() == bytes);
    });
}

#[test]
fn a_signal_stops_a_steady_writer_and_keeps_what_it_wrote() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        let daemon = shell.daemon("view");
        let mut open = File::create(shell.path("view/log")).unwrap();
        let line = [b'x'; 1000];
        let mut lines = 0;
        let error = loop {
            if lines == 1000 {
                kill_process(pid_of(daemon), Signal::INT).unwrap();
            }
            match open.write_all(&line) {
                Ok(()) => lines += 1,
                Err(error) => break error,
            }
            assert!(lines < 200_000, "writes are still accepted");
            std::thread::sleep(std::time::Duration::from_micros(100));
        };
        // The second is for a write that was waiting as the daemon went.
        assert!(matches!(error.kind(), ErrorKind::NotConnected | ErrorKind::ConnectionAborted), "{error}");
        daemon.wait_for_exit();
        drop(open);

        shell.ok("mount lower view");
        let stored = fs::read(shell.path("view/log")).unwrap();
        // The last write may have been under way as the writers were stopped.
        assert!(stored.starts_with(&line.repeat(lines - 1)), "{} bytes of {lines} lines", stored.len());
    });
}

#[test]
fn an_idle_daemon_is_never_woken() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/note", "text");
        let daemon = shell.daemon("view");
        let switches = || -> Vec<String> {
            let tasks = fs::read_dir(daemon.proc("task")).unwrap();
            let text: String =
                tasks.map(|task| fs::read_to_string(task.unwrap().path().join("status")).unwrap()).collect();
            text.lines().filter(|line| line.contains("ctxt_switches")).map(Into::into).collect()
        };
        eventually("no thread runs for two seconds", || {
            let before = switches();
            std::thread::sleep(Duration::from_secs(2));
            before == switches()
        });
    });
}

#[test]
fn in_the_foreground_it_logs_to_standard_error() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        for by_signal in [false, true] {
            let mount = shell.command("mount lower view --foreground").spawn().unwrap();
            eventually("it answers", || shell.run("status view").stdout.contains("cipher:"));
            assert_eq!(shell.status("view")["pid"], mount.id());
            shell.write("view/private-name", "text");
            if by_signal {
                kill_process(Pid::from_child(&mount), Signal::INT).unwrap();
            } else {
                shell.ok("unmount view");
            }
            let Outcome { code, stderr: log, .. } = mount.wait_with_output().unwrap().into();
            assert!(code == Some(0) && log.contains(" mounted") && log.contains("unmounted"), "{log}");
            assert!(!log.contains("private-name") && !shell.is_mounted("view"), "{log}");
        }
    });
}

#[test]
fn the_log_has_every_change_of_state() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        shell.write("other/file", "");
        let mount = shell.command("mount lower view --foreground").spawn().unwrap();
        eventually("it answers", || shell.run("status view").stdout.contains("cipher:"));
        for _ in 0..2 {
            shell.ok("lock view");
            shell.ok("unlock view");
            for _ in 0..2 {
                for (from, to) in [("lower", "aside"), ("other", "lower"), ("aside", "other")] {
                    fs::rename(shell.path(from), shell.path(to)).unwrap();
                }
                shell.status("view");
            }
        }
        shell.ok("unmount view");
        let log = Outcome::from(mount.wait_with_output().unwrap()).stderr;
        let states = [": locked", ": unlocked", "has stopped", "works again"];
        let logged = log.lines().filter_map(|line| states.into_iter().find(|state| line.contains(state)));
        assert_eq!(Vec::from_iter(logged), states.repeat(2), "{log}");
    });
}

#[test]
fn in_the_background_it_logs_to_syslog_and_never_waits_for_it() {
    as_root(|shell| {
        let syslog = replace_dev(shell.sandbox);

        shell.command("mount --init --kdf-cost low lower").arg("vi\x1bew").succeeds();
        let mut record = [0; 1024];
        let record = std::iter::repeat_with(|| {
            let length = syslog.recv(&mut record).unwrap();
            String::from_utf8_lossy(&record[..length]).into_owned()
        })
        .find(|record| record.contains("]: mounted"));
        assert!(
            record.as_ref().is_some_and(|it| it.starts_with("<30>cryptfs[") && it.ends_with(r"vi\u{1b}ew"))
        );

        loop {
            let filler = UnixDatagram::unbound().unwrap();
            filler.set_nonblocking(true).unwrap();
            if filler.send_to(b"x", shell.sandbox.join("dev/log")).is_err() {
                break;
            }
        }
        shell.ok("unmount vi\x1bew");
        shell.ok("mount lower view");
        shell.ok("unmount view");
    });
}
