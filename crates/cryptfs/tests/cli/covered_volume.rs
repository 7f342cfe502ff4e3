//! Reaching a volume beneath the view that covers it, through a descriptor from before the mount.

use cryptfs_volume::keys::change_passphrase;
use cryptfs_volume::{Format, Location, Passphrase, ReadKey, RootScan};
use test_support::{PASSPHRASE, Shell, as_both, unlock_with_passphrase};

/// The key of a volume of either format that has the tests' passphrase.
pub fn unlock(location: &Location) -> ReadKey {
    unlock_with_passphrase(&RootScan::new(location).unwrap(), &Passphrase::new(PASSPHRASE).unwrap()).unwrap()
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
