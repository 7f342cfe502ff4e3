//! Volumes of gocryptfs, which the real program has made.

use std::fs;

use test_support::{GocryptfsVolume, Run, Shell, as_root, flip};

use super::moves::traced;
use super::sample::*;

/// The volume `dir`, with a copy of the folder `clear` in it.
pub fn written_by_gocryptfs(shell: &Shell, dir: &str, options: &str) -> GocryptfsVolume {
    let volume = shell.sandbox.gocryptfs_volume(shell.path(dir), options);
    let view = volume.mount_with_gocryptfs();
    shell.program("cp -aT clear").arg(&*view).succeeds();
    volume
}

#[test]
fn encrypt_migrates_every_kind_and_writes_no_clear_text() {
    as_root(|shell| {
        rich(shell, "clear");
        for (number, options) in
            ["", "-plaintextnames", "-xchacha -deterministic-names"].into_iter().enumerate()
        {
            let dir = format!("dir{number}");
            let volume = written_by_gocryptfs(shell, &dir, options);
            let view = volume.mount_with_gocryptfs();
            let expected = snapshot(&view);
            shell.refuses(&format!("encrypt {dir} {NEW}"), &["gocryptfs has the volume"]);
            drop(view);

            let options = "-o trace -s 64 -e trace=write,pwrite64,writev,pwritev";
            assert!(traced(shell, options, &format!("encrypt {dir} {NEW}")).succeeds().contains("CRYPTFS1"));
            assert!(shell.read("trace").contains("pwrite64") && !shell.read("trace").contains(SECRET));
            assert_sealed(&shell.path(&dir));
            let names = everything_in(&shell.path(&dir));
            assert!(!names.iter().any(|path| path.to_str().unwrap().contains("gocryptfs")));
            assert_same(&through_mount(shell, &dir), &expected);
        }
    });
}

#[test]
fn a_migration_can_change_the_passphrase_and_keeps_an_outside_header_outside() {
    as_root(|shell| {
        small(shell, "clear");
        written_by_gocryptfs(shell, "dir", "");
        fs::rename(shell.path("dir/gocryptfs.conf"), shell.path("conf")).unwrap();
        shell.write("new", "another passphrase for tests");
        let said = shell.ok(&format!("encrypt dir {NEW} --header conf --new-passphrase-file new"));
        assert!(said.contains("conf.toml") && !shell.path("dir/cryptfs.toml").exists(), "{said}");
        assert_eq!(shell.ok("cat dir twin --header conf.toml --passphrase-file new"), SECRET);
    });
}

#[test]
fn the_other_commands_take_such_a_volume_too() {
    as_root(|shell| {
        rich(shell, "clear");
        let expected = without_root(snapshot(shell.path("clear")));
        let volume = shell.sandbox.gocryptfs_volume(shell.path("dir"), "");
        shell.ok("import dir clear");
        volume.assert_fsck_is_clean();
        assert_same(&without_root(snapshot(volume.mount_with_gocryptfs())), &expected);
        assert_eq!(shell.ok("cat dir twin"), SECRET);
        shell.refuses("rekey dir", &["gocryptfs", "cryptfs encrypt"]);
        shell.ok("export dir out");
        shell.ok("decrypt dir");
        for found in ["out", "dir"] {
            assert_same(&without_root(snapshot(shell.path(found))), &expected);
        }
    });
}

#[test]
fn what_does_not_decrypt_is_set_aside_as_a_volume_of_gocryptfs() {
    as_root(|shell| {
        small(shell, "clear");
        written_by_gocryptfs(shell, "dir", "");
        let damaged = stored(shell, "dir", &long_name());
        flip(&damaged, 5000);
        assert_eq!(shell.run(&format!("encrypt dir {NEW}")).code, Some(26));
        assert_eq!(shell.ok("cat dir twin"), SECRET);
        assert_eq!(shell.ok("ls dir/cryptfs.damaged/old-key-1"), long_name() + "\n");
    });
}
