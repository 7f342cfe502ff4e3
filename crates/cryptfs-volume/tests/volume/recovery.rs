use std::fs;

use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::{RecoveryKey, unlock_with_recovery_key};
use rustix::fs::{CWD, Mode};

use crate::{TestVolume, assert_fits, assert_says, edit, other_key};

fn recover(volume: &TestVolume, key: &RecoveryKey) -> Result<()> {
    let recovered = unlock_with_recovery_key(&volume.scan(), key)?;
    assert_eq!(RecoveryKey::new(recovered.native()?).to_text(), key.to_text());
    Ok(())
}

#[test]
fn a_sound_header_vouches_for_its_own_key_only() {
    let volume = TestVolume::new();
    let created = volume.create().unwrap();
    assert_fits!(recover(&volume, &created.recovery_key()), Ok(()));
    assert_says(
        recover(&volume, &RecoveryKey::new(&other_key())).unwrap_err(),
        "this is not the recovery key of *",
    );
}

#[test]
fn without_a_header_one_stored_name_vouches() {
    for name in ["short".into(), "long".repeat(50)] {
        let volume = TestVolume::new();
        let created = volume.create().unwrap();
        volume.store(created.key(), &name);
        volume.store(&other_key(), "theirs");
        volume.remove_headers();
        let before = volume.snapshot();
        assert_fits!(recover(&volume, &created.recovery_key()), Ok(()));
        assert_says(
            recover(&volume, &RecoveryKey::new(&other_key())).unwrap_err(),
            "this is not the recovery key of *",
        );
        assert_eq!(volume.snapshot(), before);
    }
}

#[test]
fn a_damaged_or_replaced_header_does_not_shut_it_out_but_a_newer_one_does() {
    let (volume, other) = (TestVolume::new(), TestVolume::new());
    let created = volume.create().unwrap();
    other.create().unwrap();
    volume.store(created.key(), "file");
    volume.remove_headers();
    let header = volume.location.header_path();

    fs::write(&header, "junk").unwrap();
    assert_fits!(recover(&volume, &created.recovery_key()), Ok(()));
    fs::copy(other.location.header_path(), &header).unwrap();
    assert_fits!(recover(&volume, &created.recovery_key()), Ok(()));
    edit(&header, "format = 1", "format = 2\nnovelty = 1");
    assert_says(
        recover(&volume, &created.recovery_key()).unwrap_err(),
        "the header * is of format *, which is newer than this program",
    );
}

#[test]
fn with_nothing_to_vouch_for_it_it_is_not_used() {
    let volume = TestVolume::new();
    let created = volume.create().unwrap();
    volume.remove_headers();
    assert_says(recover(&volume, &created.recovery_key()).unwrap_err(), "there is no volume in *");
    volume.put("cryptfs.toml");
    assert_says(recover(&volume, &created.recovery_key()).unwrap_err(), "the header * is damaged: *");
}

#[test]
fn it_does_not_carry_an_outside_header_into_another_volume() {
    let volume = TestVolume::with_outside_header();
    let created = volume.create().unwrap();
    volume.store(&other_key(), "theirs");
    assert_says(recover(&volume, &created.recovery_key()).unwrap_err(), "this is not the recovery key of *");
}

#[test]
fn a_pipe_in_place_of_a_side_file_does_not_block() {
    let volume = TestVolume::new();
    let created = volume.create().unwrap();
    let side =
        volume.location.dir().join(volume.store(created.key(), &"long".repeat(50))).with_extension("name");
    volume.remove_headers();
    fs::remove_file(&side).unwrap();
    rustix::fs::mkfifoat(CWD, &side, Mode::RUSR | Mode::WUSR).unwrap();
    assert_says(recover(&volume, &created.recovery_key()).unwrap_err(), "this is not the recovery key of *");
}
