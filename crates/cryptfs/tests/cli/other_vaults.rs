//! The vaults of programs whose formats Cryptfs does not read.

use test_support::{Shell, as_root};

/// The start of an eCryptfs file: its size, and two words whose XOR is the marker.
const ECRYPTFS_FILE: &[u8] = b"\0\0\0\0\0\0\0\x05\x01\x02\x03\x04\x3d\x83\xb4\xf1\x03\0\0\x02";
const ECRYPTFS_NAME: &str =
    "ECRYPTFS_FNEK_ENCRYPTED.FWZB1tuBWdoRP-ZVbv2fIiyuTMuXJ8ikxTLFnYSCgBVz7hGp6uqQ9a2bqk--";

const VAULTS: [(&str, &[&str]); 8] = [
    // The second name is shaped like a native one, as if a header had been lost.
    ("EncFS", &[".encfs6.xml", "oodIboPikkvjaJ5enxjBBoSZMCNpUOYYryXwvVobw8PT0GhkoYNMx1c"]),
    ("Cryptomator", &["vault.cryptomator", "d/BZ/R4VZSS5PEF7TU3PMFIMON5GJRNBDWA/dirid.c9r"]),
    ("Cryptomator", &["masterkey.cryptomator", "d/BZ/R4VZSS5PEF7TU3PMFIMON5GJRNBDWA/dirid.c9r"]),
    ("CryFS", &["cryfs.config", "A1F/0123456789ABCDEF0123456789ABC"]),
    ("securefs", &[".securefs.json"]),
    ("securefs", &[".config.pb"]),
    ("eCryptfs", &[ECRYPTFS_NAME]),
    ("eCryptfs", &["letter.txt", "papers/bill.txt"]),
];

fn make(shell: &Shell, folder: &str, (program, files): (&str, &[&str])) {
    let contents = if program == "eCryptfs" { ECRYPTFS_FILE } else { b"ciphertext" };
    files.iter().for_each(|file| shell.write(format!("{folder}/{file}"), contents));
}

#[test]
fn each_is_named_with_the_way_over_and_left_as_it_is() {
    as_root(|shell| {
        shell.as_user(|shell| {
            for (number, vault) in VAULTS.into_iter().enumerate() {
                make(shell, &number.to_string(), vault);
                for line in [
                    "encrypt @",
                    "encrypt @ --header key",
                    "mount @ view",
                    "mount --init @ view",
                    "init @",
                    "ls @",
                    "check @",
                ] {
                    let words = [&format!("a vault of {}", vault.0), "cryptfs import"];
                    shell.refuses(&line.replace('@', &number.to_string()), &words);
                }
            }
            shell.ok("encrypt 0 --kdf-cost low --force");
            assert_eq!(shell.ok("cat 0 .encfs6.xml"), "ciphertext");
        })
    });
}

#[test]
fn clear_files_beside_a_vault_or_a_stray_part_of_one_are_encrypted() {
    as_root(|shell| {
        for (number, vault) in VAULTS.into_iter().enumerate() {
            make(shell, &format!("home/{number}"), vault);
        }
        make(shell, "parent/.Private", VAULTS[6]);
        for file in [
            "home/note",
            "home/masterkey.cryptomator",
            "strays/a",
            "strays/b",
            &format!("strays/{ECRYPTFS_NAME}"),
        ] {
            shell.write(file, "clear");
        }
        for folder in ["home", "parent", "strays"] {
            shell.ok(&format!("encrypt {folder} --kdf-cost low"));
        }
        assert_eq!(shell.ok("cat home note 0/.encfs6.xml"), "clearciphertext");
    });
}
