//! One word opens a volume from every state.

use std::fs::{self, File};
use std::io::Write;

use test_support::{Run, as_both, eventually_eq};

use super::*;

#[test]
fn open_mounts_unlocks_clears_a_dead_view_or_does_nothing() {
    as_both(|shell| {
        assert!(shell.ok(&format!("{OPEN_NEW} -o noexec --idle 1h")).contains("`cryptfs open work`"));
        shell.write("view/note", "text");
        let daemon = shell.daemon("view").pid();
        assert!(unattended(shell, "open work").quiet_success().contains("open already"));

        shell.ok("lock work");
        assert_eq!(states(shell), "work:locked");
        shell.run("mount work").fails(1, &["is locked", "cryptfs unlock"]);
        shell.ok("open work");
        assert_eq!((shell.read("view/note"), shell.daemon("view").pid()), ("text".into(), daemon));

        shell.daemon("view").kill();
        assert_eq!(states(shell), "work:dead");
        shell.run("open work").warns(&["whose daemon had ended"]);
        assert_eq!(states(shell), "work:open");

        shell.ok("close work");
        shell.ok("close work -q");
        assert_eq!(states(shell), "work:closed");
        shell.run("lock work").fails(1, &["not open", "cryptfs open work"]);
        shell.ok("open work");
        let status = shell.status("work");
        assert!(
            status["idle_seconds"] == 3600 && status["options"].to_string().contains("noexec"),
            "{status}"
        );
        assert_eq!(shell.read("view/note"), "text");
        shell.ok("close --all");
    });
}

#[test]
fn a_volume_that_is_away_is_not_made_anew_and_opens_when_it_is_back() {
    as_user(|shell| {
        shell.ok(OPEN_NEW);
        shell.write("view/note", "text");
        shell.ok("sync work");
        shell.program("cp -a sync/work copy").succeeds();
        fs::rename(shell.path("sync/work"), shell.path("old")).unwrap();
        fs::rename(shell.path("copy"), shell.path("sync/work")).unwrap();
        eventually_eq(|| states(shell), "work:dead".into());
        shell.ok("open work");
        assert_eq!(shell.read("view/note"), "text");

        shell.ok("close work");
        fs::remove_dir_all(shell.path("sync/work")).unwrap();
        assert_eq!(states(shell), "work:missing");
        for line in ["open work", "ls work"] {
            shell.refuses(line, &["no volume", "plug in"]);
        }
        shell.refuses(OPEN_NEW, &["no volume"]);
    });
}

#[test]
fn a_volume_that_has_moved_keeps_its_entry_and_a_copy_does_not_take_it() {
    as_user(|shell| {
        shell.ok(&format!("{OPEN_NEW} --idle 1h"));
        shell.ok("close work");
        shell.program("cp -a sync backup").succeeds();
        shell.refuses("open backup/work view", &["name work is taken"]);
        fs::rename(shell.path("sync/work"), shell.path("moved")).unwrap();
        shell.ok("open moved");
        assert_eq!(
            (states(shell), &shell.status("view")["idle_seconds"]),
            ("work:open".into(), &3600.into())
        );
        assert_eq!(listed(shell)[0]["lower"].as_str(), shell.path("moved").to_str());
    });
}

#[test]
fn a_volume_that_shows_elsewhere_or_is_moving_does_not_pass_for_closed() {
    as_root(|shell| {
        shell.sandbox.gocryptfs_volume(shell.path("sync/work"), "");
        shell.ok("open sync/work view -o ro");
        shell.ok("close work");
        let mut gocryptfs = shell.program("gocryptfs -q -nosyslog sync/work view");
        gocryptfs
            .stdin(File::open(shell.sandbox.passphrase_file()).unwrap())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        assert!(gocryptfs.status().unwrap().success());
        shell.write("view/note", "text");
        assert_eq!(states(shell), "work:elsewhere");
        for line in ["close work", "open work"] {
            shell.run(line).fails(1, &["gocryptfs has mounted", "fusermount3 -u"]);
        }
        shell.plain_unmount("view");
        crate::offline::undo::kill_at(shell, "syncfs", 2, "encrypt work --kdf-cost low");
        assert_eq!(states(shell), "work:moving");
    });
}

#[test]
fn flags_are_remembered_only_with_a_view_and_only_after_success() {
    as_user(|shell| {
        shell.ok("init --kdf-cost low sync/work");
        shell.run_with("open sync/work view", "wrong").fails(12, &["wrong"]);
        assert!(!list_path(shell).exists());
        shell.ok("open sync/work view -o noexec");
        shell.refuses("open work -o ro", &["without ro", "cryptfs close"]);
        shell.ok("close work");

        let before = list_text(shell);
        assert!(shell.run("open work -o ro").stderr.contains("this time only"));
        assert_eq!(shell.status("view")["options"], serde_json::json!(["ro", "nosuid", "nodev", "noexec"]));
        assert_eq!(list_text(shell), before);
        shell.ok("close work");

        assert!(shell.run("open work other --expire 8h --as job").stderr.contains("its view used to be"));
        shell.ok("close job");
        shell.ok("open job");
        let status = shell.status("other");
        assert!(status["expires"].is_string() && status["options"][3] == "noexec", "{status}");
        assert_eq!(states(shell), "job:open");
    });
}

#[test]
fn a_name_is_given_once_and_each_key_of_a_folder_has_its_own() {
    as_user(|shell| {
        shell.ok(OPEN_NEW);
        shell.refuses("open --init --kdf-cost low usb/work second", &["name work is taken", "--as"]);
        assert!(shell.run("open sync/work view --as a/b").stderr.contains("no slash"));
        shell.ok("open --init --kdf-cost low sync/work second --name ann");
        shell.ok("open --init --kdf-cost low usb/work third --header key.toml --as usb-stick");
        shell.write("second/note", "ann's");
        shell.unchanged_by(|| shell.run("open work usb-stick")).fails(2, &["one volume at a time"]);
        shell.refuses("lock sync/work", &["several views"]);
        shell.ok("close work");
        assert_eq!(states(shell), "work:closed work-ann:open usb-stick:open");
        shell.ok("close --all");
        assert_eq!(shell.ok("cat work-ann note"), "ann's");
        assert_eq!(shell.ok("ls work"), "");
        shell.ok("open usb/work");
        assert_eq!(states(shell), "work:closed work-ann:closed usb-stick:open");
    });
}

#[test]
fn close_all_takes_nested_and_unnamed_views_and_goes_on_past_a_busy_one() {
    as_user(|shell| {
        shell.ok(OPEN_NEW);
        shell.ok("open --init --kdf-cost low view/inner nested");
        shell.ok("mount --init --kdf-cost low plain busy");
        assert_eq!(states(shell), "work:open inner:open -:open");
        let _sleeper = shell.sleeper_in("busy");
        let said = shell.run("close --all");
        assert!(said.code == Some(1) && said.stderr.contains("could not close 1 view"), "{said:#?}");
        assert_eq!(states(shell), "work:closed inner:closed -:open");
        shell.run("close --all --force").warns(&["was in use by sleep"]);
        assert!(!shell.is_mounted("busy"));
    });
}

#[test]
fn force_stores_what_was_written_and_ends_the_daemon() {
    as_both(|shell| {
        for view in ["view", "sync/work"] {
            shell.run(&format!("mount -q --init --kdf-cost low sync/work {view}")).quiet_success();
            let (daemon, mut file) =
                (shell.daemon(view), File::create(shell.path(view).join("note")).unwrap());
            file.write_all(view.as_bytes()).unwrap();
            shell.run(&format!("unmount {view}")).fails(1, &["in use", "--force"]);
            shell.run(&format!("unmount --force {view}")).warns(&["was in use"]);
            daemon.wait_for_exit();
            assert!(!shell.is_mounted(view) && file.write_all(b"late").is_err());
            assert_eq!(shell.ok("cat sync/work note"), view);
        }
    });
}

#[test]
fn force_takes_away_the_view_of_a_daemon_that_does_not_answer() {
    as_user(|shell| {
        shell.ok(OPEN_NEW);
        shell.write("view/note", "text");
        let daemon = shell.daemon("view");
        std::mem::forget(daemon.pause());
        shell.run("close work --force").fails(1, &["had to kill", "may be lost"]);
        daemon.wait_for_exit();
        assert_eq!(states(shell), "work:closed");
        shell.command("open work").succeeds();
        assert_eq!(shell.read("view/note"), "text");
    });
}

#[test]
fn forget_drops_the_name_and_the_trust_records_and_keeps_the_files() {
    as_user(|shell| {
        shell.ok(OPEN_NEW);
        shell.ok("close work");
        // Another user's volume takes its place.
        fs::remove_dir_all(shell.path("sync/work")).unwrap();
        shell
            .command("init --kdf-cost low sync/work")
            .env("XDG_STATE_HOME", shell.path("elsewhere"))
            .succeeds();
        shell.run("open work").fails(1, &["--accept-key"]);

        shell.unchanged_by(|| shell.ok("forget work"));
        assert_eq!(states(shell), "");
        shell.refuses("open work", &["no folder or known volume named work"]);
        shell.ok("open sync/work view");
    });
}
