//! Nothing that goes wrong blocks a login, and nothing that goes right grants one.

use std::fs::{self};

use test_support::{chmod, eventually};

use crate::machine::{Machine, PASSWORD, USER, VAULT, run};
use crate::outcome::PamOutcome;

/// Every step that PAM has, in one run.
fn every_step(machine: &Machine) -> PamOutcome {
    let line = format!("login {USER} authenticate acct_mgmt open_session chauthtok close_session");
    machine.pamtester(&line, &[PASSWORD; 3])
}

fn has_worker() -> bool {
    let is_worker = |entry: fs::DirEntry| {
        fs::read(entry.path().join("cmdline")).is_ok_and(|line| line.ends_with(b"--worker\0"))
    };
    fs::read_dir("/proc").unwrap().flatten().any(is_worker)
}

#[test]
fn a_program_that_is_missing_broken_or_hung_blocks_nothing() {
    run(|machine| {
        machine.with_vault(VAULT);
        let program = machine.sandbox.join("lib/program");
        machine.configure(&format!("program={} timeout=1", program.display()));
        every_step(machine).tells(&[
            "program failed: No such file",
            "may be locked",
            "may have kept their old",
        ]);
        machine.logged("program failed: No such file or directory");

        let script = |text: &str| {
            fs::write(&program, format!("#!/bin/sh\n{text}\n")).unwrap();
            chmod(&program, 0o755);
        };
        script("kill -SEGV $$");
        every_step(machine).tells(&["it ended early"]);
        script("echo nonsense >&0");
        every_step(machine).tells(&["does not fit this version"]);
        // Sending the password must not raise SIGPIPE in the host.
        script("printf G >&0");
        every_step(machine).tells(&["program failed"]);
        script("exec sleep 1000");
        machine.log_in(PASSWORD).tells(&["did not finish in 1 s"]);
    });
}

#[test]
fn storage_that_hangs_is_given_up_for_good() {
    run(|machine| {
        let storage = machine.user.run(|| {
            let storage = machine.sandbox.volume("storage").mount_at(machine.home("Server"), "");
            machine.sandbox.volume(storage.join("Vault"));
            storage
        });
        machine.list("[[volume]]\ndir = '~/Server/Vault'\nview = '~/Clear'\n");
        machine.configure("timeout=1");
        let paused = storage.daemon().pause();
        machine.log_in(PASSWORD).tells(&["failed", "may be locked"]);
        eventually("the worker has gone", || !has_worker());
        drop(paused);
        assert!(machine.status("Clear").is_null());
        machine.user.run(|| drop(storage));
    });
}

#[test]
fn an_unknown_option_mounts_nothing_and_blocks_nothing() {
    run(|machine| {
        machine.with_vault(VAULT);
        for word in ["privat", "timeout=0", "program=cryptfs"] {
            machine.configure(word);
            every_step(machine).passes();
            machine.logged(&format!("doing nothing, because of the option \"{word}\""));
            assert!(machine.status("Clear").is_null());
        }
    });
}

#[test]
fn the_module_never_vouches_for_a_password() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        machine.cryptfs("lock", &machine.home("Clear"), &[]).passes();
        let module = machine.module();
        let stack = ["auth", "account", "password"]
            .map(|job| format!("{job} [default=ignore] pam_unix.so nodelay\n{job} sufficient {module}\n"));
        machine.service("trusting", &stack.concat());
        for step in ["authenticate", "acct_mgmt", "chauthtok"] {
            machine.pamtester(&format!("trusting {USER} {step}"), &[PASSWORD; 2]).fails();
        }
        // So the password had reached the module, and was right.
        machine.assert_open("Clear");
    });
}

#[test]
fn a_wrong_password_an_unknown_user_and_a_silent_host_change_nothing() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in("a wrong password").fails();
        machine.pamtester("-- login --stranger open_session close_session", &[]).is_quiet();
        assert!(machine.status("Clear").is_null());

        machine.list("[");
        machine
            .pamtester(&format!("login {USER} authenticate open_session(PAM_SILENT)"), &[PASSWORD])
            .is_quiet();
        machine.pamtester(&format!("login {USER} open_session"), &[]).is_quiet();
        machine.logged("login.toml: line 1");
    });
}
