//! Slots that a merge must neither bring back nor lose unasked.

use std::fs;

use test_support::*;

use crate::conflict_names::SYNCTHING;
use crate::headers::*;
use crate::terminal::answer;

#[test]
fn a_rekey_on_the_other_side_undoes_no_removal() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        bob.cryptfs("key remove lower --label cy").succeeds();
        ann.cryptfs("rekey lower").succeeds();
        lose(&bob, &ann, "cryptfs.toml", SYNCTHING);
        fs::remove_dir_all(&bob.lower).unwrap();
        sandbox.command("cp").arg("-aT").arg(&ann.lower).arg(&bob.lower).succeeds();

        let before = walk(&ann.lower);
        says(
            ann.cryptfs("key merge lower"),
            1,
            &["\"cy\"", "further `cryptfs rekey`", "`cryptfs key remove`"],
        );
        assert_eq!(walk(&ann.lower), before);
        let ([question], output) = answer(ann.cryptfs("key merge lower --key-file ../cy.key"), ["n\r"]);
        assert!(question.contains("before a rekey lacks it") && output.status.success(), "{question}");
        assert_eq!(labels(&ann, ""), ["passphrase"]);

        // Bob knows that he has removed it.
        let doubt = says(bob.cryptfs("key merge lower"), 1, &["new master key"]);
        let outcome = bob.cryptfs(&format!("key merge lower {}", hinted(&doubt))).succeeds();
        assert!(outcome.contains("further `cryptfs rekey`"), "{outcome}");
        assert_eq!(labels(&bob, ""), ["passphrase"]);
    });
}

#[test]
fn only_a_clear_no_drops_a_slot_and_its_copy_is_kept() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        for (machine, who) in [(&ann, "ann"), (&bob, "bob")] {
            fs::write(sandbox.join(who).with_extension("key"), who.repeat(16)).unwrap();
            let line = format!("key change lower --label cy --kdf-cost low --new-key-file ../{who}.key");
            machine.cryptfs(&line).succeeds();
        }
        lose(&bob, &ann, "cryptfs.toml", SYNCTHING);
        let merge = || ann.cryptfs("key merge lower --key-file ../ann.key");
        says(merge(), 1, &["\"cy\" (in cryptfs.toml, opened by your secret), \"cy\" (in cryptfs.sync-"]);

        let before = walk(&ann.lower);
        let ([ours, theirs, ..], output) = answer(merge(), ["y\r", "\r", "maybe\r", "\x04"]);
        assert!(ours.contains("your secret") && !theirs.contains("your secret"), "{ours}{theirs}");
        assert_eq!((output.status.code(), walk(&ann.lower)), (Some(1), before));

        assert!(answer(merge(), ["y\r", "n\r"]).1.status.success());
        says(ann.cryptfs("cat lower note --key-file ../bob.key"), 12, &["wrong key"]);
        let findings = ann.findings();
        let aside = Vec::from_iter(findings.iter().filter_map(|it| it.strip_prefix("header-backup ")));
        assert_eq!((aside.len(), findings.len()), (2, 2), "{findings:#?}");
        opens(&ann, &format!("--key-file ../bob.key --header lower/{}", aside[0]));
    });
}
