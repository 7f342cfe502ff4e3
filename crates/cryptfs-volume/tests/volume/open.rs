use std::fs::{self, File};

use cryptfs_volume::{HeaderDamage, HeaderFault, Passphrase};
use rustix::fs::{CWD, Mode};

use crate::{TestVolume, assert_fits, assert_says, edit, other_key};

#[test]
fn a_wrong_passphrase_is_refused() {
    let volume = TestVolume::new();
    volume.create().unwrap();
    let header = volume.open().unwrap();
    assert!(header.spare_in_use.is_none());
    let wrong = volume.unlock(&Passphrase::new("another").unwrap());
    assert_says(
        wrong.unwrap_err(),
        &format!("wrong passphrase for {}", volume.location.header_path().display()),
    );
}

#[test]
fn no_volume_is_told_from_a_lost_header() {
    let volume = TestVolume::new();
    assert_says(volume.open().unwrap_err(), "there is no volume in *");
    volume.put("notes.txt");
    assert_says(volume.open().unwrap_err(), "there is no volume in *");
    volume.store(&other_key(), "file");
    assert_says(volume.open().unwrap_err(), "the header * is missing");

    let volume = TestVolume::with_outside_header();
    volume.create().unwrap();
    volume.remove_headers();
    assert_says(volume.open().unwrap_err(), "the header */key is missing");
}

#[test]
fn the_spare_stands_in_and_nothing_is_written() {
    for volume in [TestVolume::new(), TestVolume::with_outside_header()] {
        let fingerprint = volume.create().unwrap().key().master.fingerprint();
        let header = volume.location.header_path();
        let open = || {
            assert_eq!(volume.fingerprint().unwrap(), fingerprint);
            volume.open().unwrap()
        };

        edit(&header, "passes = 1", "passes = 2");
        let before = volume.snapshot();
        let active = open();
        let used = active.spare_in_use.unwrap();
        assert_eq!((&used.header, &used.spare), (&header, &volume.location.spare_path()));
        assert_fits!(&used.fault, HeaderFault::Damaged(HeaderDamage::Checksum));
        assert_eq!(volume.snapshot(), before);

        File::create(&header).unwrap().set_len(1 << 36).unwrap();
        assert_fits!(&open().spare_in_use.unwrap().fault, HeaderFault::Damaged(HeaderDamage::TooLarge));
        fs::remove_file(&header).unwrap();
        assert_fits!(&open().spare_in_use.unwrap().fault, HeaderFault::Missing);
        rustix::fs::mkfifoat(CWD, &header, Mode::RUSR | Mode::WUSR).unwrap();
        assert_fits!(&open().spare_in_use.unwrap().fault, HeaderFault::NotAFile);
    }
}

#[test]
fn with_both_copies_damaged_the_error_names_one_that_exists() {
    let volume = TestVolume::new();
    volume.create().unwrap();
    let (header, spare) = (volume.location.header_path(), volume.location.spare_path());
    fs::write(&header, "").unwrap();
    fs::write(&spare, "junk").unwrap();
    assert_says(volume.open().unwrap_err(), &format!("the header {} is damaged: *", header.display()));
    fs::remove_file(&header).unwrap();
    assert_says(volume.open().unwrap_err(), &format!("the header {} is damaged: *", spare.display()));
    std::os::unix::fs::symlink(&header, &header).unwrap();
    assert_says(volume.open().unwrap_err(), &format!("cannot use {}: *", header.display()));
}

#[test]
fn a_newer_header_is_refused_though_its_spare_would_open() {
    let volume = TestVolume::new();
    volume.create().unwrap();
    edit(&volume.location.header_path(), "format = 1", "format = 2\nnovelty = 1");
    assert_says(volume.open().unwrap_err(), "the header * is of format 2, which is newer than this program");
}

#[test]
fn a_flipped_bit_in_the_format_number_is_damage_and_the_spare_stands_in() {
    let volume = TestVolume::new();
    volume.create().unwrap();
    edit(&volume.location.header_path(), "format = 1", "format = 3");
    let header = volume.open().unwrap();
    assert_fits!(&header.spare_in_use.unwrap().fault, HeaderFault::Damaged(HeaderDamage::Checksum));
}

#[test]
fn an_outside_header_must_fit_the_stored_names() {
    let volume = TestVolume::with_outside_header();
    let key = volume.create().unwrap().key().clone();
    volume.put("notes.txt");
    let orphaned = volume.store(&key, &"gone".repeat(50));
    fs::remove_file(volume.location.dir().join(orphaned)).unwrap();
    assert_eq!(volume.fingerprint().unwrap(), key.master.fingerprint());

    volume.store(&other_key(), "theirs");
    assert_says(volume.fingerprint().unwrap_err(), "the header * does not belong to the files in *");
    volume.store(&key, "ours");
    assert_eq!(volume.fingerprint().unwrap(), key.master.fingerprint());
}
