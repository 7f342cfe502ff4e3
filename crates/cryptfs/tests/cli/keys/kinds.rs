//! Key files and public keys, as ways in.

use age::secrecy::ExposeSecret;
use test_support::{Outcome, PASSPHRASE, as_both, as_root};

use super::{ADD, SECOND, age_key, key_file, labels, list, opens, ssh_key, try_mount, volume};
use crate::prompts::PtyCommand;

#[test]
fn a_key_file_opens_only_whole() {
    as_both(|shell| {
        volume(shell);
        key_file(shell, "stick");
        shell.ok(&format!("{ADD} --new-key-file stick"));
        opens(shell, "--key-file stick", "");
        let bytes = std::fs::read(shell.path("stick")).unwrap();
        shell.write("cut", &bytes[..bytes.len() - 1]);
        try_mount(shell, "--key-file cut", PASSPHRASE).fails(12, &["wrong key file"]);

        shell.ok("key remove lower --label passphrase");
        try_mount(shell, "", PASSPHRASE).fails(12, &["passphrase alone", "--key-file"]);
    });
}

#[test]
fn a_pair_takes_both_its_passphrase_and_its_key_file() {
    as_root(|shell| {
        volume(shell);
        ["stick", "other"].iter().for_each(|name| key_file(shell, name));
        shell.write("second", SECOND);
        shell.ok(&format!("{ADD} --label pair --new-key-file stick --new-passphrase-file second"));
        opens(shell, "--key-file stick", SECOND);
        opens(shell, "--key-file stick --passphrase-file second", "");
        for (flags, input) in [
            ("", SECOND),
            ("--key-file stick", ""),
            ("--key-file stick", PASSPHRASE),
            ("--key-file other", SECOND),
        ] {
            try_mount(shell, flags, input).fails(12, &["wrong"]);
        }
        let weaker = "key change lower --label pair --new-passphrase-file second";
        shell.unchanged_by(|| shell.run(weaker)).fails(2, &["name both"]);
    });
}

#[test]
fn a_volume_can_begin_with_a_key_file() {
    as_root(|shell| {
        key_file(shell, "stick");
        shell.write("second", SECOND);
        shell.run_with("init lower --kdf-cost low --key-file stick", "").quiet_success();
        assert_eq!(labels(shell), ["key-file"]);
        shell.ok("init pair --kdf-cost low --key-file stick --passphrase-file second");
        shell.run_with("check pair --key-file stick", "").fails(12, &["or passphrase"]);
        shell.run_with("check pair --key-file stick", SECOND).quiet_success();
        for flag in ["--identity stick", "--recovery-key"] {
            shell.unchanged_by(|| shell.run(&format!("init new {flag}"))).fails(2, &["new volume"]);
        }
    });
}

#[test]
fn a_key_file_that_would_not_protect_is_refused() {
    as_root(|shell| {
        volume(shell);
        shell.write("empty", "");
        shell.write("short", "1234");
        key_file(shell, "lower/inside");
        for (file, words) in [
            ("empty", "is empty"),
            ("short", "fewer than 16 bytes"),
            ("/dev/zero", "larger than 64 MiB"),
            ("absent", "cannot read"),
            ("lower/inside", "lies in the volume"),
        ] {
            shell.refuses(&format!("{ADD} --new-key-file {file}"), &[words]);
        }
        shell.ok(&format!("{ADD} --new-key-file short --allow-short-passphrase"));
    });
}

#[test]
fn an_age_key_is_added_by_its_public_half_and_stays_sealed() {
    as_both(|shell| {
        volume(shell);
        let (recipient, quantum) = (age_key(shell, "bob"), age::pq::Identity::generate());
        age_key(shell, "eve");
        shell.write("pq", quantum.to_string().expose_secret());
        shell.write("pq.pub", format!("# a comment\r\n{}\r\n", quantum.to_public()));
        shell.ok(&format!("{ADD} --label bob --recipient {recipient}"));
        shell.ok(&format!("{ADD} --recipient pq.pub"));
        for identity in ["bob", "pq", "eve --identity pq"] {
            opens(shell, &format!("--identity {identity}"), "");
        }
        try_mount(shell, "--identity eve", PASSPHRASE).fails(12, &["wrong key file or identity"]);

        assert!(!shell.read("lower/cryptfs.toml").contains(&recipient));
        assert!(list(shell, "")["slots"][1]["recipient"].is_null());
        assert_eq!(list(shell, "--identity bob")["slots"][1]["recipient"], recipient);
        let again = format!("{ADD} --recipient {recipient}");
        shell.unchanged_by(|| shell.run(&again)).fails(1, &["\"bob\"", "already"]);
    });
}

#[test]
fn an_identity_file_can_be_under_a_passphrase() {
    as_root(|shell| {
        volume(shell);
        shell.ok(&format!("{ADD} --recipient {}", age_key(shell, "bob")));
        let mut lock = age::scrypt::Recipient::new(SECOND.into());
        lock.set_work_factor(2);
        shell.write("bob.age", age::encrypt_and_armor(&lock, shell.read("bob").as_bytes()).unwrap());
        opens(shell, "--identity bob.age", SECOND);
        try_mount(shell, "--identity bob.age", "").fails(1, &["under a passphrase"]);
    });
}

#[test]
fn ssh_keys_open_with_or_without_a_passphrase() {
    as_root(|shell| {
        volume(shell);
        ssh_key(shell, "plain", "-t ed25519 -C ann@laptop", "");
        ssh_key(shell, "rsa", "-t rsa -b 2048 -C ann@laptop", "");
        ssh_key(shell, "locked", "-t ed25519 -a 1 -C bob", SECOND);
        Outcome::of(shell.command(ADD).arg("--recipient").arg(shell.read("plain.pub"))).quiet_success();
        shell.ok(&format!("{ADD} --recipient rsa.pub"));
        shell.ok(&format!("{ADD} --recipient locked.pub"));
        assert_eq!(labels(shell), ["passphrase", "ann@laptop", "ann@laptop-2", "bob"]);

        opens(shell, "--identity plain", "");
        opens(shell, "--identity rsa", "");
        opens(shell, "--identity locked", SECOND);
        try_mount(shell, "--identity locked", PASSPHRASE).fails(12, &["locked", "wrong passphrase"]);
        let session = PtyCommand::start(shell, "check lower --identity locked");
        session.answer("Passphrase for locked", SECOND).finish().quiet_success();
    });
}

#[test]
fn a_comment_labels_its_key_as_far_as_it_can() {
    as_root(|shell| {
        volume(shell);
        let long = "é".repeat(100);
        for (number, comment) in ["", "Ann\t \x1bLee", &long, &long].into_iter().enumerate() {
            ssh_key(shell, &format!("ssh{number}"), "-t ed25519 -C x", "");
            shell.write(
                "key.pub",
                shell.read(&format!("ssh{number}.pub")).replace(" x\n", &format!(" {comment}\r\n")),
            );
            shell.ok(&format!("{ADD} --recipient key.pub"));
        }
        for (comment, flags) in [("Bob", ""), ("created: today", ""), ("Cy", "--label mine")] {
            shell.write("key.pub", format!("# {comment}\n{}\n", age_key(shell, "age")));
            shell.ok(&format!("{ADD} --recipient key.pub {flags}"));
        }
        let numbered = format!("{}-2", &long[..126]);
        assert_eq!(labels(shell)[1..], ["ssh", "Ann Lee", &long[..128], &numbered, "Bob", "age", "mine"]);
    });
}

#[test]
fn a_key_of_the_wrong_sort_is_named_and_never_repeated() {
    as_root(|shell| {
        volume(shell);
        let recipient = age_key(shell, "bob");
        let private = shell.read("bob").lines().last().unwrap().to_owned();
        ssh_key(shell, "curve", "-t ecdsa", "");
        shell.write("two", format!("{recipient}\n{}\n", age_key(shell, "eve")));
        for (value, words) in [
            (&recipient[..recipient.len() - 1], "neither a valid public key nor a file"),
            ("bob", "a private key"),
            (&private, "a private key"),
            ("curve", "a private key"),
            ("curve.pub", "cannot encrypt to"),
            ("two", "more than one"),
            ("/dev/zero", "no valid public key"),
        ] {
            let outcome = shell.unchanged_by(|| shell.run_with(&format!("{ADD} --recipient {value}"), ""));
            outcome.fails(1, &[words]);
            assert!(!outcome.stderr.contains(&private));
        }
        for (file, words) in
            [("two", "no age identity"), ("curve", "type of SSH key"), ("/dev/zero", "64 KiB")]
        {
            try_mount(shell, &format!("--identity {file}"), "").fails(1, &[words]);
        }
        let outcome = try_mount(shell, &format!("--identity {private}"), "");
        outcome.fails(2, &["history"]);
        assert!(!outcome.stderr.contains(&private));
    });
}

#[test]
fn every_command_that_needs_the_key_takes_them() {
    as_both(|shell| {
        volume(shell);
        key_file(shell, "stick");
        shell.ok(&format!("{ADD} --new-key-file stick"));
        shell.ok(&format!("{ADD} --recipient {}", age_key(shell, "bob")));
        for (flag, file) in [("key-file", "stick"), ("identity", "bob")] {
            let run = |line: &str| {
                shell.run_with(&line.replace('%', &format!("--{flag} {file}")), "").quiet_success()
            };
            run("check lower %");
            assert_eq!(run("run lower % -- cat lower/note"), "kept");
            run(&format!("./lower view -o {flag}={file}"));
            run("lock view");
            run("unlock view %");
            assert_eq!(shell.read("view/note"), "kept");
            run("unmount view");
        }
    });
}
