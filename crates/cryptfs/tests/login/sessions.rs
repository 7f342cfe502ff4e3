//! Which logins unlock a volume, and which logout locks it.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use test_support::{Daemon, eventually_eq};

use crate::machine::{OTHER, PASSWORD, USER, VAULT, run};
use crate::terminal::SuSession;

#[test]
fn the_first_login_unlocks_and_the_last_logout_locks() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("Clear");
        let daemon = machine.status("Clear")["pid"].clone();
        machine.log_in(PASSWORD).is_quiet();
        machine.log_out();
        machine.assert_open("Clear");
        machine.log_out();
        machine.assert_locked("Clear");

        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("Clear");
        assert_eq!(machine.status("Clear")["pid"], daemon);
        machine.log_out();
        machine.assert_locked("Clear");
    });
}

#[test]
fn a_container_opens_at_login_only_if_root_allows_that() {
    run(|machine| {
        let container = ["--container", "32M"];
        machine.user.run(|| machine.sandbox.volume_with(machine.home("Vault"), &container));
        machine.list(VAULT);
        machine.log_in(PASSWORD).tells(&["is a container", "needs root"]);
        machine.log_out();

        machine.configure("containers");
        for _ in 0..2 {
            machine.log_in(PASSWORD).is_quiet();
            machine.assert_open("Clear");
            assert_eq!(machine.status("Clear")["container"], true);
            machine.log_out();
            machine.assert_locked("Clear");
        }
    });
}

#[test]
fn real_logins_end_in_any_order_and_also_without_a_logout() {
    run(|machine| {
        machine.with_vault(VAULT);
        let [first, mut second, third] = [(); 3].map(|()| SuSession::open(machine, &["-", USER]));
        machine.assert_open("Clear");
        third.close();
        first.close();
        assert_eq!(second.run("cat Clear/note"), "clear text");
        second.kill();
        eventually_eq(|| machine.status("Clear")["state"].clone(), "locked".into());
    });
}

#[test]
fn the_last_logout_lets_programs_save_and_then_locks() {
    run(|machine| {
        machine.with_vault(VAULT);
        let mut terminal = SuSession::open(machine, &["-", USER]);
        // Each pause is shorter than the quiet time, and together they are longer.
        let saves =
            "for word in clear ' ' te xt; do sleep 1; printf \"$word\" >> Clear/note; done; sleep 600";
        terminal.run(&format!("{{ {{ {saves}; }} </dev/null >/dev/null 2>&1 & }}"));
        terminal.close();
        eventually_eq(|| machine.status("Clear")["state"].clone(), "locked".into());
        machine.log_in(PASSWORD).is_quiet();
        assert_eq!(machine.user.run(|| fs::read(machine.home("Clear/note")).unwrap()), b"clear text");
    });
}

#[test]
fn only_a_password_keeps_a_view_open_past_the_last_logout() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        let open = machine.user.run(|| fs::File::create(machine.home("Clear/open")).unwrap());
        machine.log_out();
        machine.log_in(PASSWORD).is_quiet();
        drop(open);
        machine.assert_open("Clear");

        let open = machine.user.run(|| fs::File::create(machine.home("Clear/open")).unwrap());
        machine.log_out();
        machine.pamtester(&format!("login {USER} open_session"), &[]).is_quiet();
        drop(open);
        eventually_eq(|| machine.status("Clear")["state"].clone(), "locked".into());
        // That login has been counted.
        machine.cryptfs("unlock", &machine.home("Clear"), &[PASSWORD]).passes();
        machine.log_out();
        machine.assert_locked("Clear");
    });
}

#[test]
fn a_login_keeps_a_view_that_only_a_run_had_kept_open() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        let mut running = machine.user.run(|| {
            let mut run = machine.sandbox.cryptfs();
            run.arg("run")
                .arg(machine.home("Vault"))
                .arg("--passphrase-file")
                .arg(machine.sandbox.passphrase_file());
            run.args(["--", "sh", "-c", "echo; cat"])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        });
        running.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        machine.log_out();
        machine.log_in(PASSWORD).is_quiet();
        assert!(running.wait().unwrap().success());
        machine.assert_open("Clear");
    });
}

#[test]
fn a_login_without_a_password_unlocks_nothing_but_counts() {
    run(|machine| {
        machine.with_vault(VAULT);
        let with_a_key = || machine.pamtester(&format!("login {USER} open_session"), &[]).is_quiet();
        with_a_key();
        machine.assert_locked("Clear");
        machine.log_out();

        machine.log_in(PASSWORD).is_quiet();
        with_a_key();
        machine.log_out();
        machine.assert_open("Clear");
        machine.log_out();
        machine.assert_locked("Clear");
        with_a_key();
        machine.assert_locked("Clear");
    });
}

#[test]
fn a_view_that_is_unlocked_by_hand_locks_at_the_last_logout() {
    run(|machine| {
        machine.with_vault(VAULT);
        let unlock = || machine.cryptfs("unlock", &machine.home("Clear"), &[PASSWORD]).passes();
        machine.log_in(PASSWORD).is_quiet();
        machine.log_out();
        machine.pamtester(&format!("login {USER} open_session"), &[]).is_quiet();
        unlock();
        machine.log_out();
        machine.assert_locked("Clear");

        unlock();
        machine.pamtester(&format!("login {USER} open_session close_session"), &[]).is_quiet();
        machine.assert_open("Clear");
        machine.log_in(PASSWORD).is_quiet();
        machine.log_out();
        machine.assert_locked("Clear");
    });
}

#[test]
fn a_daemon_that_is_told_to_end_leaves_no_bare_folder_to_its_logins() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("Clear");
        let daemon = Daemon::new(machine.status("Clear")["pid"].as_i64().unwrap() as i32);
        daemon.signal(rustix::process::Signal::TERM);
        daemon.wait_for_exit();
        assert!(machine.user.run(|| fs::write(machine.home("Clear/late"), "clear text")).is_err());
        machine.log_in(PASSWORD).passes();
        assert_eq!(machine.user.run(|| fs::read(machine.home("Clear/note")).unwrap()), b"clear text");
    });
}

#[test]
fn a_login_warns_if_the_volume_is_mounted_at_another_path() {
    run(|machine| {
        machine.with_vault(VAULT);
        let cover = format!("mount {}", machine.home("Vault").display());
        machine.cryptfs(&cover, &machine.home("Vault"), &[PASSWORD]).passes();
        machine.log_in(PASSWORD).tells(&["nothing can be saved in", "Clear"]);
        assert!(machine.user.run(|| fs::write(machine.home("Clear/note"), "clear text")).is_err());
    });
}

#[test]
fn the_users_service_manager_is_no_login() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        machine.pamtester(&format!("systemd-user {USER} close_session"), &[]).is_quiet();
        machine.assert_open("Clear");
        machine.pamtester(&format!("systemd-user {USER} open_session"), &[]).is_quiet();
        machine.log_out();
        machine.assert_locked("Clear");
    });
}

#[test]
fn a_logout_spares_other_users_and_views_that_were_mounted_by_hand() {
    run(|machine| {
        machine.with_vault(VAULT);
        let by_hand = machine.user.run(|| machine.sandbox.volume("other").mount_at(machine.home("Hand"), ""));
        machine.log_in(PASSWORD).is_quiet();
        machine
            .pamtester(&format!("login {OTHER} authenticate open_session close_session"), &[PASSWORD])
            .is_quiet();
        machine.assert_open("Clear");
        // What the login has unlocked is locked, whatever has become of the list.
        machine.list("");
        machine.log_out();
        machine.assert_locked("Clear");
        machine.assert_open("Hand");
        machine.user.run(|| drop(by_hand));
    });
}

#[test]
fn a_screen_locker_unlocks_what_was_locked_under_a_login() {
    run(|machine| {
        machine.with_vault(VAULT);
        // Without `requisite`, a wrong password reaches the module too.
        machine.service(
            "locker",
            &format!("auth required pam_unix.so nodelay\nauth required {}\n", machine.module()),
        );
        let locker = |password| {
            machine.user.run(|| machine.pamtester(&format!("locker {USER} authenticate"), &[password]))
        };
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("Clear");
        machine.cryptfs("lock", &machine.home("Clear"), &[]).passes();

        let refused = locker("a wrong password");
        assert!(!refused.success && !refused.text.contains("cryptfs:"), "{refused:?}");
        machine.assert_locked("Clear");
        locker(PASSWORD).is_quiet();
        machine.assert_open("Clear");

        // With nobody logged in, no logout would lock it again.
        machine.log_out();
        locker(PASSWORD).is_quiet();
        machine.assert_locked("Clear");
    });
}

#[test]
fn a_login_replaces_a_daemon_that_has_died() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        Daemon::new(machine.status("Clear")["pid"].as_i64().unwrap() as i32).kill();
        machine.log_out();
        machine.log_in(PASSWORD).passes();
        machine.assert_open("Clear");
    });
}

#[test]
fn logins_at_the_same_moment_all_count() {
    run(|machine| {
        machine.with_vault(VAULT);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| machine.log_in(PASSWORD).is_quiet());
            }
        });
        for _ in 0..4 {
            machine.assert_open("Clear");
            machine.log_out();
        }
        machine.assert_locked("Clear");
    });
}

#[test]
fn a_logout_reaches_a_daemon_that_is_out_of_descriptors() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    run(|machine| {
        machine.with_vault(VAULT);
        setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum: Some(256) }).unwrap();
        machine.log_in(PASSWORD).is_quiet();
        let create = |number| fs::File::create(machine.home(&format!("Clear/{number}"))).ok();
        let files = machine.user.run(|| Vec::from_iter((0..256).map_while(create)));
        assert!((128..240).contains(&files.len()), "{}", files.len());
        machine.log_out();
        // Open files would draw the grace period out to its limit.
        drop(files);
        eventually_eq(|| machine.status("Clear")["state"].clone(), "locked".into());
    });
}
