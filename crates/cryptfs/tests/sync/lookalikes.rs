//! Files that are named like a header or its conflict copy, and moves that meet them.

use std::fs;

use test_support::*;

use crate::conflict_names::SYNCTHING;
use crate::headers::*;
use crate::machine::Machine;

#[test]
fn a_backup_of_the_header_is_no_conflict_copy() {
    run(|sandbox| {
        let (ann, _) = two(sandbox);
        let backups = ["cryptfs copy.toml", "cryptfs-2025.toml", "cryptfs.toml.1", "cryptfs_old.toml"];
        for name in backups {
            fs::copy(ann.lower.join("cryptfs.toml"), ann.lower.join(name)).unwrap();
        }
        says(ann.cryptfs("key list lower"), 0, &[]);
        lose(&ann, &ann, "cryptfs.toml", SYNCTHING);
        says(ann.cryptfs("key merge lower"), 0, &["left alone", "cryptfs-2025.toml"]);
        assert_eq!(ann.findings(), backups.map(|name| format!("header-backup {name}")));
        says(ann.cryptfs("decrypt lower"), 1, &["would stay among the clear files"]);
    });
}

#[test]
fn another_volumes_header_is_called_so_and_the_advice_ends_the_warning() {
    run(|sandbox| {
        let (ann, _) = two(sandbox);
        // Both machines ran `init` in the synced folder.
        let stranger = Machine::unmounted(sandbox, "stranger");
        add_slot(&stranger, "dee", "");
        lose(&stranger, &ann, "cryptfs.toml", SYNCTHING);
        for line in ["key list lower", "key merge lower"] {
            let warning = says(ann.cryptfs(line), 0, &["another volume's header", "keep it", "--name"]);
            assert!(!warning.contains("merge") && !warning.contains("delete"), "{warning}");
        }
        assert!(ann.cryptfs("key merge lower").succeeds().contains("no conflict copies"));
        assert_eq!(ann.findings().iter().filter(|it| it.starts_with("other-header ")).count(), 2);

        for ending in ["toml", "toml.spare"] {
            let copy = SYNCTHING.of(&ann.lower.join(format!("cryptfs.{ending}")));
            fs::rename(copy, ann.lower.join(format!("cryptfs.dee.{ending}"))).unwrap();
        }
        says(ann.cryptfs("key list lower"), 0, &[]);
        ann.cryptfs("ls lower --name dee --key-file ../dee.key").succeeds();
    });
}

#[test]
fn a_move_waits_for_the_merge() {
    run(|sandbox| {
        let (ann, bob) = two(sandbox);
        lose(&bob, &ann, "cryptfs.toml", SYNCTHING);
        let before = walk(&ann.lower);
        for line in ["decrypt lower", "decrypt lower --force", "rekey lower"] {
            says(ann.cryptfs(line), 1, &["not merged", "cryptfs key merge"]);
        }
        assert_eq!(walk(&ann.lower), before);
        ann.cryptfs("key merge lower").succeeds();
        ann.cryptfs("decrypt lower").succeeds();
        assert_eq!(list(&ann.lower), ["note"]);
    });
}

#[test]
fn a_file_that_differs_from_the_header_only_in_case_is_no_damage() {
    run(|sandbox| {
        let storage = Quirks { case: Case::Ignored, ..Quirks::default() }.mount(sandbox, "odd");
        for name in ["CRYPTFS.TOML", "Cryptfs.toml.spare"] {
            let folder = sandbox.folder(storage.join(name));
            fs::write(folder.join(name), "mine").unwrap();
            let mut encrypt = sandbox.cryptfs();
            encrypt.arg("encrypt").arg(&folder).arg("--passphrase-file").arg(sandbox.passphrase_file());
            says(encrypt, 1, &[&format!("{name} is no header"), "ignores case", "rename"]);
            assert_holds(folder.join(name), "mine");
        }
    });
}
