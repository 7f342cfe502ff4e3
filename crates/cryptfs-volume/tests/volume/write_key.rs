//! The checks between a key that reads and one that writes.

use std::fs;

use cryptfs_format::marker::{MarkerHead, MoveKind};
use cryptfs_volume::unlock_with_recovery_key;

use crate::{TestVolume, assert_fits, assert_says, other_key, passphrase};

#[test]
fn a_key_whose_header_has_been_replaced_does_not_write_unless_it_is_the_recovery_key() {
    let (volume, other) = (TestVolume::new(), TestVolume::new());
    let created = volume.create().unwrap();
    let recovered = unlock_with_recovery_key(&volume.scan(), &created.recovery_key()).unwrap();
    let unlocked = volume.unlock(&passphrase()).unwrap();
    other.create().unwrap();

    fs::copy(other.location.header_path(), volume.location.header_path()).unwrap();
    assert_fits!(unlocked.for_writing(&volume.scan()), Ok(_));
    fs::copy(other.location.header_path(), volume.location.spare_path()).unwrap();
    assert_says(
        unlocked.for_writing(&volume.scan()).unwrap_err(),
        "the volume in * has changed its key meanwhile",
    );
    assert_says(
        created.read_key(&volume.location).for_writing(&volume.scan()).unwrap_err(),
        "the volume in * has changed its key meanwhile",
    );
    assert_fits!(recovered.for_writing(&volume.scan()), Ok(_));
}

#[test]
fn a_key_with_a_part_in_a_move_under_any_name_writes_only_for_that_move() {
    let volume = TestVolume::new();
    let master = volume.create().unwrap().key().master.clone();
    let key = volume.unlock(&passphrase()).unwrap();
    let marker = volume.location.dir().join("cryptfs.other.moving");
    assert_says(
        key.for_unfinished_move(&volume.scan()).unwrap_err(),
        "the volume in * has changed its key meanwhile",
    );

    fs::write(&marker, MarkerHead::new(MoveKind::Decrypt, &other_key().master, None).to_bytes()).unwrap();
    assert_fits!(key.for_writing(&volume.scan()), Ok(_));
    fs::write(&marker, MarkerHead::new(MoveKind::Decrypt, &master, None).to_bytes()).unwrap();
    assert_says(
        key.for_writing(&volume.scan()).unwrap_err(),
        "* is shut, as it has an unfinished `cryptfs decrypt`",
    );
    fs::rename(&marker, volume.location.marker_path()).unwrap();
    assert_fits!(key.for_unfinished_move(&volume.scan()), Ok(_));
}
