//! Configs that seem to fit the stored files, and whose key is not proven well enough to write with.

use std::fs;
use std::path::Path;

use cryptfs_format::gocryptfs::config::Config;
use cryptfs_format::gocryptfs::name::{FolderIv, NameCipher};
use cryptfs_format::marker::{MarkerHead, MoveKind, Phase};
use test_support::{Shell, as_root};

use super::{CONFIG, MOUNT, assert_read_only, assert_writable, empty, make, master_key, samples};
use crate::check::fixture::put;

const OTHERS: &str = "mount lower view --header other/gocryptfs.conf";
const RECOVER: &str = "mount lower view --recovery-key";

/// A name for the root of `lower` that the key of `other` opens too, by chance.
fn lucky_name(shell: &Shell) -> String {
    let passphrase = fs::read_to_string(shell.sandbox.passphrase_file()).unwrap();
    let [ours, theirs] = [CONFIG, "other/gocryptfs.conf"].map(|path| {
        let config = Config::parse(shell.read(path).as_bytes()).unwrap();
        NameCipher::new(&config.unlock(passphrase.lines().next().unwrap().as_bytes()).unwrap())
    });
    let iv = FolderIv::parse(&fs::read(shell.path("lower/gocryptfs.diriv")).unwrap()).unwrap();
    let is_lucky = |name: &String| theirs.open(iv, ours.seal(iv, name.as_bytes()).entry.as_bytes()).is_ok();
    (0..100_000).map(|number| number.to_string()).find(is_lucky).unwrap()
}

#[test]
fn one_name_that_opens_by_chance_proves_no_config() {
    as_root(|shell| {
        empty(shell, "other", "");
        for files in [0, 1, 10] {
            make(shell, "lower", "", |view| {
                let folder = view.join(lucky_name(shell));
                fs::create_dir(&folder).unwrap();
                (0..files).for_each(|number| put(&folder, number.to_string(), "text"));
            });
            let refused = |line| shell.unchanged_by(|| shell.run(line)).fails(1, &["does not belong"]);
            let read_only = |line, why| {
                assert_read_only(shell, shell.run(line), why);
                shell.ok("unmount view");
            };
            if files == 0 {
                read_only(OTHERS, "too little is stored");
                continue;
            }
            refused(OTHERS);
            shell.write(CONFIG, shell.read("other/gocryptfs.conf"));
            if files == 1 { read_only(MOUNT, "most of the files") } else { refused(MOUNT) }
        }
    });
}

#[test]
fn a_master_key_does_not_write_with_a_limit_that_stored_names_contradict() {
    as_root(|shell| {
        let deep = format!("folder/{}", "n".repeat(100));
        for (ours, theirs) in [("-longnamemax 62", ""), ("", "-longnamemax 62")] {
            empty(shell, "other", theirs);
            let key = master_key(&make(shell, "lower", ours, |view| put(view, &deep, "text")).1);
            assert_writable(shell, shell.run_with(RECOVER, &key));
            shell.ok("unmount view");

            shell.write(CONFIG, shell.read("other/gocryptfs.conf"));
            assert_read_only(shell, shell.run_with(RECOVER, &key), "-longnamemax");
            assert_eq!(shell.read(&format!("view/{deep}")), "text");
            shell.ok("unmount view");
        }
    });
}

#[test]
fn plain_names_are_not_written_beside_encrypted_ones() {
    as_root(|shell| {
        let (_, volume) = make(shell, "lower", "", samples);
        let mut config: serde_json::Value = serde_json::from_str(&shell.read(CONFIG)).unwrap();
        config["FeatureFlags"] = serde_json::json!(["HKDF", "GCMIV128", "PlaintextNames"]);
        shell.write(CONFIG, config.to_string());
        fs::remove_file(shell.path("lower/gocryptfs.diriv")).unwrap();
        for mounted in
            [&|| shell.run(MOUNT), &|| shell.run_with(RECOVER, master_key(&volume))] as [&dyn Fn() -> _; 2]
        {
            assert_read_only(shell, mounted(), "says that names are not encrypted");
            shell.ok("unmount view");
        }

        let of_the_same_lengths = |view: &Path| {
            put(view, "My_Holiday_Photos_2024", "text");
            put(view, "0123456789abcdef".repeat(4), "text");
        };
        make(shell, "lower", "-plaintextnames", of_the_same_lengths);
        assert_writable(shell, shell.run(MOUNT));
    });
}

#[test]
fn files_that_a_decrypt_has_moved_do_not_keep_it_from_going_on() {
    as_root(|shell| {
        // Once decrypted, these look like stored files of another key.
        make(shell, "other", "", |view| put(view, "note", "text"));
        let stored = fs::read_dir(shell.path("other")).unwrap().map(|entry| entry.unwrap().path());
        let nested =
            stored.filter(|path| !path.file_name().unwrap().to_string_lossy().starts_with("gocryptfs."));
        let nested = nested.map(|path| fs::read(path).unwrap()).next().unwrap();
        make(shell, "lower", "", |view| put(view, "left", "text"));
        fs::rename(shell.path(CONFIG), shell.path("outside.conf")).unwrap();
        (0..3).for_each(|number| put(&shell.path("lower"), format!("moved {number}"), &nested));
        assert_read_only(shell, shell.run("mount lower view --header outside.conf"), "most of the files");
        shell.ok("unmount view");
        let passphrase = fs::read_to_string(shell.sandbox.passphrase_file()).unwrap();
        let config = Config::parse(shell.read("outside.conf").as_bytes()).unwrap();
        let key = config.unlock(passphrase.lines().next().unwrap().as_bytes()).unwrap();
        let mut head = MarkerHead::new(MoveKind::Decrypt, &key.master, None);
        (head.phase, head.from_gocryptfs) = (Phase::Moving, true);
        fs::write(shell.path("lower/cryptfs.moving"), head.to_bytes()).unwrap();

        shell.ok("decrypt lower --header outside.conf --yes");
        assert_eq!(shell.read("lower/left"), "text");
        assert_eq!(fs::read(shell.path("lower/moved 0")).unwrap(), nested);
    });
}
