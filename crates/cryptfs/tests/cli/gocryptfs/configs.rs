//! Configs that are kept elsewhere, damaged, too new or another volume's.

use std::fs;
use std::path::Path;

use test_support::{Shell, as_root};

use super::{
    CONFIG, KINDS, MOUNT, assert_read_only, assert_writable, edit_config, empty, make, master_key, samples,
};
use crate::check::fixture::put;

const OUTSIDE: &str = "mount lower view --header outside";
const OTHERS: &str = "mount lower view --header other/gocryptfs.conf";

fn move_config_out(shell: &Shell) {
    fs::rename(shell.path(CONFIG), shell.path("outside")).unwrap();
}

#[test]
fn an_outside_config_opens_its_own_volume_and_no_other() {
    as_root(|shell| {
        // A wrong key decrypts one name in 270 by chance, and hardly ever two.
        let only_names =
            |view: &Path| ["folder/empty", "other"].into_iter().for_each(|name| put(view, name, ""));
        let cases = KINDS.map(|options| (options, samples as fn(&Path)));
        for (options, fill) in cases.into_iter().chain([("", only_names as _)]) {
            empty(shell, "other", options);
            make(shell, "lower", options, fill);
            move_config_out(shell);
            for line in [OTHERS, "check lower --header other/gocryptfs.conf"] {
                shell.unchanged_by(|| shell.run(line)).fails(1, &["does not belong"]);
            }
            assert_writable(shell, shell.run(OUTSIDE));
            shell.ok("unmount view");
            shell.ok("check lower --header outside");
        }
    });
}

#[test]
fn an_empty_volume_takes_an_outside_config_unless_something_speaks_against_it() {
    as_root(|shell| {
        let refused = |line, words| shell.unchanged_by(|| shell.run(line)).fails(1, &[words]);
        empty(shell, "other", "");
        empty(shell, "lower", "");
        refused(OTHERS, "nothing in this folder shows");
        move_config_out(shell);
        assert_writable(shell, shell.run(OUTSIDE));
        shell.ok("unmount view");

        empty(shell, "other", "-plaintextnames");
        refused(OTHERS, "does not belong");
        shell.ok("init native --kdf-cost low");
        refused("mount native view --header other/gocryptfs.conf", "nothing in this folder shows");
    });
}

#[test]
fn a_key_that_opens_only_a_few_files_does_not_write() {
    as_root(|shell| {
        make(shell, "other", "-plaintextnames", |view| put(view, "stray", "text"));
        make(shell, "lower", "-plaintextnames", samples);
        fs::copy(shell.path("other/stray"), shell.path("lower/stray")).unwrap();
        assert_read_only(shell, shell.run(OTHERS), "most of the files");
    });
}

#[test]
fn a_config_in_the_folder_is_refused_if_the_files_contradict_it() {
    as_root(|shell| {
        let refused = || shell.unchanged_by(|| shell.run(MOUNT)).fails(1, &["does not belong"]);
        let (_, volume) = make(shell, "lower", "-deterministic-names", samples);
        let sound = shell.read(CONFIG);
        edit_config(shell, r#""HKDF","#, r#""HKDF", "AESSIV","#);
        refused();

        // Whoever can write the config could otherwise turn the encryption of names off.
        let mut config: serde_json::Value = serde_json::from_str(&sound).unwrap();
        config["FeatureFlags"] = serde_json::json!(["HKDF", "GCMIV128", "PlaintextNames"]);
        shell.write(CONFIG, config.to_string());
        refused();

        empty(shell, "other", "-deterministic-names");
        shell.write(CONFIG, shell.read("other/gocryptfs.conf"));
        refused();
        shell.run_with("mount lower view --recovery-key -o ro", master_key(&volume)).quiet_success();
        assert_eq!(shell.read("view/note"), "text");
    });
}

#[test]
fn what_is_unknown_is_refused_by_name_before_the_prompt() {
    as_root(|shell| {
        empty(shell, "lower", "");
        let sound = shell.read(CONFIG);
        for (from, to, words) in [
            (r#""HKDF","#, r#""HKDF", "Quantum\u001b[2J\n","#, r#"feature flag "Quantum\u{1b}[2J\n""#),
            (r#""Version": 2"#, r#""Version": 3"#, "format 3"),
        ] {
            edit_config(shell, from, to);
            for line in [MOUNT, "mount lower view --recovery-key", "check lower"] {
                shell.refuses(line, &[words, "use gocryptfs", "newer version"]);
            }
            shell.write(CONFIG, &sound);
        }
    });
}

#[test]
fn a_damaged_config_names_the_ways_out() {
    as_root(|shell| {
        empty(shell, "lower", "");
        for damaged in [&shell.read(CONFIG)[..100], "", "\0\0\0"] {
            shell.write(CONFIG, damaged);
            shell.refuses(MOUNT, &["gocryptfs.conf: it does not parse", "backup", "master key"]);
        }
        fs::remove_file(shell.path(CONFIG)).unwrap();
        fs::create_dir(shell.path(CONFIG)).unwrap();
        shell.refuses(MOUNT, &["not a regular file"]);
    });
}

#[test]
fn a_volume_for_a_token_opens_only_with_the_master_key() {
    as_root(|shell| {
        let (_, volume) = make(shell, "lower", "", samples);
        edit_config(shell, r#""HKDF","#, r#""HKDF", "FIDO2","#);
        shell.refuses(MOUNT, &["FIDO2", "--recovery-key"]);
        move_config_out(shell);
        assert_writable(shell, shell.run_with(&format!("{OUTSIDE} --recovery-key"), master_key(&volume)));
        assert_eq!(shell.read("view/note"), "text");
    });
}
