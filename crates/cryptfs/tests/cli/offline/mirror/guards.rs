//! What a mirror refuses to delete.

use super::*;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

#[track_caller]
fn refuses(shell: &Shell, line: &str, words: &[&str]) {
    untouched_by(shell, || shell.run(line)).fails(1, words);
}

#[track_caller]
fn assert_says(outcome: Outcome, code: i32, words: &[&str]) {
    assert!(outcome.code == Some(code) && words.iter().all(|it| outcome.stderr.contains(it)), "{outcome:#?}");
}

#[test]
fn the_usual_slips_change_nothing() {
    with_volume(|shell| {
        sh(shell, "mkdir -p clear/d empty other; touch clear/README clear/a clear/d/b; echo >other/README");
        shell.ok("import disk/dir/ clear/ --mirror");
        refuses(shell, "import clear disk/dir --mirror", &["clear"]);
        refuses(shell, "import disk/dir disk --mirror", &["overlaps"]);
        refuses(shell, "import disk/dir disk/dir --mirror", &["overlaps"]);
        refuses(shell, "import disk/dir missing --mirror", &["No such file"]);
        refuses(shell, "import disk/dir clear/a --mirror", &["not a folder"]);
        refuses(shell, "import disk/dir clear --mirror --into a", &["not a folder"]);
        refuses(shell, "import disk/dir empty --mirror", &["is empty", "--force"]);
        refuses(shell, "import disk/dir other --mirror", &["most of the files", "--force"]);
        assert_says(shell.run("import disk/dir other --mirror --dry-run"), 1, &["most of the files"]);
        for flags in
            ["--force", "--dry-run", "--exclude a", "--mirror --retired", "--mirror --allow-metadata-loss"]
        {
            assert_eq!(shell.run(&format!("import disk/dir clear {flags}")).code, Some(2), "{flags}");
        }
        sh(shell, "cd clear/d; touch $(seq 101)");
        shell.ok(MIRROR);
        sh(shell, "rm -r clear/d");
        refuses(shell, MIRROR, &["102"]);
        shell.ok("import disk/dir empty --mirror --into d --force");
        assert_eq!(listed(shell), ["README", "a", "d"]);
    });
}

#[test]
fn a_folder_without_its_disk_is_told_from_one_that_was_emptied() {
    as_root(|root| {
        let point = root.as_user(|shell| shell.path("clear/usb"));
        mount_tmpfs(root, &point, "size=1m");
        root.as_user(|shell| {
            sh(shell, "mkdir clear/bin; touch clear/same clear/usb/photo clear/bin/junk");
            shell.ok(&format!("init disk/dir {NEW}"));
            shell.ok(MIRROR);
            sh(shell, "rm clear/bin/junk");
            shell.ok(MIRROR);
        });
        root.program("umount").arg(&point).succeeds();
        root.as_user(|shell| {
            for script in ["touch clear/new", "rmdir clear/usb; mkdir clear/usb"] {
                sh(shell, script);
                assert_says(shell.run(MIRROR), 1, &["usb: it is empty", "--force"]);
                assert_eq!(listed(shell), ["bin", "new", "same", "usb", "usb/photo"]);
            }
            shell.ok(&format!("{MIRROR} --force"));
            assert_mirrored(shell);
        });
    });
}

#[test]
fn nothing_is_deleted_while_anything_cannot_be_read() {
    with_volume(|shell| {
        sh(shell, "mkdir -p clear/a clear/b; touch clear/same clear/a/inner; echo text >clear/moved");
        shell.ok(MIRROR);
        sh(shell, "mv clear/moved clear/b");
        for script in ["chmod 0 b", "chmod 400 b", "chmod 700 b; chmod 0 b/moved"] {
            sh(shell, &format!("cd clear; touch new; {script}"));
            assert_says(shell.run(MIRROR), 1, &["Permission denied", "nothing is deleted"]);
            let names = listed(shell);
            assert!(["moved", "new"].iter().all(|name| names.contains(&name.to_string())), "{names:?}");
        }
        sh(shell, "chmod 600 clear/b/moved");
        shell.ok(MIRROR);
        assert_mirrored(shell);
    });
}

#[test]
fn only_this_keys_entries_with_their_true_names_are_deleted() {
    with_volume(|shell| {
        let long = long_name();
        sh(
            shell,
            &format!(
                "mkdir -p clear/a clear/b theirs; touch clear/same clear/b/x theirs/file; echo x >clear/a/{long}"
            ),
        );
        shell.ok(&format!("init disk/dir --name second {NEW}"));
        shell.ok("import disk/dir theirs --name second");
        shell.ok(MIRROR);
        let (nameless, folder) =
            (stored(shell, "disk/dir", &format!("a/{long}")), stored(shell, "disk/dir", "b"));
        fs::remove_file(nameless.with_extension("name")).unwrap();
        let strays = [folder.join("letter.txt"), "disk/dir/notes.txt".into(), "disk/dir/.stfolder/id".into()];
        strays.iter().for_each(|path| shell.write(path, "clear text"));
        sh(shell, "rm -r clear/*");
        assert_says(shell.run(&format!("{MIRROR} --force")), 26, &["made-up", "unencrypted"]);
        assert!(nameless.exists() && strays.iter().all(|path| shell.path(path).exists()));
        assert!(!listed(shell).iter().any(|name| name == "same" || name == "b/x"));
        assert_eq!(shell.run("ls disk/dir --name second").stdout, "file\n");
    });
}

#[test]
fn plain_names_keep_the_config_and_what_sync_tools_own() {
    with_gocryptfs_volume("-plaintextnames", |shell| {
        sh(shell, "mkdir clear; touch clear/same clear/old");
        sh(shell, "cd disk/dir; mkdir .stfolder; cp gocryptfs.conf gocryptfs.conf.bak");
        shell.ok(MIRROR);
        sh(shell, "rm clear/old");
        shell.ok(MIRROR);
        assert_eq!(listed(shell), [".stfolder", "gocryptfs.conf.bak", "same"]);
    });
}

#[test]
fn a_renamed_file_that_never_holds_still_keeps_its_old_copy() {
    with_volume(|shell| {
        shell.write("clear/letter", "Dear Ann");
        shell.write("clear/old.db", vec![1; 1 << 20]);
        shell.ok(MIRROR);
        std::fs::rename(shell.path("clear/old.db"), shell.path("clear/new.db")).unwrap();
        let (file, is_over) = (test_support::open_rw(shell.path("clear/new.db")), AtomicBool::new(false));
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::SeqCst) {
                    file.write_all_at(b"changing", 0).unwrap();
                }
            });
            let outcome = shell.run(MIRROR);
            is_over.store(true, Ordering::SeqCst);
            outcome
        });
        // On a busy machine the writer can pause for as long as a copy takes.
        let kept = if outcome.code == Some(0) { "new.db" } else { "old.db" };
        assert!(shell.ok("ls disk/dir").contains(kept), "{outcome:#?}");
    });
}
