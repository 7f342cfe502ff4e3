//! Headers that were changed on two machines.

use std::fs;
use std::process::Command;

use serde_json::Value;
use test_support::*;

use crate::conflict_names::{self, ConflictNaming, SYNCTHING};
use crate::machine::*;
use crate::terminal::answer;

/// Adds a slot for the key file `../LABEL.key`.
pub fn add_slot(machine: &Machine, label: &str, flags: &str) {
    fs::write(machine.sandbox.join(format!("{label}.key")), label.repeat(16)).unwrap();
    let line = format!("key add lower --kdf-cost low --label {label} --new-key-file ../{label}.key {flags}");
    machine.cryptfs(&line).succeeds();
}

/// Sorted.
pub fn labels(machine: &Machine, flags: &str) -> Vec<String> {
    let list = machine.cryptfs(&format!("key list lower --json {flags}")).succeeds();
    let list: Value = serde_json::from_str(&list).unwrap();
    let slots = list["slots"].as_array().unwrap().iter();
    let mut labels = Vec::from_iter(slots.map(|slot| slot["label"].as_str().unwrap().to_owned()));
    labels.sort();
    labels
}

/// What a command says on standard error.
#[track_caller]
pub fn says(mut command: Command, code: i32, words: &[&str]) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(code), "{}: {text}", output.status);
    assert!(
        words.iter().all(|word| text.contains(word)) && words.is_empty() == text.is_empty(),
        "{words:?}: {text}"
    );
    text
}

/// The flags that a hint ends with.
pub fn hinted(text: &str) -> &str {
    &text[text.find("--accept-key").unwrap()..]
}

/// Does as the refusal of a first attempt says.
pub fn merge_keeping_all(machine: &Machine, flags: &str) {
    merge_with_warning(machine, flags, &[]);
}

/// The same, and then deletes what has been set aside.
fn merge_setting_aside(machine: &Machine, flags: &str) -> usize {
    merge_with_warning(machine, flags, &["set aside", "still opens"]);
    let aside = header_files(machine).into_iter().filter(|name| name.contains(".before-merge-"));
    aside.map(|name| fs::remove_file(machine.lower.join(name)).unwrap()).count()
}

fn merge_with_warning(machine: &Machine, flags: &str, warning: &[&str]) {
    let before = walk(&machine.lower);
    let refusal = says(machine.cryptfs(&format!("key merge lower {flags}")), 1, &["removed on the other"]);
    assert_eq!(walk(&machine.lower), before);
    says(machine.cryptfs(&format!("key merge lower {flags} {}", hinted(&refusal))), 0, warning);
}

/// Two machines with one file, and the slots `passphrase` and `cy`.
pub fn two(sandbox: &Sandbox) -> (Machine<'_>, Machine<'_>) {
    let mut ann = Machine::new(sandbox, "ann");
    ann.put("note", "kept");
    ann.unmount();
    add_slot(&ann, "cy", "");
    let bob = ann.copied_by("cp -aT", "bob");
    (ann, bob)
}

/// Gives `to` the header and spare of `from`, as conflict copies.
pub fn lose(from: &Machine, to: &Machine, header: &str, naming: ConflictNaming) {
    for name in [header, &format!("{header}.spare")] {
        fs::copy(from.lower.join(name), naming.of(&to.lower.join(name))).unwrap();
    }
}

pub fn header_files(machine: &Machine) -> Vec<String> {
    let names = list(&machine.lower).into_iter().map(|name| name.into_string().unwrap());
    names.filter(|name| name.starts_with("cryptfs")).collect()
}

#[track_caller]
pub fn opens(machine: &Machine, flags: &str) {
    assert_eq!(machine.cryptfs(&format!("cat lower note {flags}")).succeeds(), "kept");
}

#[test]
fn every_tools_copies_are_reported_and_merged_for_their_own_key() {
    run(|sandbox| {
        let (mut ann, bob) = two(sandbox);
        // Further keys, with names that a tool could have made of one another's.
        for name in ["work", "work-laptop"] {
            ann.cryptfs(&format!("init lower --kdf-cost low --name {name}")).succeeds();
        }
        fs::copy(ann.lower.join("cryptfs.toml"), ann.lower.join("cryptfs.toml.bak")).unwrap();
        let (clean, other) = (header_files(&ann), ann.copied_by("cp -aT", "other"));
        add_slot(&ann, "ann", "");
        add_slot(&bob, "bob", "");
        add_slot(&other, "dee", "--name work");
        for naming in conflict_names::ALL {
            lose(&bob, &ann, "cryptfs.toml", naming);
            lose(&other, &ann, "cryptfs.work.toml", naming);
        }
        let findings = ann.findings();
        assert_eq!(findings.len(), 2 * conflict_names::ALL.len(), "{findings:#?}");
        assert!(findings.iter().all(|it| it.starts_with("header-conflict cryptfs") && !it.contains("work")));
        let warning = ["has conflict copies", "cryptfs key merge", "--header"];
        says(ann.cryptfs("key list lower"), 0, &warning);
        says(ann.cryptfs("key list lower --name work"), 0, &warning);
        says(ann.cryptfs("key list lower --name work-laptop"), 0, &[]);
        says(ann.cryptfs("mount lower view --key-file ../bob.key"), 12, &warning);
        ann.mount("--key-file ../bob.key --header lower/cryptfs-LAPTOP.toml");
        assert_holds(ann.view.join("note"), "kept");
        ann.unmount();
        assert_eq!(ann.log(), [""; 0]);
        ann.mount("");
        assert!(matches!(&ann.log()[..], [line, _hint] if line.contains(warning[0])), "{:#?}", ann.log());

        // A person could have written `-LAPTOP` and ` (1)` too.
        assert_eq!(merge_setting_aside(&ann, "--key-file ../bob.key"), 4);
        assert_eq!(labels(&ann, ""), ["ann", "bob", "cy", "passphrase"]);
        ["", "--key-file ../ann.key", "--key-file ../bob.key"].iter().for_each(|flags| opens(&ann, flags));
        assert_eq!(merge_setting_aside(&ann, "--name work"), 4);
        assert_eq!(labels(&ann, "--name work"), ["dee", "passphrase"]);
        assert_eq!((header_files(&ann), ann.findings()), (clean, vec![]));
        assert!(ann.cryptfs("key merge lower").succeeds().contains("no conflict copies"));
    });
}

#[test]
fn with_no_original_left_only_a_merge_is_advised() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        add_slot(&bob, "bob", "");
        let namings = [
            [".conflict1", ".conflict2"].map(ConflictNaming::AtEnd),
            [".conflict1", ".conflict2"].map(ConflictNaming::BeforeExtension),
        ];
        for (number, [ours, theirs]) in namings.into_iter().enumerate() {
            let machine = ann.copied_by("cp -aT", &format!("copy-{number}"));
            header_files(&machine).iter().for_each(|name| fs::remove_file(machine.lower.join(name)).unwrap());
            lose(&ann, &machine, "cryptfs.toml", ours);
            lose(&bob, &machine, "cryptfs.toml", theirs);
            for line in [
                "mount lower view",
                "mount --init lower view",
                "check lower",
                "key list lower",
                "encrypt lower",
            ] {
                says(machine.cryptfs(line), 1, &["only conflict copies", "cryptfs key merge"]);
            }
            says(machine.cryptfs("key merge lower --key-file ../ann/lower/cryptfs.toml"), 12, &["wrong key"]);
            merge_keeping_all(&machine, "");
            opens(&machine, "--key-file ../bob.key");
            assert_eq!(header_files(&machine), ["cryptfs.toml", "cryptfs.toml.spare"]);
            assert_eq!(mode(machine.lower.join("cryptfs.toml")), "600");
        }
    });
}

#[test]
fn a_removed_slot_comes_back_on_nobodys_silence_whichever_side_won() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        ann.cryptfs("key remove lower --label cy").succeeds();
        add_slot(&bob, "bob", "");
        lose(&ann, &bob, "cryptfs.toml", SYNCTHING);
        lose(&bob, &ann, "cryptfs.toml", SYNCTHING);
        // Ann knows that she has removed it.
        assert_eq!(merge_setting_aside(&ann, ""), 2);
        assert_eq!(labels(&ann, ""), ["bob", "passphrase"]);

        // Bob is asked, first about cy.
        says(bob.cryptfs("key merge lower"), 1, &["\"cy\", \"bob\""]);
        let (_, output) = answer(bob.cryptfs("key merge lower --key-file ../bob.key"), ["n\r", "y\r"]);
        assert!(output.status.success());
        assert_eq!(labels(&bob, ""), ["bob", "passphrase"]);
    });
}

#[test]
fn a_header_is_merged_beneath_its_view_outside_the_folder_and_with_the_recovery_key() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        add_slot(&bob, "bob", "");
        lose(&bob, &ann, "cryptfs.toml", SYNCTHING);
        ann.cryptfs("mount lower lower").succeeds();
        says(ann.cryptfs("key list lower"), 0, &["lower/cryptfs.toml has conflict copies"]);
        merge_keeping_all(&ann, "");
        ann.cryptfs("unmount lower").succeeds();
        assert_eq!((labels(&ann, "").len(), header_files(&ann).len()), (3, 2));

        let (machine, flags) = (ann.copied_by("cp -aT", "outside"), "--header ../keys/vault");
        fs::remove_dir_all(&machine.lower).unwrap();
        let keys = sandbox.folder("keys");
        fs::write(
            sandbox.join("recovery"),
            machine.cryptfs(&format!("init lower --kdf-cost low {flags}")).succeeds(),
        )
        .unwrap();
        fs::copy(keys.join("vault"), keys.join("vault.conflict2")).unwrap();
        add_slot(&machine, "dee", flags);
        fs::copy(keys.join("vault"), keys.join("vault.conflict1")).unwrap();
        ["vault", "vault.spare"].iter().for_each(|name| fs::remove_file(keys.join(name)).unwrap());
        merge_keeping_all(&machine, &format!("{flags} --recovery-key --passphrase-file ../recovery"));
        assert_eq!(labels(&machine, flags), ["dee", "passphrase"]);
        assert_eq!(list(&keys), ["vault", "vault.spare"]);
    });
}

#[test]
fn two_slots_with_one_label_both_stay() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        for (machine, who) in [(&ann, "ann"), (&bob, "bob")] {
            fs::write(sandbox.join(who).with_extension("key"), who.repeat(16)).unwrap();
            machine.cryptfs(&format!("key add lower --kdf-cost low --new-key-file ../{who}.key")).succeeds();
        }
        lose(&bob, &ann, "cryptfs.toml", SYNCTHING);
        merge_keeping_all(&ann, "");
        assert_eq!(labels(&ann, ""), ["cy", "key-file", "key-file-2", "passphrase"]);
        // The user has vouched for both, so a rekey asks nothing.
        ann.cryptfs("rekey lower").succeeds();
        ["--key-file ../ann.key", "--key-file ../bob.key"].iter().for_each(|flags| opens(&ann, flags));
    });
}

#[test]
fn a_rekey_prevails_and_slots_from_before_it_come_only_by_name() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        add_slot(&bob, "bob", "");
        ann.cryptfs("key remove lower --label cy").succeeds();
        ann.cryptfs("rekey lower").succeeds();
        // On Bob's machine the rekey has lost the conflict, though its files have come.
        let stored = |machine: &Machine| {
            machine.lower.join(list(&machine.lower).iter().find(|it| it.len() > 50).unwrap())
        };
        fs::remove_file(stored(&bob)).unwrap();
        fs::copy(stored(&ann), ann.there(&stored(&ann), &bob)).unwrap();
        lose(&ann, &bob, "cryptfs.toml", SYNCTHING);
        lose(&bob, &ann, "cryptfs.toml", SYNCTHING);
        says(bob.cryptfs("key merge lower --key-file ../cy.key"), 12, &["wrong key"]);
        let doubt = says(bob.cryptfs("key merge lower"), 1, &["new master key"]);

        for (machine, flags) in [(&ann, ""), (&bob, hinted(&doubt))] {
            let warning = says(machine.cryptfs(&format!("key merge lower {flags}")), 0, &["\"cy\", \"bob\""]);
            assert_eq!((labels(machine, ""), header_files(machine).len()), (vec!["passphrase".into()], 4));
            let bobs = warning.split_whitespace().last().unwrap();
            says(machine.cryptfs(&format!("key merge lower --accept-key {bobs}")), 0, &["rekey: \"cy\";"]);
            assert_eq!(labels(machine, ""), ["bob", "passphrase"]);
            opens(machine, "--key-file ../bob.key");
        }
    });
}

#[test]
fn a_copy_that_does_not_authenticate_gives_no_slot_and_stays() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        add_slot(&bob, "dee", "");
        [&ann, &bob].iter().for_each(|machine| drop(machine.cryptfs("rekey lower").succeeds()));
        lose(&bob, &ann, "cryptfs.toml", SYNCTHING);
        says(ann.cryptfs("key merge lower"), 0, &["of another master key"]);
        assert!(ann.cryptfs("key merge lower").succeeds().starts_with("Nothing was merged"));
        assert_eq!((labels(&ann, ""), header_files(&ann).len()), (vec!["cy".into(), "passphrase".into()], 4));
    });
}
