//! Logins and the records of volumes.

use std::fs::{self, File};
use std::os::unix::fs::chown;

use cryptfs_format::header::Header;
use cryptfs_format::{MasterKey, Passphrase, VolumeKey};
use rustix::mount::mount_bind;

use crate::machine::{Machine, PASSWORD, VAULT, run};

/// Gives the header in `~/dir` a new key, as another member could, and returns the flag that accepts it.
fn rotate(machine: &Machine, dir: &str) -> String {
    let path = machine.home(dir).join("cryptfs.toml");
    let header = Header::parse(&fs::read(&path).unwrap()).unwrap();
    let (_, old) = header.open_slot(&Passphrase::new(PASSWORD).unwrap(), u64::MAX).unwrap();
    let new = VolumeKey { master: MasterKey::generate(), ..old.clone() };
    fs::write(path, header.rotated(&old, &new, &|_, _| unreachable!()).unwrap().to_text()).unwrap();
    format!("--accept-key {:032x}", u128::from_be_bytes(new.master.fingerprint()))
}

#[test]
fn a_login_goes_on_without_a_volume_whose_key_is_new_and_says_how_to_accept_it() {
    run(|machine| {
        machine.with_vault(VAULT);
        machine.log_in(PASSWORD).is_quiet();
        machine.log_out();
        machine.cryptfs("unmount", &machine.home("Clear"), &[]).passes();

        let accept = rotate(machine, "Vault");
        machine.log_in(PASSWORD).tells(&["new master key", "cryptfs key list", &accept]);
        machine.assert_locked("Clear");
        machine.user.run(|| {
            let mut list = machine.sandbox.cryptfs();
            list.args(["key", "list"]).args(accept.split(' ')).arg(machine.home("Vault")).env_remove("HOME");
            assert!(
                list.stdin(File::open(machine.sandbox.passphrase_file()).unwrap())
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        });
        machine.log_in(PASSWORD).is_quiet();
        machine.assert_open("Clear");
    });
}

#[test]
fn a_home_that_is_a_view_has_records_only_where_root_has_made_a_folder() {
    run(|machine| {
        mount_bind(machine.sandbox.tmpfs("var", 1), "/var/lib").unwrap();
        machine.user.run(|| machine.sandbox.volume(machine.home("")));
        machine.administrators_list("[[volume]]\ndir = '~'\n");
        let visit = || {
            machine.log_in(PASSWORD).is_quiet();
            machine.log_out();
            machine.cryptfs("unmount", &machine.home(""), &[]).passes();
        };
        visit();
        assert!(!machine.home(".local").exists(), "clear files in the lower folder");

        let folder = format!("/var/lib/cryptfs/{}", machine.user.uid);
        fs::create_dir_all(&folder).unwrap();
        chown(folder, Some(machine.user.uid), None).unwrap();
        visit();
        let accept = rotate(machine, "");
        machine.log_in(PASSWORD).tells(&["new master key", &accept]);
    });
}
