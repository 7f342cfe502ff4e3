use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Barrier;
use std::thread;

use cryptfs_volume::keys::{CreateOptions, create};
use cryptfs_volume::{Cipher, Error, Location, NameLimit};

use crate::{QUICK, TestVolume, assert_fits, other_key, passphrase};

/// The error that comes before any prompt and leaves everything as it was.
fn refusal(volume: &TestVolume) -> Error {
    let before = volume.snapshot();
    let error = create::<Error>(&volume.location, &QUICK, || panic!("asked for a passphrase")).unwrap_err();
    assert_eq!(volume.snapshot(), before);
    error
}

#[test]
fn it_makes_private_folders_a_header_and_a_spare() {
    let mut volume = TestVolume::new();
    let parent = volume.location.dir().to_owned();
    volume.location = Location::of(parent.join("inner"));
    let created = volume.create().unwrap();

    let (dir, header, spare) =
        (volume.location.dir(), volume.location.header_path(), volume.location.spare_path());
    assert_eq!([&header, &spare], [&dir.join("cryptfs.toml"), &dir.join("cryptfs.toml.spare")]);
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([&*parent, dir, &header, &spare].map(mode), [0o700, 0o700, 0o600, 0o600]);
    assert_eq!(volume.snapshot().len(), 4);
    assert_eq!(fs::read(header).unwrap(), fs::read(spare).unwrap());
    assert_eq!(volume.fingerprint().unwrap(), created.key().master.fingerprint());
    assert_eq!(created.key().cipher, Cipher::for_this_processor());
}

#[test]
fn the_options_come_back_with_the_key() {
    for cipher in Cipher::ALL {
        let volume = TestVolume::new();
        let options = CreateOptions { cipher: Some(cipher), name_limit: NameLimit::MIN, ..QUICK };
        create::<Error>(&volume.location, &options, || Ok(passphrase().into())).unwrap();
        let key = volume.unlock(&passphrase()).unwrap().native().unwrap().clone();
        assert_eq!((key.cipher, key.name_limit), (cipher, NameLimit::MIN));
    }
}

#[test]
fn a_calibrated_volume_opens() {
    let volume = TestVolume::new();
    let created =
        create::<Error>(&volume.location, &CreateOptions::default(), || Ok(passphrase().into())).unwrap();
    assert_eq!(volume.fingerprint().unwrap(), created.key().master.fingerprint());
    assert!(!fs::read_to_string(volume.location.header_path()).unwrap().contains("memory_kib = 1024\n"));
}

#[test]
fn an_outside_header_leaves_the_folder_empty() {
    let mut volume = TestVolume::with_outside_header();
    volume.create().unwrap();
    let expected = ["key", "key.spare", "volume"].map(|name| volume.root.path().join(name));
    assert!(volume.snapshot().keys().eq(&expected));

    volume.location = Location::new(volume.root.path().join("second"), Some(expected[0].clone()), None);
    assert_fits!(refusal(&volume), Error::VolumeExists { found } if found == expected[0]);
}

#[test]
fn an_outside_header_that_is_spelt_as_a_folder_is_refused() {
    let mut volume = TestVolume::new();
    volume.location = volume.location.with_header(Some(volume.root.path().join("keys/")));
    assert_fits!(refusal(&volume), Error::Io { .. });
}

#[test]
fn any_remnant_of_a_volume_is_refused() {
    let key = other_key();
    for name in ["cryptfs.toml", "cryptfs.toml.spare", "cryptfs (conflicted copy).toml"] {
        for volume in [TestVolume::new(), TestVolume::with_outside_header()] {
            volume.put(name);
            volume.put("clear.txt");
            assert_fits!(refusal(&volume), Error::VolumeExists { found } if found.ends_with(name));
        }
    }
    for name in ["short".into(), "long".repeat(50)] {
        let volume = TestVolume::new();
        volume.store(&key, &name);
        assert_fits!(refusal(&volume), Error::VolumeExists { .. });
    }
}

#[test]
fn only_housekeeping_may_be_there_already() {
    for name in ["notes.txt", ".hidden", ".syncthing.x.tmp", ".cryptfs.toml.Ab12Cd"] {
        let volume = TestVolume::new();
        volume.put(name);
        assert_fits!(refusal(&volume), Error::NotEmpty { example, .. } if example == name);
    }
    let volume = TestVolume::new();
    for name in ["lost+found", ".DS_Store", ".stfolder", ".sync_0a1b.db", "cryptfs.toml.0123abcd.tmp"] {
        volume.put(name);
    }
    volume.create().unwrap();
    assert_eq!(volume.snapshot().len(), 8);
}

#[test]
fn impossible_places_are_refused_before_the_prompt() {
    let mut volume = TestVolume::new();
    fs::write(volume.location.dir(), "").unwrap();
    assert_fits!(refusal(&volume), Error::Io { path, .. } if path == volume.location.dir());
    volume.location = Location::of(volume.location.dir().join("below a file"));
    assert_fits!(refusal(&volume), Error::Io { .. });

    let volume = TestVolume::new();
    symlink("nowhere", volume.location.dir()).unwrap();
    assert_fits!(refusal(&volume), Error::Io { .. });

    let mut volume = TestVolume::new();
    volume.location = volume.location.with_header(Some(volume.root.path().join("absent/key")));
    assert_fits!(refusal(&volume), Error::Io { path, .. } if path.ends_with("absent"));
}

#[test]
fn a_cancelled_prompt_changes_nothing() {
    let volume = TestVolume::new();
    let result = create::<Box<dyn std::error::Error>>(&volume.location, &QUICK, || Err("cancelled".into()));
    assert_eq!(result.unwrap_err().to_string(), "cancelled");
    assert!(volume.snapshot().is_empty());
}

#[test]
fn a_failed_write_changes_nothing() {
    // The name leaves room for the header's draft but not for the spare's.
    let mut volume = TestVolume::new();
    volume.location = volume.location.with_header(Some(volume.root.path().join("k".repeat(240))));
    assert_fits!(volume.create(), Err(Error::Io { path, .. }) if path == volume.location.spare_path());
    assert!(volume.snapshot().is_empty());
}

#[test]
fn what_arrives_during_the_prompt_is_noticed() {
    let volume = TestVolume::new();
    let result = create(&volume.location, &QUICK, || {
        volume.put("notes.txt");
        Ok(passphrase().into())
    });
    assert_fits!(result, Err(Error::NotEmpty { .. }));
}

#[test]
fn of_many_at_once_exactly_one_wins() {
    for volume in (0..10).flat_map(|_| [TestVolume::new(), TestVolume::with_outside_header()]) {
        let all_asked = Barrier::new(4);
        let attempt = || {
            create(&volume.location, &QUICK, || {
                all_asked.wait();
                Ok(passphrase().into())
            })
        };
        let results = thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(attempt)).map(|thread| thread.join().unwrap())
        });
        let mut winners = Vec::new();
        for result in results {
            match result {
                Ok(created) => winners.push(created.key().master.fingerprint()),
                Err(error) => assert_fits!(error, Error::VolumeExists { .. }),
            }
        }
        assert_eq!(winners, [volume.fingerprint().unwrap()]);
        assert_eq!(volume.snapshot().len(), 3);
    }
}
