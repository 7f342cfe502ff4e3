use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Barrier;
use std::{fs, thread};

use cryptfs_volume::diagnostic::Diagnostic;
use cryptfs_volume::keys::{CreateOptions, create};
use cryptfs_volume::{Cipher, Location, NameLimit};

use crate::{QUICK, TestVolume, assert_says, other_key, passphrase};

/// The error that comes before any prompt and leaves everything as it was.
fn refusal(volume: &TestVolume) -> Diagnostic {
    let before = volume.snapshot();
    let error = create(&volume.location, &QUICK, || panic!("asked for a passphrase")).unwrap_err();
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
        create(&volume.location, &options, || Ok(passphrase().into())).unwrap();
        let key = volume.unlock(&passphrase()).unwrap().native().unwrap().clone();
        assert_eq!((key.cipher, key.name_limit), (cipher, NameLimit::MIN));
    }
}

#[test]
fn a_calibrated_volume_opens() {
    let volume = TestVolume::new();
    let created = create(&volume.location, &CreateOptions::default(), || Ok(passphrase().into())).unwrap();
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
    assert_says(
        refusal(&volume),
        &format!("there is already a volume here: found {}", expected[0].display()),
    );
}

#[test]
fn a_file_in_the_place_of_an_outside_header_is_not_called_a_volume() {
    let volume = TestVolume::with_outside_header();
    fs::write(volume.location.header_path(), "a letter").unwrap();
    assert_says(refusal(&volume), "*/key exists already");
}

#[test]
fn any_remnant_of_a_volume_is_refused() {
    let key = other_key();
    for name in ["cryptfs.toml", "cryptfs.toml.spare", "cryptfs (conflicted copy).toml"] {
        for volume in [TestVolume::new(), TestVolume::with_outside_header()] {
            volume.put(name);
            volume.put("clear.txt");
            assert_says(refusal(&volume), &format!("there is already a volume here: found */{name}"));
        }
    }
    for name in ["short".into(), "long".repeat(50)] {
        let volume = TestVolume::new();
        volume.store(&key, &name);
        assert_says(refusal(&volume), "there is already a volume here: found *");
    }
}

#[test]
fn only_housekeeping_may_be_there_already() {
    for name in ["notes.txt", ".hidden", ".syncthing.x.tmp", ".cryptfs.toml.Ab12Cd"] {
        let volume = TestVolume::new();
        volume.put(name);
        assert_says(refusal(&volume), &format!("* is not empty: it holds {name}"));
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
    assert_says(refusal(&volume), &format!("cannot use {}: *", volume.location.dir().display()));
    volume.location = Location::of(volume.location.dir().join("below a file"));
    assert_says(refusal(&volume), "cannot use *: *");

    let volume = TestVolume::new();
    symlink("nowhere", volume.location.dir()).unwrap();
    assert_says(refusal(&volume), "cannot use *: *");

    let mut volume = TestVolume::new();
    volume.location = volume.location.with_header(Some(volume.root.path().join("absent/key")));
    assert_says(refusal(&volume), "cannot use */absent: *");
}

#[test]
fn a_cancelled_prompt_changes_nothing() {
    let volume = TestVolume::new();
    let result = create(&volume.location, &QUICK, || Err(Diagnostic::new("cancelled", "")));
    assert_eq!(result.unwrap_err().to_string(), "cancelled");
    assert!(volume.snapshot().is_empty());
}

#[test]
fn a_failed_write_changes_nothing() {
    // The name leaves room for the header's draft but not for the spare's.
    let mut volume = TestVolume::new();
    volume.location = volume.location.with_header(Some(volume.root.path().join("k".repeat(240))));
    assert_says(
        volume.create().unwrap_err(),
        &format!("cannot use {}: *", volume.location.spare_path().display()),
    );
    assert!(volume.snapshot().is_empty());
}

#[test]
fn what_arrives_during_the_prompt_is_noticed() {
    let volume = TestVolume::new();
    let result = create(&volume.location, &QUICK, || {
        volume.put("notes.txt");
        Ok(passphrase().into())
    });
    assert_says(result.unwrap_err(), "* is not empty: it holds *");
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
                Err(error) => assert_says(error, "there is already a volume here: found *"),
            }
        }
        assert_eq!(winners, [volume.fingerprint().unwrap()]);
        assert_eq!(volume.snapshot().len(), 3);
    }
}
