//! `key list`, `add`, `remove` and `change`.

use std::fs;

use serde_json::json;
use test_support::{Outcome, PASSPHRASE, as_both, as_root};

use super::{ADD, COPIES, SECOND, add_second, age_key, key_file, labels, list, opens, try_mount, volume};
use crate::prompts::PtyCommand;

const THIRD: &str = "a passphrase that comes later";

#[test]
fn a_slot_is_added_and_removed_but_never_the_last() {
    as_both(|shell| {
        volume(shell);
        add_second(shell);
        opens(shell, "", SECOND);
        let said = shell.run_with("key remove lower --label passphrase", SECOND).quiet_success();
        assert!(said.contains("Only `cryptfs rekey` shuts out"), "{said}");
        try_mount(shell, "", PASSPHRASE).fails(12, &["wrong passphrase"]);
        assert_eq!(shell.read(COPIES[0]), shell.read(COPIES[1]));

        shell.refuses("key remove lower --label second", &["last slot", "key add"]);
        shell.refuses("key remove lower --label third", &["no slot \"third\"", "\"second\""]);
        shell.refuses(&format!("{ADD} --label second"), &["already", "--label"]);
        opens(shell, "", SECOND);
    });
}

#[test]
fn a_person_is_asked_before_the_slot_that_they_came_in_by_goes() {
    as_root(|shell| {
        volume(shell);
        let remove = |flags: &str, passphrase| {
            PtyCommand::start(shell, &format!("key remove lower --label second {flags}"))
                .answer("Passphrase for", passphrase)
        };
        add_second(shell);
        for answer in ["", "n", "\x04"] {
            let declined = || remove("", SECOND).answer("passphrase\r\nRemove it?", answer).finish();
            shell.unchanged_by(declined).fails(1, &["not removed", "--yes"]);
        }
        let said = remove("", SECOND).answer("Remove it?", "y").finish().quiet_success();
        assert!(said.contains("lower --remove LABEL"), "{said}");
        for (flags, passphrase) in [("--yes", SECOND), ("", PASSPHRASE)] {
            add_second(shell);
            remove(flags, passphrase).finish().quiet_success();
            assert_eq!(labels(shell), ["passphrase"]);
        }
    });
}

#[test]
fn a_change_takes_the_slot_that_opened_or_the_one_that_is_named() {
    as_root(|shell| {
        let recovery_key = volume(shell);
        add_second(shell);
        let session =
            PtyCommand::start(shell, "key change lower --kdf-cost low").answer("Passphrase for", SECOND);
        let said = session.answer("New passphrase", THIRD).answer("again", THIRD).finish().quiet_success();
        assert!(said.contains("Only `cryptfs rekey` shuts out"), "{said}");
        try_mount(shell, "", SECOND).fails(12, &[]);
        [PASSPHRASE, THIRD].iter().for_each(|passphrase| opens(shell, "", passphrase));

        key_file(shell, "stick");
        let change = "key change lower --kdf-cost low --recovery-key --new-key-file stick";
        shell.unchanged_by(|| shell.run_with(change, &recovery_key)).fails(2, &["--label"]);
        shell.run_with(&format!("{change} --label second"), &recovery_key).quiet_success();
        assert_eq!(labels(shell), ["passphrase", "second"]);
        try_mount(shell, "", THIRD).fails(12, &[]);
        opens(shell, "--key-file stick", "");
        shell
            .unchanged_by(|| shell.run("key change lower --key-file stick"))
            .fails(2, &["what is to open it"]);
    });
}

#[test]
fn a_wrong_or_weak_secret_changes_nothing() {
    as_root(|shell| {
        volume(shell);
        add_second(shell);
        for line in [ADD, "key change lower --kdf-cost low"] {
            let run = |input: String| shell.unchanged_by(|| shell.run_with(line, input));
            run(format!("{THIRD}\n{THIRD}\n")).fails(12, &["wrong passphrase"]);
            run(format!("{PASSPHRASE}\nshort\n")).fails(1, &["fewer than 16"]);
            run(format!("{PASSPHRASE}\n")).fails(1, &["no new passphrase", "--new-passphrase-file"]);
        }
        shell.unchanged_by(|| shell.run_with("key remove lower --label second", THIRD)).fails(12, &[]);
    });
}

#[test]
fn the_list_needs_no_secret_and_escapes_labels() {
    as_root(|shell| {
        volume(shell);
        shell.ok(&format!("{ADD} --label Zoë\u{202e} --recipient {}", age_key(shell, "zoe")));
        let text = shell.run_with("key list lower", "").quiet_success();
        assert!(text.contains("Zoë\\u{202e}  age key\n") && text.contains("Nothing vouches"), "{text}");
        let (claimed, verified) = (list(shell, ""), list(shell, "--verify"));
        let slot = json!({
            "label": "Zoë\u{202e}", "kind": "age", "fingerprint": null, "recipient": null, "threshold": null,
            "shares": null,
        });
        assert_eq!(
            [&claimed["generation"], &claimed["fingerprint"], &claimed["slots"][1]],
            [&json!(1), &json!(null), &slot]
        );
        assert!(shell.ok("key list lower --verify").contains(verified["fingerprint"].as_str().unwrap()));
        shell.run_with("key list lower --verify", SECOND).fails(12, &[]);
        assert_eq!(shell.run(&format!("{ADD} --label {}", "x".repeat(129))).code, Some(2));
    });
}

#[test]
fn commands_at_once_lose_no_change() {
    as_root(|shell| {
        volume(shell);
        add_second(shell);
        let add = |name| format!("{ADD} --label {name} --recipient {}", age_key(shell, name));
        let lines = [add("a"), add("b"), add("c"), add("d"), "key remove lower --label second".into()];
        for child in lines.map(|line| shell.command(&line).spawn().unwrap()) {
            Outcome::from(child.wait_with_output().unwrap()).quiet_success();
        }
        let mut labels = labels(shell);
        labels.sort();
        assert_eq!(labels, ["a", "b", "c", "d", "passphrase"]);
    });
}

#[test]
fn a_command_that_waits_at_a_prompt_keeps_what_others_did_meanwhile() {
    as_root(|shell| {
        volume(shell);
        let waiting = |line| {
            PtyCommand::start(shell, line).answer("Passphrase for", PASSPHRASE).answer("New pass", THIRD)
        };
        let finish = |session: PtyCommand| session.answer("again", THIRD).finish();
        let (adding, changing) = (waiting(ADD), waiting("key change lower --kdf-cost low"));
        shell.run_with("key change lower --kdf-cost low", format!("{PASSPHRASE}\n{SECOND}")).quiet_success();
        finish(changing).fails(1, &["another program has changed the slot"]);
        finish(adding).quiet_success();
        [SECOND, THIRD].iter().for_each(|passphrase| opens(shell, "", passphrase));
    });
}

#[test]
fn slots_change_under_a_view_that_covers_the_folder() {
    as_both(|shell| {
        volume(shell);
        shell.ok("mount lower lower");
        add_second(shell);
        assert_eq!(labels(shell), ["passphrase", "second"]);
        assert_eq!(fs::read_dir(shell.path("lower")).unwrap().count(), 1);
        let wrong = shell.run_with("key remove lower --label second", THIRD);
        wrong.fails(12, &["/lower/cryptfs.toml"]);
        shell.ok("lock lower");
        shell.run_with("unlock lower", SECOND).quiet_success();
        shell.ok("unmount lower");

        shell.ok("mount lower view");
        assert!(shell.ok("key list -q view").contains("second"));
    });
}

#[test]
fn each_header_has_its_own_slots() {
    as_root(|shell| {
        volume(shell);
        shell.ok("init lower --kdf-cost low --name work");
        shell.ok("init bare --kdf-cost low --header outside");
        let recipient = age_key(shell, "bob");
        for volume in ["lower --name work", "bare --header outside"] {
            shell.ok(&format!("key add {volume} --recipient {recipient}"));
            shell.run_with(&format!("check {volume} --identity bob"), "").quiet_success();
        }
        assert_eq!(labels(shell), ["passphrase"]);

        shell.sandbox.gocryptfs_volume(shell.path("theirs"), "");
        shell.refuses("key add theirs", &["gocryptfs volume"]);
        shell.refuses("mount theirs view --identity bob", &["takes no key file or identity"]);
    });
}

#[test]
fn a_change_that_could_weaken_a_slot_or_shut_everyone_out_is_refused_or_pointed_out() {
    as_root(|shell| {
        let change = "key change lower --header header --kdf-cost low";
        shell.ok("init lower --header header --kdf-cost low");
        shell.refuses(&format!("{change} --new-key-file header"), &["is the header"]);
        let recipient = super::age_key(shell, "ann");
        shell.run(&format!("{change} --recipient {recipient}")).warns(&["has not been tried"]);
        let piped = format!("{change} --identity ann --new-key-file /dev/stdin");
        shell.run_with(&piped, [7; 32]).warns(&["pipe"]);

        shell.write("one", [7; 32]);
        shell.write("two", [8; 32]);
        shell.ok(&format!("{change} --key-file one --threshold 2 --new-key-file one --new-key-file two"));
        let weaker = format!("{change} --key-file one --key-file two --new-key-file one");
        shell.unchanged_by(|| shell.run(&weaker)).fails(2, &["--threshold"]);
    });
}
