use std::fs::{self, File};

use cryptfs_volume::{Damage, Error, HeaderFault, Passphrase};
use rustix::fs::{CWD, Mode};

use crate::{Place, assert_fits, edit, other_key};

#[test]
fn a_wrong_passphrase_is_refused() {
    let place = Place::new();
    place.create().unwrap();
    let volume = place.open().unwrap();
    assert!(volume.spare_in_use().is_none() && volume.check_memory().is_ok());
    let wrong = volume.unlock(&Passphrase::new("another").unwrap());
    assert_fits!(wrong, Err(Error::WrongPassphrase { path }) if path == place.location.header_path());
}

#[test]
fn no_volume_is_told_from_a_lost_header() {
    let place = Place::new();
    assert_fits!(place.open(), Err(Error::NoVolume { .. }));
    place.put("notes.txt");
    assert_fits!(place.open(), Err(Error::NoVolume { .. }));
    place.store(&other_key(), "file");
    assert_fits!(place.open(), Err(Error::HeaderMissing { .. }));

    let place = Place::with_outside_header();
    place.create().unwrap();
    place.remove_headers();
    assert_fits!(place.open(), Err(Error::HeaderMissing { path, .. }) if path.ends_with("key"));
}

#[test]
fn the_spare_stands_in_and_nothing_is_written() {
    for place in [Place::new(), Place::with_outside_header()] {
        let fingerprint = place.create().unwrap().key.master.fingerprint();
        let header = place.location.header_path();
        let open = || {
            assert_eq!(place.fingerprint().unwrap(), fingerprint);
            place.open().unwrap()
        };

        edit(&header, "passes = 1", "passes = 2");
        let before = place.snapshot();
        let volume = open();
        let used = volume.spare_in_use().unwrap();
        assert_eq!((&used.header, &used.spare), (&header, &place.location.spare_path()));
        assert_fits!(&used.fault, HeaderFault::Damaged(Damage::Checksum));
        assert_eq!(place.snapshot(), before);

        File::create(&header).unwrap().set_len(1 << 36).unwrap();
        assert_fits!(&open().spare_in_use().unwrap().fault, HeaderFault::Damaged(Damage::TooLarge));
        fs::remove_file(&header).unwrap();
        assert_fits!(&open().spare_in_use().unwrap().fault, HeaderFault::Missing);
        rustix::fs::mkfifoat(CWD, &header, Mode::RUSR | Mode::WUSR).unwrap();
        assert_fits!(&open().spare_in_use().unwrap().fault, HeaderFault::NotAFile);
    }
}

#[test]
fn with_both_copies_damaged_the_error_names_one_that_exists() {
    let place = Place::new();
    place.create().unwrap();
    let (header, spare) = (place.location.header_path(), place.location.spare_path());
    fs::write(&header, "").unwrap();
    fs::write(&spare, "junk").unwrap();
    assert_fits!(place.open(), Err(Error::HeaderDamaged { path, .. }) if path == header);
    fs::remove_file(&header).unwrap();
    assert_fits!(place.open(), Err(Error::HeaderDamaged { path, .. }) if path == spare);
    std::os::unix::fs::symlink(&header, &header).unwrap();
    assert_fits!(place.open(), Err(Error::Io { path, .. }) if path == header);
}

#[test]
fn a_newer_header_is_refused_though_its_spare_would_open() {
    let place = Place::new();
    place.create().unwrap();
    edit(&place.location.header_path(), "format = 1", "format = 2\nnovelty = 1");
    assert_fits!(place.open(), Err(Error::NewerFormat { format: 2, .. }));
}

#[test]
fn a_flipped_bit_in_the_format_number_is_damage_and_the_spare_stands_in() {
    let place = Place::new();
    place.create().unwrap();
    edit(&place.location.header_path(), "format = 1", "format = 3");
    let volume = place.open().unwrap();
    assert_fits!(&volume.spare_in_use().unwrap().fault, HeaderFault::Damaged(Damage::Checksum));
}

#[test]
fn an_outside_header_must_fit_the_stored_names() {
    let place = Place::with_outside_header();
    let key = place.create().unwrap().key;
    place.put("notes.txt");
    let orphaned = place.store(&key, &"gone".repeat(50));
    fs::remove_file(place.location.dir.join(orphaned)).unwrap();
    assert_eq!(place.fingerprint().unwrap(), key.master.fingerprint());

    place.store(&other_key(), "theirs");
    assert_fits!(place.fingerprint(), Err(Error::ForeignHeader { .. }));
    place.store(&key, "ours");
    assert_eq!(place.fingerprint().unwrap(), key.master.fingerprint());
}
