//! What is refused before anything changes.

use std::fs;
use std::os::unix::fs::symlink;

use test_support::{Outcome, Run, Shell, as_root};

use super::copying::imported;
use super::sample::*;

#[track_caller]
fn refuses(shell: &Shell, line: &str, words: &[&str]) {
    shell.unchanged_by(|| shell.run(line)).fails(1, words);
}

#[test]
fn a_mounted_volume_can_be_read_but_not_changed() {
    as_root(|shell| {
        imported(shell, small);
        shell.ok("mount lower view");
        for line in ["decrypt lower", "rekey lower", "import lower clear"] {
            refuses(shell, line, &["is mounted on"]);
        }
        refuses(shell, &format!("encrypt view {NEW}"), &["is a view"]);
        assert_eq!(shell.ok("cat lower twin"), SECRET);
        shell.ok("unmount view");
        shell.ok("mount lower lower");
        for line in ["decrypt lower", "ls lower", &format!("encrypt lower {NEW}")] {
            refuses(shell, line, &["covered"]);
        }
    });
}

#[test]
fn clear_text_goes_into_a_synced_folder_only_by_force() {
    as_root(|shell| {
        small(shell, "synced/dir");
        fs::create_dir(shell.path("synced/.stfolder")).unwrap();
        shell.run(&format!("encrypt synced/dir {NEW}")).warns(&["Syncthing"]);
        for line in ["export synced/dir synced/out", "decrypt synced/dir"] {
            shell.refuses(line, &["Syncthing", "--force"]);
            shell.ok(&format!("{line} --force"));
        }
        assert_eq!([shell.read("synced/out/twin"), shell.read("synced/dir/twin")], [SECRET; 2]);
    });
}

#[test]
fn folders_that_overlap_are_refused() {
    as_root(|shell| {
        imported(shell, small);
        shell.refuses("export lower lower/out", &["inside"]);
        shell.refuses("export lower .", &["overlaps"]);
        shell.refuses("import lower .", &["overlaps"]);
        shell.refuses("import lower missing", &["missing", "No such file"]);
        shell.refuses("export lower clear/twin", &["Not a directory"]);
    });
}

#[test]
fn encrypt_refuses_what_it_could_not_finish_or_would_lock_away() {
    as_root(|shell| {
        small(shell, "dir");
        let encrypt = &format!("encrypt dir {NEW}");
        shell.refuses(&format!("encrypt missing {NEW}"), &["missing"]);

        symlink("x".repeat(3040), shell.path("dir/folder/far")).unwrap();
        refuses(shell, encrypt, &["folder/far", "too long"]);
        fs::remove_file(shell.path("dir/folder/far")).unwrap();

        shell.sandbox.tmpfs(shell.path("dir/mounted"), 1);
        shell.refuses(encrypt, &["dir/mounted"]);
        shell.program("umount dir/mounted").succeeds();

        let sleeper = shell.sleeper_in("dir/folder");
        shell.refuses(encrypt, &[&sleeper.label("sleep")]);
        drop(sleeper);

        shell.write("dir/folder/passphrase", test_support::PASSPHRASE);
        shell.refuses(
            &format!("{encrypt} --passphrase-file dir/folder/passphrase"),
            &["passphrase", "inside"],
        );
        shell.refuses(&format!("{encrypt} --header dir/folder/header"), &["header", "inside"]);
        shell.refuses(&format!("{encrypt} --header absent/"), &["absent/", "names a folder"]);
        let saved = fs::File::create(shell.path("dir/recovery.txt")).unwrap();
        Outcome::of(shell.command(encrypt).stdout(saved)).fails(1, &["output"]);

        shell.write("dir/cryptfs.other.toml", "somebody's file");
        refuses(shell, encrypt, &["cryptfs.other.toml"]);
    });
}

#[test]
fn encrypt_does_not_take_a_volume_for_clear_files() {
    as_root(|shell| {
        imported(shell, small);
        shell.write("lower/stray", "written past the view");
        refuses(shell, &format!("encrypt lower {NEW}"), &["volume already", "stray", "cryptfs adopt"]);
        shell.program("rm lower/cryptfs.toml lower/cryptfs.toml.spare").succeeds();
        refuses(shell, &format!("encrypt lower {NEW}"), &["--recovery-key"]);
    });
}

#[test]
fn too_few_inodes_and_a_file_that_would_grow_too_large_are_refused() {
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("few"), 64);
        (0..20).for_each(|number| shell.write(format!("few/dir/{number}/file"), "text"));
        shell.program("mount -o remount,nr_inodes=55 few").succeeds();
        refuses(shell, &format!("encrypt few/dir {NEW}"), &["inodes"]);

        let disk = shell.sandbox.ext4("disk", 32);
        fs::create_dir(disk.join("dir")).unwrap();
        fs::File::create(disk.join("dir/huge")).unwrap().set_len(16_300 << 30).unwrap();
        refuses(shell, &format!("encrypt ../disk/dir {NEW}"), &["huge", "too large"]);
    });
}

#[test]
fn another_users_file_needs_root_or_leave_to_lose_its_owner() {
    as_root(|root| {
        let path = root.as_user(|shell| {
            small(shell, "dir");
            shell.path("dir/roots")
        });
        fs::write(path, "root's").unwrap();
        root.as_user(|shell| {
            refuses(shell, &format!("encrypt dir {NEW}"), &["dir/roots", "--allow-metadata-loss"]);
            shell.ok(&format!("encrypt dir {NEW} --allow-metadata-loss"));
            assert_eq!(shell.ok("cat dir roots"), "root's");
        });
    });
}

#[test]
fn decrypt_refuses_a_file_that_would_land_on_the_header() {
    as_root(|shell| {
        shell.write("clear/cryptfs.toml", "a user's file");
        imported(shell, small);
        refuses(shell, "decrypt lower", &["cryptfs.toml", "rename it"]);
    });
}

#[test]
fn a_late_file_that_would_lose_its_owner_can_be_taken_in_with_leave() {
    as_root(|root| {
        let late = root.as_user(|shell| {
            shell.ok(&format!("init lower {NEW}"));
            shell.program("cp -a lower laptop").succeeds();
            shell.write("late", "late");
            shell.ok("import laptop late");
            let late = stored(shell, "laptop", "late");
            shell.ok("rekey lower");
            let arrived = shell.path("lower").join(late.file_name().unwrap());
            fs::rename(late, &arrived).unwrap();
            arrived
        });
        std::os::unix::fs::chown(late, Some(0), None).unwrap();
        root.as_user(|shell| {
            refuses(shell, "import lower --retired", &["--allow-metadata-loss"]);
            shell.ok("import lower --retired --allow-metadata-loss");
            assert_eq!(shell.ok("cat lower late"), "late");
        });
    });
}

#[test]
fn clear_files_are_not_exported_among_another_volumes_encrypted_ones() {
    as_root(|shell| {
        shell.write("dir/note", "kept");
        shell.ok(&format!("encrypt dir {NEW}"));
        shell.program("cp -a dir backup").succeeds();
        shell.ok(&format!("init empty {NEW}"));
        // A header that is only kept here makes no volume of the folder.
        shell.program("cp dir/cryptfs.toml .").succeeds();
        shell.ok("export backup beside");
        for to in ["dir", "dir/restored", "empty"] {
            refuses(shell, &format!("export backup {to}"), &["holds a volume"]);
        }
        shell.ok("mount dir");
        shell.ok("export backup dir/restored");
        shell.ok("unmount dir");
        assert_eq!(shell.ok("cat dir restored/note"), "kept");
        shell.ok("export backup dir/forced --force");
    });
}

#[test]
fn a_header_that_root_makes_in_a_users_folder_is_that_users() {
    as_root(|root| {
        let dir = root.as_user(|shell| {
            shell.write("dir/note", "kept");
            shell.path("dir").display().to_string()
        });
        let key = root.ok(&format!("-q encrypt {dir} {NEW}"));
        assert_eq!(root.as_user(|shell| shell.ok("cat dir note")), "kept");
        root.program(&format!("rm {dir}/cryptfs.toml {dir}/cryptfs.toml.spare")).succeeds();
        let typed = format!("{key}{}\n", test_support::PASSPHRASE);
        root.run_with(&format!("key recover {dir} {NEW}"), typed).quiet_success();
        assert_eq!(root.as_user(|shell| shell.ok("cat dir note")), "kept");
    });
}
