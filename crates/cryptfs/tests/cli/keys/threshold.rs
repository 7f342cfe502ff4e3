//! Slots that take several members together.

use test_support::{PASSPHRASE, as_root};

use super::{ADD, SECOND, age_key, key_file, list, opens, ssh_key, try_mount, volume};
use crate::prompts::PtyCommand;

const THIRD: &str = "the third member's passphrase";

#[test]
fn any_two_of_four_open_it_and_no_one_alone() {
    as_root(|shell| {
        volume(shell);
        let ann = age_key(shell, "ann");
        ssh_key(shell, "bob", "-t ed25519", "");
        key_file(shell, "stick");
        shell.write("second", SECOND);
        shell.ok(&format!(
            "{ADD} --label board --threshold 2 --recipient {ann} --recipient bob.pub --new-key-file stick \
             --new-passphrase-file second"
        ));
        let members = ["--identity ann", "--identity bob", "--key-file stick", "--passphrase-file second"];
        for (index, one) in members.iter().enumerate() {
            try_mount(shell, &format!("{one} {one}"), "").fails(12, &["\"board\"", "takes 2", "got 1"]);
            members[..index].iter().for_each(|other| opens(shell, &format!("{one} {other}"), ""));
        }
        let slot = &list(shell, "--verify")["slots"][1];
        assert_eq!((&slot["kind"], &slot["threshold"]), (&"threshold".into(), &2.into()));
        assert_eq!(slot["shares"][0], serde_json::json!({ "kind": "age", "recipient": ann }));
    });
}

#[test]
fn members_give_their_passphrases_in_turn() {
    as_root(|shell| {
        volume(shell);
        let ann = age_key(shell, "ann");
        let line = format!("{ADD} --threshold 3 --new-passphrase --new-passphrase --recipient {ann}");
        shell.run_with(&line, format!("{PASSPHRASE}\n{SECOND}\n{THIRD}\n")).quiet_success();
        opens(shell, "--identity ann", &format!("{THIRD}\n{SECOND}\n"));
        try_mount(shell, "", &format!("{THIRD}\n{SECOND}\n")).fails(12, &["takes 3", "got 2"]);
        let session = PtyCommand::start(shell, "check lower --identity ann").answer("1 of 3", SECOND);
        session.answer("2 of 3", THIRD).finish().quiet_success();
    });
}

#[test]
fn a_slot_that_would_not_be_what_it_says_is_refused() {
    as_root(|shell| {
        volume(shell);
        let [ann, bob] = ["ann", "bob"].map(|name| format!("--recipient {}", age_key(shell, name)));
        let run = |flags: String| shell.unchanged_by(|| shell.run(&format!("{ADD} {flags}")));
        run(format!("{ann} {bob}")).fails(2, &["--threshold"]);
        run(format!("--threshold 3 {ann} {bob}")).fails(2, &["at least 3"]);
        run(format!("--threshold 2 {ann} {ann} {bob}")).fails(1, &["count twice"]);
        assert_eq!(run(format!("--threshold 1 {ann} {bob}")).code, Some(2));
    });
}

#[test]
fn shares_count_towards_the_cap_on_slots() {
    as_root(|shell| {
        volume(shell);
        let members =
            |count| String::from_iter((0..count).map(|_| format!(" --recipient {}", age_key(shell, "last"))));
        shell.refuses(&format!("{ADD} --threshold 2 {}", members(32)), &["more than 32"]);
        shell.ok(&format!("{ADD} --threshold 2 {}", members(31)));
        shell.refuses(ADD, &["more than 32", "key remove"]);
    });
}
