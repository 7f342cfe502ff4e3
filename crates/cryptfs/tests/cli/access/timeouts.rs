//! `--idle`, `--expire` and `--on-timeout`.

use std::fs::{self, File};
use std::thread::sleep;
use std::time::Duration;

use test_support::{MOUNT_NEW, Shell, User, as_root, eventually};

use super::terminal::{DENIED, Terminal};
use super::{NOTE, assert_no_key, owner_with_view, read_start};

fn await_lock(shell: &Shell) {
    eventually("the view locks", || shell.status("view")["state"] == "locked");
}

#[test]
fn an_open_file_is_use_and_status_is_not() {
    as_root(|shell| {
        shell.ok(&format!("{MOUNT_NEW} --idle 2s"));
        let file = File::create(shell.path("view/note")).unwrap();
        sleep(Duration::from_secs(3));
        let status = shell.status("view");
        assert_eq!((&status["state"], &status["idle_seconds"]), (&"mounted".into(), &2.into()));
        drop(file);
        for _ in 0..2 {
            await_lock(shell);
            assert_no_key(fs::read(shell.path("view/note")));
            shell.ok("unlock view");
            shell.read("view/note");
        }
    });
}

#[test]
fn listing_a_cached_folder_is_use() {
    as_root(|shell| {
        shell.ok(&format!("{MOUNT_NEW} --idle 2s"));
        for _ in 0..15 {
            assert_eq!(fs::read_dir(shell.path("view")).unwrap().count(), 0);
            sleep(Duration::from_millis(200));
        }
        await_lock(shell);
    });
}

#[test]
fn expiry_stores_what_was_written_and_locks_in_spite_of_it() {
    as_root(|root| {
        let mut owner = Terminal::of(root, &User::current());
        owner.ok(&format!("cryptfs {MOUNT_NEW} --expire 2s < $PASS; exec 3> view/note; printf '{NOTE}' >&3"));
        let file = File::open(root.path("view/note")).unwrap();
        assert!(root.status("view")["expires"].is_string());
        await_lock(root);
        assert_no_key(read_start(&file));
        root.ok("unlock view");
        assert_eq!(read_start(&file).unwrap(), NOTE);
        await_lock(root);
    });
}

/// No test can suspend the machine.
#[test]
fn the_alarm_is_set_by_the_clock_that_counts_sleep() {
    as_root(|shell| {
        shell.ok(&format!("{MOUNT_NEW} --expire 1h"));
        let infos = fs::read_dir(shell.daemon("view").proc("fdinfo")).unwrap().flatten();
        let clocks = infos.filter_map(|info| {
            let text = fs::read_to_string(info.path()).ok()?;
            text.lines().find_map(|line| line.strip_prefix("clockid:")?.trim().parse::<i32>().ok())
        });
        assert_eq!(Vec::from_iter(clocks), [libc::CLOCK_BOOTTIME]);
    });
}

#[test]
fn the_command_is_asked_again_after_a_wrong_passphrase_and_unlocks_for_the_same_session() {
    as_root(|root| {
        let ask = r#"echo "$CRYPTFS_VIEW" >> "$CRYPTFS_DIR.asked"; if mkdir "$CRYPTFS_DIR.tried"; then echo wrong; else cat "$PASS"; fi"#;
        let mut owner = owner_with_view(root, &format!("--scope session --idle 3s --on-timeout '{ask}'"));
        eventually("it is asked twice", || owner.run("wc -l < lower.asked").1 == "2\n");
        eventually("the view is unlocked", || owner.can("exec 3< view/note"));
        assert_eq!(owner.ok("uniq lower.asked").trim(), root.path("view").to_str().unwrap());
        Terminal::of(root, &User::nobody()).fails("cat view/note", DENIED);

        owner.ok("cryptfs lock view; sleep 0.3");
        assert_eq!(owner.ok("wc -l < lower.asked"), "2\n", "a lock by hand asks nothing");
    });
}

#[test]
fn a_command_that_prints_nothing_leaves_the_view_locked() {
    as_root(|root| {
        let mut owner = Terminal::of(root, &User::nobody());
        owner.ok(&format!(
            "cryptfs {MOUNT_NEW} --expire 1s --on-timeout 'echo >> \"$CRYPTFS_DIR.asked\"' < $PASS"
        ));
        eventually("it is asked", || owner.can("test -e lower.asked"));
        assert_eq!(owner.ok("sleep 0.3; wc -l < lower.asked"), "1\n");
        assert_eq!(owner.status()["state"], "locked");
    });
}
