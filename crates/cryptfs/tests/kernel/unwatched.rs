//! Changes from outside for which fanotify sends no event.

use std::fs::{self, File, FileTimes};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use test_support::*;

/// Touches the stored file between writes to `file`, which must all be stored.
fn assert_survives_touches(file: &Path, stored: &Path) {
    let (mut writer, stored) = (File::create(file).unwrap(), File::open(stored).unwrap());
    for round in 1..=3 {
        writer.write_all(b"+").unwrap();
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(round);
        stored.set_times(FileTimes::new().set_modified(time)).unwrap();
        writer.sync_data().unwrap();
    }
    drop(writer);
    assert_holds(file, "+++");
}

/// `body` gets the stored files of `box/file` and of another of its size. fanotify watches only what its user may read.
fn with_unwatched_file(body: impl FnOnce(&View, &Path, &Path) + Send) {
    run(|sandbox| {
        User::nobody().run(|| {
            let mut view = sandbox.volume("lower").mount("");
            fs::create_dir(view.join("box")).unwrap();
            let stored = stored_by(&view, || write_synced(view.join("box/file"), "old"));
            let other = stored_by(&view, || write_synced(view.join("other"), "new"));
            chmod(view.join("box"), 0o300);
            view.remount();
            body(&view, &stored, &other);
        });
    });
}

#[test]
fn a_touch_costs_a_writer_nothing() {
    with_unwatched_file(|view, stored, _| assert_survives_touches(&view.join("box/file"), stored));
}

#[test]
fn a_rewrite_of_the_same_size_shows() {
    with_unwatched_file(|view, stored, other| {
        assert_holds(view.join("box/file"), "old");
        fs::write(stored, fs::read(other).unwrap()).unwrap();
        eventually_eq(|| fs::read(view.join("box/file")).ok(), Some(b"new".into()));
    });
}

#[test]
fn a_rewrite_of_the_same_size_is_not_mixed_with_a_writers_version() {
    with_unwatched_file(|view, stored, other| {
        let mut writer = File::options().write(true).open(view.join("box/file")).unwrap();
        writer.write_all(b"O").unwrap();
        // Before Linux 6.13, changes within one tick of the clock leave the same time.
        std::thread::sleep(Duration::from_millis(12));
        fs::write(stored, fs::read(other).unwrap()).unwrap();
        writer.write_all(b"L").and_then(|()| writer.sync_data()).unwrap();
        drop(writer);
        eventually_eq(|| fs::read(view.join("box/file")).ok(), Some(b"new".into()));
        chmod(view.join("box"), 0o700);
        assert_holds(view.join("box").join(&list(view.join("box"))[1]), "OLd");
    });
}

/// Runs `work` in a view of `volume`. Gives its item of `status --json`, and the daemon's log.
fn reports_of(sandbox: &Sandbox, volume: &Volume, work: impl FnOnce(&Path)) -> (Value, String) {
    let (view, mut mount) = (sandbox.folder("view"), sandbox.cryptfs());
    mount.args(["mount", "--foreground"]).arg(volume.lower()).arg(&view);
    let daemon = mount.arg("--passphrase-file").arg(sandbox.passphrase_file()).stderr(Stdio::piped()).spawn();
    let status = || {
        let text = sandbox.cryptfs().args(["status", "--json"]).succeeds();
        serde_json::from_str::<Value>(&text).unwrap()["mounts"][0].clone()
    };
    eventually("it is mounted", || status()["state"] == "mounted");
    work(&view);
    let status = status();
    sandbox.cryptfs().arg("unmount").arg(&view).succeeds();
    (status, String::from_utf8(daemon.unwrap().wait_with_output().unwrap().stderr).unwrap())
}

#[test]
#[ignore = "needs a guest"]
fn the_limit_on_marks_is_reported_and_costs_a_writer_nothing() {
    run(|sandbox| {
        let _limit = Guest::require().sysctl("fs/fanotify/max_user_marks", 2);
        User::nobody().run(|| {
            let volume = sandbox.volume("lower");
            let (status, log) = reports_of(sandbox, &volume, |view| {
                let file = view.join("watched/first/second/file");
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                assert_survives_touches(
                    &file,
                    &volume.lower().join(&added_by(volume.lower(), || write_synced(&file, "old"))[0]),
                );
            });
            let (warning, why) = (status["warnings"][0].as_str().unwrap(), "fs.fanotify.max_user_marks");
            assert!(warning.starts_with("2 of the folders") && warning.contains(why), "{warning}");
            assert_eq!(log.matches(why).count(), 1, "{log}");
        });
    });
}

#[test]
fn a_btrfs_subvolume_is_watched_or_reported() {
    run(|sandbox| {
        let home = sandbox.btrfs("disk", 128).join("home");
        sandbox.command("btrfs").args(["subvolume", "create"]).arg(&home).succeeds();
        chmod(&home, 0o777);
        let (status, log) = User::nobody().run(|| {
            reports_of(sandbox, &sandbox.volume(home.join("lower")), |view| {
                write_synced(view.join("file"), "text");
                assert_holds(view.join("file"), "text");
            })
        });
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let version = release.split(['.', '-']).take(2).map(|number| number.parse::<u32>().unwrap());
        let why = version.lt([6, 8]).then_some("fanotify cannot watch this btrfs subvolume");
        assert_eq!(
            (status["shared"].as_bool(), status["shared_because"].as_str()),
            (Some(why.is_some()), why)
        );
        assert_eq!(log.contains("shared mode") && log.contains("btrfs subvolume"), why.is_some(), "{log}");
    });
}
