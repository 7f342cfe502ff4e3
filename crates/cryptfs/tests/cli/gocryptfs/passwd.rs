//! `passwd`, after which the real gocryptfs must open the volume.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use test_support::{PASSPHRASE, Shell, as_both, as_root, names_in};

use super::{CONFIG, KINDS, edit_config, empty, gocryptfs, make, master_key, samples};
use crate::prompts::PtyCommand;

const NEW: &str = "cafe\u{301} and a few more words";
const PASSWD: &str = "passwd lower --new-passphrase-file new";

/// Has gocryptfs mount the volume with the passphrase in the file `new`, and read from it.
#[track_caller]
fn assert_gocryptfs_opens(shell: &Shell) {
    shell.sandbox.folder(shell.path("theirs"));
    assert!(gocryptfs(shell, "-q -passfile new lower theirs").status().unwrap().success());
    assert_eq!(shell.read("theirs/note"), "text");
    shell.plain_unmount("theirs");
}

#[test]
fn only_the_salt_and_the_sealed_key_change() {
    as_root(|shell| {
        shell.write("new", NEW);
        for options in KINDS.into_iter().chain(["-hkdf=false"]) {
            make(shell, "lower", options, samples);
            edit_config(
                shell,
                "\"Version\"",
                "\"Later\": { \"Salt\": 123456789012345678901234567890 },\n\t\"Version\"",
            );
            let (before, names) = (shell.read(CONFIG), names_in(&shell.path("lower")));
            assert_eq!(shell.ok(PASSWD), "Passphrase changed.\n");

            let after = shell.read(CONFIG);
            let changed = before.lines().zip(after.lines()).filter(|(old, new)| old != new);
            let fields = Vec::from_iter(changed.map(|(_, new)| new.split('"').nth(1).unwrap()));
            assert_eq!((fields, after.len()), (vec!["EncryptedKey", "Salt"], before.len()), "{after}");
            assert_eq!(names_in(&shell.path("lower")), names);
            assert_gocryptfs_opens(shell);
            shell.run("ls lower").fails(12, &["wrong passphrase"]);
        }
    });
}

#[test]
fn it_works_beneath_a_view_and_keeps_a_link_and_the_mode() {
    as_both(|shell| {
        empty(shell, "lower", "");
        fs::rename(shell.path(CONFIG), shell.path("config")).unwrap();
        symlink(shell.path("config"), shell.path(CONFIG)).unwrap();
        let mode = || fs::metadata(shell.path("config")).unwrap().mode();
        let before = mode();
        shell.run("mount lower lower").warns(&["gocryptfs volume"]);
        shell.write("lower/note", "text");
        let session = PtyCommand::start(shell, "passwd lower").answer("Passphrase for", PASSPHRASE);
        session.answer("New passphrase", NEW).answer("again", NEW).finish().quiet_success();
        shell.ok("lock lower");
        shell.run_with("unlock lower", NEW).quiet_success();
        assert_eq!(shell.read("lower/note"), "text");
        shell.ok("unmount lower");
        assert!(shell.path(CONFIG).is_symlink() && mode() == before);
    });
}

#[test]
fn the_master_key_resets_it_and_the_old_config_is_kept() {
    as_root(|shell| {
        let (_, volume) = make(shell, "lower", "", samples);
        let (key, other) = (master_key(&volume), master_key(&empty(shell, "other", "")));
        let (reset, before) = (format!("{PASSWD} --recovery-key"), shell.read(CONFIG));
        shell.write("new", NEW);
        shell.unchanged_by(|| shell.run_with(&reset, &other)).fails(12, &["opens nothing"]);
        empty(shell, "other", "-xchacha");
        let foreign = format!("{reset} --header other/gocryptfs.conf");
        shell.unchanged_by(|| shell.run_with(&foreign, &key)).fails(1, &["do not fit"]);

        let said = shell.run_with("passwd lower --recovery-key", format!("{key}\n{NEW}\n")).quiet_success();
        let kept = said.split([' ', ',']).find(|word| word.contains(".before-passwd-")).unwrap();
        assert_eq!(shell.read(kept), before);
        assert_gocryptfs_opens(shell);
        assert_eq!(shell.run_with("check lower", NEW).code, Some(0));

        edit_config(shell, "\"HKDF\"", "\"HKDF\", \"FIDO2\"");
        shell.refuses(&reset, &["FIDO2", "cryptfs encrypt"]);
        fs::remove_file(shell.path(CONFIG)).unwrap();
        shell.refuses(&reset, &["no usable gocryptfs config", "backup"]);
    });
}

#[test]
fn a_refusal_or_a_race_changes_nothing() {
    as_root(|shell| {
        make(shell, "lower", "", samples);
        for (input, code, words) in [
            (format!("guess\n{NEW}\n"), 12, "wrong passphrase"),
            (format!("{PASSPHRASE}\nshort\n"), 1, "16 characters"),
            (format!("{PASSPHRASE}\n"), 1, "--new-passphrase-file"),
        ] {
            shell.unchanged_by(|| shell.run_with("passwd lower", input)).fails(code, &[words]);
        }
        let asked = || PtyCommand::start(shell, "passwd lower").answer("Passphrase for", PASSPHRASE);
        let differing = || asked().answer("New passphrase", NEW).answer("again", "another");
        let said = shell.unchanged_by(|| differing().answer("New passphrase", "\x04").finish());
        assert!(said.code == Some(1) && said.stderr.contains("differ; try again"), "{said:#?}");

        let late = asked().answer("New passphrase", NEW).waiting_at("again");
        // gocryptfs counts the mark and the CR, so the same file must go on opening the volume in both programs.
        shell.write("new", format!("\u{feff}{NEW}\r\n"));
        shell.run(PASSWD).warns(&["hard to type"]);
        shell.unchanged_by(|| late.answer("", NEW).finish()).fails(1, &["another program"]);
        assert_gocryptfs_opens(shell);
    });
}
