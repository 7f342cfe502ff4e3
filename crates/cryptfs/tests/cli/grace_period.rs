//! A daemon that is told to end lets programs save first, and never leaves them a folder that takes clear text.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use test_support::{
    Injection, KillOnDrop, MOUNT_NEW, Run, Shell, as_both, as_root, eventually, require_tool,
};

/// A program that has nothing open, and runs `saving` on SIGTERM before it ends.
fn editor(shell: &Shell, saving: &str) -> KillOnDrop {
    let mut editor = shell.program("sh -c");
    editor.arg(format!("trap '{saving}; exit' TERM; echo ready; while :; do sleep 0.1; done"));
    let mut editor = editor.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(editor.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    KillOnDrop(editor)
}

#[test]
fn a_save_that_comes_with_the_signal_is_stored_and_a_later_one_is_refused() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low lower");
        for view in ["view", "lower"] {
            shell.ok(&format!("mount lower {view}"));
            let daemon = shell.daemon(view);
            let mut editor =
                editor(shell, &format!("sleep 0.5; {{ sleep 0.5; echo {view}; }} > {view}/note"));
            // systemd sends both to a session.
            daemon.signal(Signal::TERM);
            daemon.signal(Signal::HUP);
            kill_process(Pid::from_child(&editor.0), Signal::TERM).unwrap();
            assert!(editor.0.wait().unwrap().success());
            daemon.wait_for_exit();

            assert!(fs::write(shell.path(view).join("late"), "").is_err());
            // Here the dead view stays mounted, since no mode would keep out root, or a writer in the lower folder.
            assert_eq!(shell.is_mounted(view), shell.is_root() || view == "lower");
            assert_eq!(shell.run(&format!("mount lower {view}")).code, Some(0));
            assert_eq!(shell.read(&format!("{view}/note")), format!("{view}\n"));
            shell.ok(&format!("unmount {view}"));
        }
    });
}

#[test]
fn a_command_that_comes_between_the_last_sync_and_the_exit_finds_a_dead_view() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        for (line, stays_mounted) in [("mount lower view", true), ("unmount view", false)] {
            let daemon = shell.daemon("view");
            let injection = Injection::delaying(shell.sandbox, daemon, "exit_group");
            daemon.signal(Signal::TERM);
            injection.await_call("exit_group(");
            shell.run(line).warns(&["whose daemon had ended"]);
            assert_eq!(shell.is_mounted("view"), stays_mounted);
            fs::read_dir(shell.path("view")).unwrap();
            injection.stop();
        }
    });
}

#[test]
fn under_a_service_manager_it_waits_for_the_slow_programs_of_its_group() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            let daemon = shell.daemon("view");
            let mut editor = editor(shell, "sleep 5; echo saved > view/note");
            std::os::unix::fs::symlink(require_tool("sh"), shell.path("systemd")).unwrap();
            let mut manager = shell.sandbox.command(shell.path("systemd"));
            // It stays until the daemon has looked it up.
            manager.args(["-c", r#"kill "$@"; sleep 1; :"#, "kill"]);
            manager.args([daemon.pid().to_string(), editor.0.id().to_string()]).succeeds();
            assert!(editor.0.wait().unwrap().success());
            daemon.wait_for_exit();
            shell.ok("mount lower view");
            assert_eq!(shell.read("view/note"), "saved\n");
        });
    });
}

#[test]
fn a_program_that_never_lets_go_is_not_waited_for_without_end() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            let daemon = shell.daemon("view");
            let mut open = File::create(shell.path("view/log")).unwrap();
            daemon.signal(Signal::TERM);
            let mut lines = 0;
            while open.write_all(b"line\n").is_ok() {
                lines += 1;
                std::thread::sleep(Duration::from_millis(100));
            }
            daemon.wait_for_exit();
            shell.ok("mount lower view");
            assert!(lines > 1 && shell.read("view/log").starts_with(&"line\n".repeat(lines)));
        });
    });
}

#[test]
fn a_lock_or_a_new_mount_does_not_wait_for_the_programs() {
    as_both(|shell| {
        shell.ok("init --kdf-cost low lower");
        for line in ["lock --force view", "mount lower view"] {
            assert_eq!(shell.run("mount lower view").code, Some(0));
            let daemon = shell.daemon("view");
            let mut open = File::create(shell.path("view/note")).unwrap();
            daemon.signal(Signal::TERM);
            eventually("it is ending", || shell.run_with("unlock view", "").stderr.contains("is ending"));
            open.write_all(b"text").unwrap();
            shell.ok(line);
            assert!(open.write_all(b" and more").is_err());
            daemon.wait_for_exit();
        }
        assert_eq!(shell.read("view/note"), "text");
    });
}

#[test]
fn a_view_outlasts_the_one_that_it_stores() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            shell.command("mount --init --kdf-cost low view/lower inner").succeeds();
            let daemons = ["view", "inner"].map(|view| shell.daemon(view));
            // Only its working folder is in use, and of that the outer view sees nothing.
            let mut editor = editor(shell, "cd inner; sleep 5; echo saved > note");
            daemons.iter().for_each(|daemon| daemon.signal(Signal::TERM));
            kill_process(Pid::from_child(&editor.0), Signal::TERM).unwrap();
            assert!(editor.0.wait().unwrap().success());
            daemons.iter().for_each(|daemon| daemon.wait_for_exit());
            shell.ok("mount lower view");
            assert_eq!(shell.ok("cat view/lower note"), "saved\n");
        });
    });
}
