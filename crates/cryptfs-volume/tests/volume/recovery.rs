use std::fs;

use cryptfs_volume::{Error, RecoveryKey, unlock_with_recovery_key};
use rustix::fs::{CWD, Mode};

use crate::{Place, assert_fits, edit, other_key};

fn recover(place: &Place, key: &RecoveryKey) -> Result<(), Error> {
    let recovered = unlock_with_recovery_key(&place.location, key)?;
    assert_eq!(RecoveryKey::new(&recovered).to_text(), key.to_text());
    Ok(())
}

#[test]
fn a_sound_header_vouches_for_its_own_key_only() {
    let place = Place::new();
    let created = place.create().unwrap();
    assert_fits!(recover(&place, &created.recovery_key), Ok(()));
    assert_fits!(recover(&place, &RecoveryKey::new(&other_key())), Err(Error::WrongRecoveryKey { .. }));
}

#[test]
fn without_a_header_one_stored_name_vouches() {
    for name in ["short".into(), "long".repeat(50)] {
        let place = Place::new();
        let created = place.create().unwrap();
        place.store(&created.key, &name);
        place.store(&other_key(), "theirs");
        place.remove_headers();
        let before = place.snapshot();
        assert_fits!(recover(&place, &created.recovery_key), Ok(()));
        assert_fits!(recover(&place, &RecoveryKey::new(&other_key())), Err(Error::WrongRecoveryKey { .. }));
        assert_eq!(place.snapshot(), before);
    }
}

#[test]
fn a_damaged_or_replaced_header_does_not_shut_it_out_but_a_newer_one_does() {
    let (place, other) = (Place::new(), Place::new());
    let created = place.create().unwrap();
    other.create().unwrap();
    place.store(&created.key, "file");
    place.remove_headers();
    let header = place.location.header_path();

    fs::write(&header, "junk").unwrap();
    assert_fits!(recover(&place, &created.recovery_key), Ok(()));
    fs::copy(other.location.header_path(), &header).unwrap();
    assert_fits!(recover(&place, &created.recovery_key), Ok(()));
    edit(&header, "format = 1", "format = 2\nnovelty = 1");
    assert_fits!(recover(&place, &created.recovery_key), Err(Error::NewerFormat { .. }));
}

#[test]
fn with_nothing_to_vouch_for_it_it_is_not_used() {
    let place = Place::new();
    let created = place.create().unwrap();
    place.remove_headers();
    assert_fits!(recover(&place, &created.recovery_key), Err(Error::NoVolume { .. }));
    place.put("cryptfs.toml");
    assert_fits!(recover(&place, &created.recovery_key), Err(Error::HeaderDamaged { .. }));
}

#[test]
fn it_does_not_carry_an_outside_header_into_another_volume() {
    let place = Place::with_outside_header();
    let created = place.create().unwrap();
    place.store(&other_key(), "theirs");
    assert_fits!(recover(&place, &created.recovery_key), Err(Error::WrongRecoveryKey { .. }));
}

#[test]
fn a_pipe_in_place_of_a_side_file_does_not_block() {
    let place = Place::new();
    let created = place.create().unwrap();
    let side = place.location.dir.join(place.store(&created.key, &"long".repeat(50))).with_extension("name");
    place.remove_headers();
    fs::remove_file(&side).unwrap();
    rustix::fs::mkfifoat(CWD, &side, Mode::RUSR | Mode::WUSR).unwrap();
    assert_fits!(recover(&place, &created.recovery_key), Err(Error::WrongRecoveryKey { .. }));
}
