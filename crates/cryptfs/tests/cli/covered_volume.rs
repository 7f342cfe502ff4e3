//! Reaching a volume beneath the view that covers it, through a descriptor from before the mount.

use std::path::Path;

use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::gocryptfs::{self, MasterKey};
use cryptfs_volume::keys::change_passphrase;
use cryptfs_volume::{
    Format, Location, LockedVolume, Passphrase, ReadKey, RecoveryKey, RootScan, Secrets, UnlockMethod,
};
use test_support::{PASSPHRASE, Shell, as_both};

/// The tests' passphrase, for the library.
struct FixedSecrets;

impl Secrets for FixedSecrets {
    fn passphrase(&self, _: &Path) -> Result<Passphrase> {
        Ok(Passphrase::new(PASSPHRASE).unwrap())
    }

    fn raw_passphrase(&self, _: &Path) -> Result<gocryptfs::RawPassphrase> {
        Ok(gocryptfs::RawPassphrase::from_file_bytes(PASSPHRASE.as_bytes()).unwrap())
    }

    fn recovery_key(&self, _: &Path) -> Result<RecoveryKey> {
        unreachable!("a passphrase was offered")
    }

    fn master_key(&self, _: &Path) -> Result<MasterKey> {
        unreachable!("a passphrase was offered")
    }
}

/// The key of a volume of either format that has the tests' passphrase.
pub fn unlock(location: &Location) -> ReadKey {
    let volume = LockedVolume::open(&RootScan::new(location).unwrap(), UnlockMethod::Slots).unwrap();
    volume.unlock(&FixedSecrets).unwrap().0
}

fn while_covered(shell: &Shell, lower: &str, work: impl FnOnce(&Location)) {
    let location = Location::of(shell.path(lower));
    let location = location.with_root(&location.root().unwrap());
    assert_eq!(shell.run(&format!("mount --force {lower}")).code, Some(0));
    shell.write(format!("{lower}/note"), "text");
    work(&location);
    shell.ok(&format!("unmount {lower}"));
}

#[test]
fn a_covered_volume_of_either_format_unlocks_and_a_native_one_takes_a_new_passphrase() {
    as_both(|shell| {
        shell.ok("init native --kdf-cost low");
        shell.sandbox.gocryptfs_volume(shell.path("theirs"), "");
        for (lower, format) in [("native", Format::Native), ("theirs", Format::Gocryptfs)] {
            while_covered(shell, lower, |location| {
                let key = unlock(location);
                assert_eq!(key.key().format(), format);
                assert!(key.doubt().is_none(), "{:?}", key.doubt());
            });
        }
        let [old, new] = [PASSPHRASE, "the next one"].map(|text| Passphrase::new(text).unwrap());
        while_covered(shell, "native", |it| drop(change_passphrase(it, &old, &new).unwrap()));
        shell.run("mount native").fails(12, &["wrong passphrase"]);
        shell.run_with("mount native", "the next one").quiet_success();
        assert_eq!(shell.read("native/note"), "text");
    });
}
