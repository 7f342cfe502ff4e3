//! Giving a header a new master key.

use std::fs;
use std::sync::Arc;

use cryptfs_volume::keys::{
    Access, Dialogue, MAX_RETIRED, Placing, Refusal, Rotated, Rotation, put_slot, rotate_key,
};
use cryptfs_volume::{Error, KdfCost, Passphrase, Pricing, VolumeKey};
use zeroize::Zeroizing;

use crate::{Place, assert_fits, other_key, passphrase};

struct Nobody;

impl Dialogue for Nobody {
    fn tell(&self, _: &str) {}

    fn confirm(&self, _: &str, _: &str, _: Option<&str>) -> Option<bool> {
        None
    }

    fn ask(&self, _: &str) -> Option<String> {
        None
    }

    fn ask_secret(&self, _: &str) -> Option<Zeroizing<String>> {
        None
    }
}

fn second() -> Passphrase {
    Passphrase::new("a second member's").unwrap()
}

fn add_second(place: &Place, key: &VolumeKey) {
    let holder = Pricing::of(KdfCost::Low).unwrap().holders(&[second().into()]).unwrap().remove(0);
    let dialogue: Arc<dyn Dialogue> = Arc::new(Nobody);
    put_slot(&place.location, key, Placing::Last(None), &Access::of(holder), &dialogue).unwrap();
}

fn rotate(place: &Place, old: &VolumeKey, new: &VolumeKey, dry_run: bool) -> Result<Rotated, Error> {
    let members = &place.open()?.members(old).unwrap_or_default();
    rotate_key(&place.location, old, new, &Rotation { members, dialogue: Arc::new(Nobody), dry_run })
}

fn retired(place: &Place, key: &VolumeKey) -> Vec<[u8; 32]> {
    place.open().unwrap().retired_keys(key).unwrap().iter().map(VolumeKey::identity).collect()
}

#[test]
fn every_member_gets_the_new_key_and_the_old_one_is_retired() {
    let place = Place::new();
    let (old, new) = (place.create().unwrap().key, other_key());
    add_second(&place, &old);
    let (before, members) = (place.snapshot(), place.open().unwrap().members(&old).unwrap());
    rotate(&place, &old, &new, true).unwrap();
    assert_eq!(place.snapshot(), before);

    assert_eq!(rotate(&place, &old, &new, false).unwrap().members, members);
    for secret in [passphrase(), second()] {
        assert_eq!(place.open().unwrap().unlock(&secret).unwrap().identity(), new.identity());
    }
    assert_eq!(retired(&place, &new), [old.identity()]);
    assert_fits!(
        rotate(&place, &old, &other_key(), false),
        Err(Error::Slots { refusal: Refusal::OtherKey, .. })
    );
}

#[test]
fn a_change_that_was_cut_off_opens_and_is_finished_by_the_same_call() {
    for place in [Place::new(), Place::with_outside_header()] {
        let (old, new) = (place.create().unwrap().key, other_key());
        place.store(&old, "not moved yet");
        let old_spare = fs::read(place.location.spare_path()).unwrap();
        rotate(&place, &old, &new, false).unwrap();
        let done = place.snapshot();

        fs::write(place.location.spare_path(), old_spare).unwrap();
        assert_eq!(place.fingerprint().unwrap(), new.master.fingerprint());
        for _ in 0..2 {
            rotate(&place, &old, &new, false).unwrap();
            assert_eq!(place.open().unwrap().lineage().generation, 2);
            assert_eq!(place.snapshot(), done);
        }
    }
}

#[test]
fn a_slot_that_came_after_the_users_look_gets_no_new_key() {
    let place = Place::new();
    let old = place.create().unwrap().key;
    let members = &place.open().unwrap().members(&old).unwrap();
    add_second(&place, &old);
    let (before, rotation) =
        (place.snapshot(), Rotation { members, dialogue: Arc::new(Nobody), dry_run: false });
    assert_fits!(
        rotate_key(&place.location, &old, &other_key(), &rotation),
        Err(Error::Slots { refusal: Refusal::SlotChanged(label), .. }) if label.as_str() == "passphrase-2"
    );
    assert_eq!(place.snapshot(), before);
}

#[test]
fn past_the_cap_the_oldest_retired_key_goes() {
    let place = Place::new();
    let mut keys = vec![place.create().unwrap().key];
    for number in 0..=MAX_RETIRED {
        keys.insert(0, VolumeKey { master: cryptfs_format::MasterKey::generate(), ..keys[0].clone() });
        assert_eq!(rotate(&place, &keys[1], &keys[0], false).unwrap().dropped_oldest, number == MAX_RETIRED);
    }
    let kept: Vec<_> = keys[1..=MAX_RETIRED].iter().map(VolumeKey::identity).collect();
    assert_eq!(retired(&place, &keys[0]), kept);
}
