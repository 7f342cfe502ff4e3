//! Giving a header a new master key.

use std::fs;

use age::NoCallbacks;
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::keys::{
    KdfBudget, KdfCost, MAX_RETIRED, NewHeader, Rotation, RotationOutcome, SlotAccess, SlotInfo,
    SlotPosition, put_slot,
};
use cryptfs_volume::{Passphrase, ReadKey};

use crate::{QUICK, TestVolume, assert_says, passphrase};

fn second() -> Passphrase {
    Passphrase::new("a second member's").unwrap()
}

/// Like the old key of a rekey that is resumed, this one does not need the header to be its own.
fn created(volume: &TestVolume) -> ReadKey {
    let new = NewHeader::generate(&QUICK, || Ok(passphrase().into())).unwrap();
    new.publish(&volume.location).unwrap();
    new.read_key(&volume.location)
}

fn add_second(volume: &TestVolume, key: &ReadKey) {
    let holder = KdfBudget::of(KdfCost::Low).unwrap().holders(&[second().into()]).unwrap().remove(0);
    let ui = NoCallbacks;
    put_slot(&volume.writable(key), SlotPosition::Last(None), &SlotAccess::of(holder), &ui).unwrap();
}

fn slot_infos(volume: &TestVolume, key: &ReadKey) -> Vec<SlotInfo> {
    volume.open().unwrap().verify(key.native().unwrap()).map(|header| header.members).unwrap_or_default()
}

fn rotation(members: &[SlotInfo]) -> Rotation<'_, NoCallbacks> {
    Rotation { members, removed: &[], ui: NoCallbacks }
}

fn rotate(volume: &TestVolume, old: &ReadKey, new: &ReadKey) -> Result<RotationOutcome> {
    rotation(&slot_infos(volume, old)).write(&volume.writable(old), &volume.writable(new))
}

fn retired(key: &ReadKey) -> Vec<[u8; 32]> {
    key.retired_keys().unwrap().iter().map(|key| key.key().identity()).collect()
}

#[test]
fn every_member_gets_the_new_key_and_the_old_one_is_retired() {
    let volume = TestVolume::new();
    let old = created(&volume);
    let new = old.successor().unwrap();
    add_second(&volume, &old);
    let (before, members) = (volume.snapshot(), slot_infos(&volume, &old));
    rotation(&members).dry_run(&old, &new).unwrap();
    assert_eq!(volume.snapshot(), before);

    assert_eq!(rotate(&volume, &old, &new).unwrap().members, members);
    for secret in [passphrase(), second()] {
        assert_eq!(volume.unlock(&secret).unwrap().key().identity(), new.key().identity());
    }
    assert_eq!(retired(&new), [old.key().identity()]);
    assert_says(
        rotate(&volume, &old, &old.successor().unwrap()).unwrap_err(),
        "the header * is of another master key",
    );
}

#[test]
fn a_change_that_was_cut_off_opens_and_is_finished_by_the_same_call() {
    for volume in [TestVolume::new(), TestVolume::with_outside_header()] {
        let old = created(&volume);
        let new = old.successor().unwrap();
        volume.store(old.native().unwrap(), "not moved yet");
        let old_spare = fs::read(volume.location.spare_path()).unwrap();
        rotate(&volume, &old, &new).unwrap();
        let done = volume.snapshot();

        fs::write(volume.location.spare_path(), old_spare).unwrap();
        assert_eq!(volume.fingerprint().unwrap(), new.key().fingerprint());
        for _ in 0..2 {
            rotate(&volume, &old, &new).unwrap();
            assert_eq!(volume.open().unwrap().lineage().generation, 2);
            assert_eq!(volume.snapshot(), done);
        }
    }
}

#[test]
fn a_slot_that_came_after_the_users_look_gets_no_new_key() {
    let volume = TestVolume::new();
    let old = created(&volume);
    let members = slot_infos(&volume, &old);
    add_second(&volume, &old);
    let before = volume.snapshot();
    assert_says(
        rotation(&members)
            .write(&volume.writable(&old), &volume.writable(&old.successor().unwrap()))
            .unwrap_err(),
        "another program has changed the slot \"passphrase-2\" of *",
    );
    assert_eq!(volume.snapshot(), before);
}

#[test]
fn past_the_cap_the_oldest_retired_key_goes() {
    let volume = TestVolume::new();
    let mut keys = vec![created(&volume)];
    for number in 0..=MAX_RETIRED {
        keys.insert(0, keys[0].successor().unwrap());
        assert_eq!(rotate(&volume, &keys[1], &keys[0]).unwrap().dropped_oldest, number == MAX_RETIRED);
    }
    let kept: Vec<_> = keys[1..=MAX_RETIRED].iter().map(|key| key.key().identity()).collect();
    assert_eq!(retired(&keys[0]), kept);
}
