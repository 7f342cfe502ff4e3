//! The option `private`.

use std::fs::{self};
use std::os::unix::fs::chown;
use std::path::PathBuf;

use rustix::mount::{UnmountFlags, unmount};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use test_support::{chmod, is_mounted, require_tool};

use crate::machine::{Machine, OTHER, PASSWORD, USER, run};
use crate::outcome::PamOutcome;
use crate::terminal::SuSession;

const NAMESPACE: &str = "readlink /proc/self/ns/mnt";

fn prepare(machine: &Machine) {
    machine.configure("private");
    machine.with_vault("[[volume]]\ndir = '~/Vault'\n");
}

fn own_namespace() -> PathBuf {
    fs::read_link("/proc/self/ns/mnt").unwrap()
}

#[test]
fn the_users_logins_share_clear_text_while_root_sees_ciphertext() {
    run(|machine| {
        prepare(machine);
        let mut first = SuSession::open(machine, &["-", USER]);
        assert_eq!(first.run("echo clear text > Vault/note; ls Vault"), "note");
        let (vault, backup) = (machine.home("Vault"), machine.sandbox.join("backup"));
        assert!(!is_mounted(&vault) && !vault.join("note").exists());

        let mut second = SuSession::open(machine, &[USER]);
        assert_eq!(second.run(NAMESPACE), first.run(NAMESPACE));
        assert_eq!(second.run("pwd -P"), machine.sandbox.root().to_str().unwrap());
        first.close();
        assert_eq!(second.run("cat ~/Vault/note"), "clear text");
        PamOutcome::of(machine.sandbox.command("cp").arg("-a").args([&vault, &backup]), &[]).passes();
        let restored = test_support::Volume::at(&machine.sandbox, backup).mount("");
        assert_eq!(fs::read_to_string(restored.join("note")).unwrap(), "clear text\n");

        // Later mounts of the machine propagate into the namespace.
        fs::write(machine.sandbox.tmpfs("disk", 1).join("file"), "later").unwrap();
        assert_eq!(second.run("cat disk/file"), "later");
        second.close();

        // A session without a password shows what the last logout has left.
        let look = format!(
            "session optional pam_exec.so stdout {} status --json",
            machine.sandbox.binary().display()
        );
        machine.service("look", &format!("session required {} private\n{look}\n", machine.module()));
        machine.pamtester(&format!("look {USER} open_session"), &[]).tells(&[r#""state": "locked""#]);
        assert_eq!(SuSession::open(machine, &["-", USER]).run("cat Vault/note"), "clear text");
    });
}

#[test]
fn su_from_one_users_namespace_leads_to_the_others() {
    run(|machine| {
        prepare(machine);
        let mut direct = SuSession::open(machine, &[OTHER]);
        assert_eq!(direct.run(NAMESPACE), own_namespace().to_str().unwrap(), "a user without a list stays");
        fs::create_dir_all("/etc/cryptfs/login").unwrap();
        fs::write(format!("/etc/cryptfs/login/{OTHER}.toml"), "").unwrap();
        let others = SuSession::open(machine, &[OTHER]).run(NAMESPACE);

        let mut nested = SuSession::open(machine, &[USER]);
        let users = nested.run(NAMESPACE);
        assert_ne!(users, others);
        nested.su(OTHER);
        assert_eq!(nested.run(NAMESPACE), others);
        nested.su(USER);
        assert_eq!(nested.run(NAMESPACE), users);
    });
}

#[test]
fn steps_from_outside_the_namespace_reach_the_view() {
    run(|machine| {
        prepare(machine);
        let mut terminal = SuSession::open(machine, &["-", USER]);
        let lock = format!("{} lock Vault", machine.sandbox.binary().display());
        assert_eq!(terminal.run(&format!("echo clear text > Vault/note; {lock}")), "");
        let new = "a newer password, also for tests";
        let mut passwd = machine.user.run(|| machine.sandbox.command(require_tool("passwd")));
        machine.user.run(|| PamOutcome::of(&mut passwd, &[PASSWORD, new, new])).is_quiet();
        // As a display manager does, to unlock the screen.
        machine.pamtester(&format!("login {USER} authenticate"), &[new]).is_quiet();
        assert_eq!(terminal.run("cat Vault/note"), "clear text");

        let look = "session optional pam_exec.so stdout /bin/readlink /proc/self/ns/mnt";
        machine.service("systemd-user", &format!("session required {} private\n{look}\n", machine.module()));
        machine
            .pamtester(&format!("systemd-user {USER} open_session"), &[])
            .tells(&[&terminal.run(NAMESPACE)]);
    });
}

#[test]
fn the_namespace_is_made_whichever_processor_a_login_runs_on() {
    run(|machine| {
        prepare(machine);
        let allowed = sched_getaffinity(None).unwrap();
        for processor in (0..CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it)).take(2) {
            let mut only = CpuSet::new();
            only.set(processor);
            sched_setaffinity(None, &only).unwrap();
            let mut terminal = SuSession::open(machine, &["-", USER]);
            assert_ne!(PathBuf::from(terminal.run(NAMESPACE)), own_namespace());
            terminal.close();
            unmount(format!("/run/pam_cryptfs/{}", machine.user.uid), UnmountFlags::DETACH).unwrap();
        }
    });
}

#[test]
fn records_that_a_user_could_have_made_are_not_used() {
    run(|machine| {
        prepare(machine);
        let records = "/run/pam_cryptfs";
        fs::create_dir(records).unwrap();
        for (owner, mode) in [(machine.user.uid, 0o700), (0, 0o1777)] {
            chown(records, Some(owner), None).unwrap();
            chmod(records, mode);
            machine.log_in(PASSWORD).tells(&["not a folder that only root can change"]);
            assert!(machine.status("Vault").is_null(), "it must not fall back on a global mount");
        }

        // A login that was cut short leaves the file with no namespace mounted on it.
        chmod(records, 0o700);
        fs::write(format!("{records}/{}", machine.user.uid), "").unwrap();
        assert_eq!(SuSession::open(machine, &["-", USER]).run("ls Vault"), "");
    });
}
