//! `--recovery-key` with gocryptfs's master key.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use test_support::as_root;

use super::{
    CONFIG, KINDS, assert_read_only, assert_writable, make, master_key, samples, set_attribute,
    with_gocryptfs,
};
use crate::check::fixture::{Report, put, tree};
use crate::prompts::PtyCommand;

const RECOVER: &str = "mount lower view --recovery-key";

fn mistyped(key: &str) -> String {
    format!("{}{}", if key.starts_with('0') { '1' } else { '0' }, &key[1..])
}

#[test]
fn it_is_taken_alone_from_saved_output_and_as_pasted() {
    as_root(|shell| {
        let (_, volume) = make(shell, "lower", "", samples);
        let key = master_key(&volume);
        for text in [&key, &key.replace('-', "").to_uppercase(), volume.init_output()] {
            assert_writable(shell, shell.run_with(RECOVER, text));
            shell.ok("unmount view");
        }
        let pasted = PtyCommand::start(shell, RECOVER).answer("Master key for", &key[..36]);
        assert_writable(shell, pasted.answer("second line", &key[36..]).finish());
        assert_eq!(shell.read("view/note"), "text");
        shell.ok("unmount view");

        shell.unchanged_by(|| shell.run_with(RECOVER, &key[1..])).fails(12, &["63 hexadecimal digits"]);
        for line in
            [format!("mount lower {key}"), format!("mount lower --recovery-key {}", key.replace('-', ""))]
        {
            let refused = shell.unchanged_by(|| shell.run(&line));
            refused.fails(2, &["as an argument"]);
            assert!(!refused.stderr.contains(&key[..8]));
        }
    });
}

#[test]
fn any_one_sealed_thing_proves_it_and_a_wrong_digit_writes_nothing() {
    as_root(|shell| {
        let fills: [fn(&Path); 4] = [
            |view| put(view, "a/b/c/note", "t"),
            |view| symlink("t", view.join("link")).unwrap(),
            |view| set_attribute(view, "user.colour", b"green"),
            |view| {
                let sparse = File::create(view.join("sparse")).unwrap();
                sparse.write_all_at(b"text", 1 << 20).unwrap();
                sparse.set_len(2 << 20).unwrap();
            },
        ];
        for fill in fills {
            let key = master_key(&make(shell, "lower", "-xchacha", fill).1);
            shell.unchanged_by(|| shell.run_with(RECOVER, mistyped(&key))).fails(12, &["opens nothing"]);
            assert_writable(shell, shell.run_with(RECOVER, &key));
            shell.ok("unmount view");
        }
    });
}

#[test]
fn names_holes_and_empty_values_prove_nothing() {
    as_root(|shell| {
        let (_, volume) = make(shell, "lower", "", |view| {
            put(view, "folder/empty", "");
            set_attribute(&view.join("folder"), "user.empty", b"");
            File::create(view.join("hole")).unwrap().set_len(1 << 20).unwrap();
        });
        for key in [master_key(&volume), mistyped(&master_key(&volume))] {
            shell.unchanged_by(|| shell.run_with(RECOVER, key)).fails(1, &["could prove", "passphrase"]);
        }
    });
}

#[test]
fn without_a_config_all_is_read_and_writing_needs_every_setting_known() {
    as_root(|shell| {
        for options in KINDS {
            let (_, volume) = make(shell, "lower", options, samples);
            let (key, expected) = (master_key(&volume), with_gocryptfs(shell, "lower", tree));
            fs::remove_file(shell.path(CONFIG)).unwrap();
            shell.unchanged_by(|| shell.run_with(RECOVER, mistyped(&key))).fails(12, &["opens nothing"]);
            match options {
                "-plaintextnames" => assert_writable(shell, shell.run_with(RECOVER, &key)),
                _ => assert_read_only(shell, shell.run_with(RECOVER, &key), "-longnamemax"),
            }
            assert_eq!(tree(&shell.path("view")), expected);
            shell.ok("unmount view");
            let report = Report::of(shell.run_with("check lower --recovery-key --json", &key), 26);
            assert_eq!(report.findings(), ["gocryptfs.conf missing-header"]);
        }
    });
}

#[test]
fn names_on_both_sides_of_the_limit_settle_it() {
    as_root(|shell| {
        let lengths = (15..=255).step_by(16);
        let (_, volume) = make(shell, "lower", "-longnamemax 100", |view| {
            put(view, format!("deep/{}", "a".repeat(63)), "stands alone in 86 characters");
            put(view, "b".repeat(64), "would take 107");
        });
        let config = shell.read(CONFIG);
        shell.write(CONFIG, "damaged");
        assert_writable(shell, shell.run_with(RECOVER, master_key(&volume)));
        lengths.clone().for_each(|len| shell.write(format!("view/{}", "n".repeat(len)), "new"));
        shell.ok("unmount view");

        shell.write(CONFIG, config);
        let theirs = with_gocryptfs(shell, "lower", tree);
        lengths.for_each(|len| assert_eq!(theirs[&"n".repeat(len)], b"new"));
    });
}

#[test]
fn names_that_lost_their_iv_are_not_taken_for_plain_ones() {
    as_root(|shell| {
        let (_, volume) = make(shell, "lower", "", samples);
        fs::remove_file(shell.path(CONFIG)).unwrap();
        fs::remove_file(shell.path("lower/gocryptfs.diriv")).unwrap();
        shell.unchanged_by(|| shell.run_with(RECOVER, master_key(&volume))).fails(1, &["gocryptfs.diriv"]);
    });
}
