//! `passwd` on a native volume.

use test_support::{MOUNT_NEW, PASSPHRASE, as_both, as_root};

use super::{
    ADD, COPIES, SECOND, add_second, age_key, key_file, labels, lose_header, opens, try_mount, volume,
};
use crate::prompts::PtyCommand;

const PASSWD: &str = "passwd lower --kdf-cost low";
const NEW: &str = "a passphrase that comes later";

#[test]
fn it_replaces_the_passphrase_that_was_given_and_no_other() {
    as_both(|shell| {
        volume(shell);
        add_second(shell);
        let session = PtyCommand::start(shell, PASSWD).answer("Passphrase for", SECOND);
        let said = session.answer("New passphrase", NEW).answer("again", NEW).finish().quiet_success();
        assert_eq!(said, "Passphrase changed.\n");
        assert_eq!(labels(shell), ["passphrase", "second"]);
        assert_eq!(shell.read(COPIES[0]), shell.read(COPIES[1]));
        try_mount(shell, "", SECOND).fails(12, &["wrong passphrase"]);
        [PASSPHRASE, NEW].iter().for_each(|passphrase| opens(shell, "", passphrase));

        for (input, code, words) in [
            (format!("{SECOND}\n{NEW}\n"), 12, "wrong passphrase"),
            (format!("{NEW}\nshort\n"), 1, "16 characters"),
            (format!("{NEW}\n"), 1, "--new-passphrase-file"),
        ] {
            shell.unchanged_by(|| shell.run_with(PASSWD, input)).fails(code, &[words]);
        }
    });
}

#[test]
fn it_works_beneath_a_view_which_then_unlocks_with_the_new_one() {
    as_root(|shell| {
        shell.ok(&MOUNT_NEW.replace(" view", " lower"));
        shell.write("lower/note", "kept");
        shell.write("new", format!("\u{feff}{NEW}\r\n"));
        shell.ok(&format!("{PASSWD} --new-passphrase-file new"));
        shell.ok("lock lower");
        shell.run("unlock lower").fails(12, &[]);
        shell.run_with("unlock lower", NEW).quiet_success();
        assert_eq!(shell.read("lower/note"), "kept");
    });
}

#[test]
fn the_recovery_key_resets_a_passphrase_and_never_guesses_whose() {
    as_root(|shell| {
        let input = format!("{}\n{NEW}\n", volume(shell));
        let reset = format!("{PASSWD} --recovery-key");
        shell.ok(&format!("{ADD} --label bob --recipient {}", age_key(shell, "bob")));
        let by_bob = format!("{PASSWD} --identity bob");
        shell.unchanged_by(|| shell.run_with(&by_bob, NEW)).fails(2, &["\"bob\"", "--label"]);
        add_second(shell);
        shell.unchanged_by(|| shell.run_with(&reset, &input)).fails(2, &["\"second\"", "--label"]);
        shell.run_with(&format!("{reset} --label second"), &input).quiet_success();
        opens(shell, "", NEW);

        shell.ok("key remove lower --label second");
        shell.run_with(&reset, &input).quiet_success();
        try_mount(shell, "", PASSPHRASE).fails(12, &[]);
        opens(shell, "", NEW);
        lose_header(shell);
        shell.unchanged_by(|| shell.run_with(&reset, &input)).fails(1, &["key recover"]);
    });
}

#[test]
fn a_slot_keeps_its_key_file() {
    as_root(|shell| {
        volume(shell);
        key_file(shell, "stick");
        shell.write("second", SECOND);
        shell.ok(&format!("{ADD} --label pair --new-key-file stick --new-passphrase-file second"));
        let without = format!("{PASSWD} --label pair --new-passphrase-file second");
        shell.unchanged_by(|| shell.run(&without)).fails(2, &["--key-file"]);
        shell.run_with(&format!("{PASSWD} --key-file stick"), format!("{SECOND}\n{NEW}\n")).quiet_success();
        opens(shell, "--key-file stick", NEW);
        try_mount(shell, "", NEW).fails(12, &[]);
        try_mount(shell, "--key-file stick", SECOND).fails(12, &[]);
    });
}
