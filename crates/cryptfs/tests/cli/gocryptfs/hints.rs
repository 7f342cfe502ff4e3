//! What someone who is used to gocryptfs tries, and the hints that it gets.

use test_support::{as_root, chmod};

use super::{CONFIG, MOUNT, empty, master_key, with_gocryptfs};

#[test]
fn its_flags_are_answered_with_ours_and_no_key_is_shown() {
    as_root(|shell| {
        // One digit short, so that it is not known for a key.
        let key = &["0123abcd"; 8].join("-")[..70];
        for (theirs, ours) in [
            ("passfile pw", "--passphrase-file"),
            ("ro", "-o ro"),
            ("config=file", "--header"),
            (&format!("masterkey {key}"), "--recovery-key"),
            (&format!("ro -masterkey={key}"), "--recovery-key"),
        ] {
            for line in
                [format!("-{theirs} lower view"), format!("{MOUNT} -{theirs}"), format!("{MOUNT} --{theirs}")]
            {
                let refused = shell.run(&line);
                refused.fails(2, &["flag of gocryptfs", ours]);
                assert!(!refused.stderr.contains("0123abcd"));
            }
        }
        shell.refuses("mount -- -ro view", &["no volume"]);
    });
}

#[test]
fn hidden_subcommands_are_not_suggested() {
    as_root(|shell| {
        for line in ["a n", "daemo", "guar", "--"] {
            let said = shell.run(line).stderr;
            assert!(!said.contains("daemon") && !said.contains("guard"), "{said}");
        }
        assert!(shell.run("moutn").stderr.contains("'mount'"));
    });
}

#[test]
fn a_wrong_passphrase_may_be_a_damaged_config_or_a_master_key() {
    as_root(|shell| {
        let key = master_key(&empty(shell, "lower", ""));
        shell.run_with(MOUNT, "wrong").fails(12, &["wrong passphrase", "damaged config"]);
        for text in [&key[..], &key[..36]] {
            shell.run_with(MOUNT, text).fails(12, &["looks like a master key", "--recovery-key"]);
        }
    });
}

#[test]
fn a_config_from_a_pipe_is_to_be_saved_first() {
    as_root(|shell| {
        empty(shell, "lower", "");
        shell.ok("init native --kdf-cost low");
        for line in ["mount lower view --header /dev/stdin", "mount native view --header /dev/stdin"] {
            shell.refuses(line, &["not a regular file", "save it to a file"]);
        }
    });
}

#[test]
fn an_unreadable_config_is_not_blamed_on_a_container() {
    as_root(|root| {
        root.as_user(|shell| {
            empty(shell, "lower", "");
            chmod(shell.path(CONFIG), 0o000);
            shell.refuses(MOUNT, &["check the owner and permissions\n"]);
        });
    });
}

#[test]
fn its_view_is_for_fusermount_to_unmount() {
    as_root(|shell| {
        empty(shell, "lower", "");
        with_gocryptfs(shell, "lower", |_| {
            shell.refuses("unmount theirs", &["gocryptfs has", "fusermount3 -u"])
        });
    });
}
