//! `key recover`.

use std::fs;

use test_support::{Outcome, PASSPHRASE, Shell, as_both, as_root};

use super::{COPIES, SECOND, add_second, labels, list, lose_header, opens, put_header, try_mount, volume};

fn recover(shell: &Shell, flags: &str, key: &str) -> Outcome {
    shell.run_with(&format!("key recover lower --kdf-cost low {flags}"), format!("{key}\n{SECOND}\n"))
}

#[test]
fn a_lost_header_is_rebuilt_as_the_same_volume() {
    as_both(|shell| {
        let (key, before) = (volume(shell), list(shell, ""));
        lose_header(shell);
        shell.refuses("mount lower view", &["missing", "cryptfs key recover"]);
        assert!(recover(shell, "", &key).quiet_success().contains("Rebuilt"));
        opens(shell, "", SECOND);
        opens(shell, "--recovery-key", &key);
        try_mount(shell, "", PASSPHRASE).fails(12, &[]);
        assert_eq!((list(shell, ""), shell.read(COPIES[0])), (before, shell.read(COPIES[1])));
    });
}

#[test]
fn a_header_that_was_rebuilt_on_another_machine_is_trusted_by_its_key() {
    as_root(|shell| {
        let key = volume(shell);
        lose_header(shell);
        shell.write("saved", key);
        let mut elsewhere = shell.command("key recover lower --kdf-cost low --passphrase-file saved");
        Outcome::of(elsewhere.env("XDG_STATE_HOME", shell.path("elsewhere"))).quiet_success();
        opens(shell, "", PASSPHRASE);
    });
}

#[test]
fn damaged_copies_are_kept() {
    as_root(|shell| {
        let key = volume(shell);
        let half = shell.read(COPIES[0])[..400].to_owned();
        put_header(shell, &half);
        assert!(recover(shell, "--label again", &key).quiet_success().contains("is kept"));
        assert_eq!(labels(shell), ["again"]);
        opens(shell, "", SECOND);
        let files =
            fs::read_dir(shell.path("lower")).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
        assert_eq!(files.filter(|bytes| bytes == half.as_bytes()).count(), 2);
    });
}

#[test]
fn a_sound_header_keeps_its_slots() {
    as_root(|shell| {
        let key = volume(shell);
        add_second(shell);
        fs::remove_file(shell.path(COPIES[0])).unwrap();
        assert!(recover(shell, "", &key).quiet_success().contains("is not lost"));
        assert_eq!(labels(shell), ["passphrase", "second", "passphrase-2"]);
        opens(shell, "", PASSPHRASE);
    });
}

#[test]
fn a_mistyped_key_or_another_volumes_overwrites_nothing() {
    as_root(|shell| {
        let (key, other) = (volume(shell), shell.run("init other --kdf-cost low"));
        let mistyped = format!("{}{}", &key[..69], if key.ends_with('Q') { 'P' } else { 'Q' });
        let states: [fn(&Shell); 3] = [|_| {}, |shell| put_header(shell, "damaged"), lose_header];
        for make in states {
            make(shell);
            for (key, words) in [(&*mistyped, "mistyped"), (other.recovery_key(), "not the recovery key")] {
                shell.unchanged_by(|| recover(shell, "", key)).fails(12, &[words]);
            }
        }
        // Nothing in an empty folder could show whose key it is.
        fs::create_dir(shell.path("empty")).unwrap();
        shell.refuses("key recover empty", &["no volume"]);
    });
}

#[test]
fn another_keys_header_is_never_replaced() {
    as_root(|shell| {
        let key = volume(shell);
        shell.ok("init other --kdf-cost low");
        put_header(shell, &shell.read("other/cryptfs.toml"));
        shell.unchanged_by(|| recover(shell, "", &key)).fails(1, &["another master key", "move both"]);
    });
}

#[test]
fn a_further_key_and_an_outside_header_are_rebuilt_in_their_places() {
    as_root(|shell| {
        for (flags, header) in [("--header outside", "outside"), ("--name work", "lower/cryptfs.work.toml")] {
            let created = shell.run(&format!("mount --init --kdf-cost low lower view {flags}"));
            shell.write("view/note", "kept");
            shell.ok("unmount view");
            ["", ".spare"]
                .iter()
                .for_each(|end| fs::remove_file(shell.path(format!("{header}{end}"))).unwrap());
            recover(shell, flags, created.recovery_key()).quiet_success();
            opens(shell, flags, SECOND);
            assert!(!shell.path(COPIES[0]).exists());
            fs::remove_dir_all(shell.path("lower")).unwrap();
        }
    });
}
