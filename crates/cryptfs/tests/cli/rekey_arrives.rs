//! A view stops writing under a key that another machine has retired.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};

use serde_json::json;
use test_support::{KillOnDrop, MOUNT_NEW, Run, Shell, as_both, as_root, eventually, eventually_eq};

/// Mounts `lower` with a note in it, and rekeys its copy `laptop`. This user knows the new key, as after accepting it.
fn mount_and_rekey_a_copy(shell: &Shell, view: &str) {
    shell.ok("init --kdf-cost low lower");
    shell.write("in/note", "text");
    shell.ok("import lower in");
    shell.program("cp -a lower laptop").succeeds();
    shell.ok(&format!("mount lower {view}"));
    assert_eq!(shell.run("rekey laptop").code, Some(0));
}

#[track_caller]
fn await_lock(shell: &Shell, view: &str) {
    eventually_eq(|| shell.status(view)["state"].clone(), "locked".into());
}

#[test]
fn the_view_locks_for_good_and_the_next_mount_replaces_it() {
    as_both(|shell| {
        mount_and_rekey_a_copy(shell, "view");
        fs::copy(shell.path("lower/cryptfs.toml"), shell.path("old.toml")).unwrap();
        let mut open = File::create(shell.path("view/open")).unwrap();
        shell.program("rsync -a --delete --checksum laptop/ lower/").succeeds();
        await_lock(shell, "view");
        assert!(open.write_all(b"late").is_err() && fs::write(shell.path("view/new"), "late").is_err());
        assert!(shell.ok("status view").contains("rekeyed"));
        shell.run("unlock view --header old.toml").fails(1, &["rekeyed", "cryptfs mount"]);

        assert_eq!(shell.run_with("mount lower view", "wrong").code, Some(12));
        await_lock(shell, "view");
        let mounted = shell.run("mount lower view");
        assert_eq!(mounted.code, Some(0), "{mounted:?}");
        assert_eq!(shell.read("view/note"), "text");
    });
}

#[test]
fn the_first_copy_of_the_new_header_is_enough() {
    as_root(|shell| {
        mount_and_rekey_a_copy(shell, "view");
        shell.ok("unmount view");
        let names =
            ["cryptfs.toml", "cryptfs.toml.spare", "cryptfs.sync-conflict-20260101-120000-ABCDEFG.toml"];
        for (number, name) in names.into_iter().enumerate() {
            shell.program(&format!("cp -a lower {number}")).succeeds();
            let mut mount = shell.command(&format!("mount {number} view"));
            mount.env("XDG_STATE_HOME", shell.path("elsewhere")).succeeds();
            shell.write(format!("{number}/{name}"), shell.read("laptop/cryptfs.toml"));
            await_lock(shell, "view");
            shell.ok("unmount view");
        }
    });
}

#[test]
fn a_key_from_before_a_rekey_that_has_half_arrived_only_reads() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low lower");
        shell.program("cp -a lower laptop").succeeds();
        shell.command("rekey laptop").env("XDG_STATE_HOME", shell.path("elsewhere")).succeeds();
        fs::copy(shell.path("laptop/cryptfs.toml"), shell.path("lower/cryptfs.toml.spare")).unwrap();
        shell.write("in/note", "text");
        for line in [
            "mount lower view",
            "import lower in",
            "adopt --yes lower in",
            "check --repair lower",
            "rekey lower",
        ] {
            let refused = shell.unchanged_by(|| shell.run(line));
            assert!(
                refused.code == Some(1) && refused.stderr.contains("has been rekeyed"),
                "{line}: {refused:?}"
            );
        }
        let checked = shell.run("check lower");
        assert!(checked.code == Some(26) && checked.stderr.contains("let the sync finish"), "{checked:?}");
        shell.ok("mount lower view -o ro");
    });
}

#[test]
fn a_migration_locks_the_view_and_neither_formats_files_pass_for_clear_ones() {
    as_root(|shell| {
        shell.sandbox.gocryptfs_volume(shell.path("lower"), "");
        shell.command("mount lower view").succeeds();
        shell.write("view/folder/note", "text");
        shell.program("cp -a lower laptop").succeeds();
        shell.command("encrypt --kdf-cost low laptop").succeeds();
        shell.program("rsync -a --exclude cryptfs.toml* laptop/ lower/").succeeds();
        assert_eq!(shell.status("view")["warnings"], json!([]));
        assert!(shell.ok("adopt --yes lower").contains("no unencrypted files"));

        shell.program("rsync -a laptop/ lower/").succeeds();
        await_lock(shell, "view");
        shell.ok("unmount view");
        fs::remove_file(shell.path("lower/gocryptfs.conf")).unwrap();
        assert!(shell.run("adopt --yes lower").stdout.contains("no unencrypted files"));
    });
}

#[test]
fn another_volumes_header_is_warned_of_and_the_view_stays_open() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.ok("init --kdf-cost low other");
        shell.program("rsync -aI other/ lower/").succeeds();
        eventually("status warns", || shell.ok("status view").contains("another volume's"));
        assert_eq!(shell.status("view")["state"], "mounted");
    });
}

#[test]
fn other_changes_to_the_header_lock_nothing_and_a_clear_file_is_logged() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low lower");
        let mut mount = KillOnDrop(shell.command("mount lower view --foreground").spawn().unwrap());
        let mut log = BufReader::new(mount.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        log.find(|line| line.contains("mounted")).unwrap();
        shell.ok("init --kdf-cost low lower --name second");
        assert_eq!(shell.run("rekey lower --name second").code, Some(0));
        for name in ["lower/cryptfs.toml", "lower/cryptfs.toml.spare"] {
            shell.write(name, shell.read(name));
            fs::remove_file(shell.path(name)).unwrap();
        }
        // The daemon handles this only after all earlier events.
        shell.write("lower/tax.txt", "clear text");
        let line = log.next().unwrap();
        assert!(line.contains("unencrypted files have appeared") && !line.contains("tax"), "{line}");
        shell.write("view/note", "still open");
        shell.ok("unmount view");
    });
}
