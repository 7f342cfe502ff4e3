use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Barrier;
use std::thread;

use cryptfs_volume::{Cipher, CreateOptions, Error, NameLimit, create};

use crate::{Place, QUICK, assert_fits, other_key, passphrase};

/// The error that comes before any prompt and leaves everything as it was.
fn refusal(place: &Place) -> Error {
    let before = place.snapshot();
    let error = create::<Error>(&place.location, &QUICK, || panic!("asked for a passphrase")).unwrap_err();
    assert_eq!(place.snapshot(), before);
    error
}

#[test]
fn it_makes_private_folders_a_header_and_a_spare() {
    let mut place = Place::new();
    let parent = place.location.dir.clone();
    place.location.dir.push("inner");
    let created = place.create().unwrap();

    let (dir, header, spare) =
        (&place.location.dir, place.location.header_path(), place.location.spare_path());
    assert_eq!([&header, &spare], [&dir.join("cryptfs.toml"), &dir.join("cryptfs.toml.spare")]);
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([&parent, dir, &header, &spare].map(mode), [0o700, 0o700, 0o600, 0o600]);
    assert_eq!(place.snapshot().len(), 4);
    assert_eq!(fs::read(header).unwrap(), fs::read(spare).unwrap());
    assert_eq!(place.fingerprint().unwrap(), created.key.master.fingerprint());
    assert_eq!(created.key.cipher, Cipher::for_this_processor());
}

#[test]
fn the_options_come_back_with_the_key() {
    for cipher in Cipher::ALL {
        let place = Place::new();
        let options = CreateOptions { cipher: Some(cipher), name_limit: NameLimit::MIN, ..QUICK };
        create::<Error>(&place.location, &options, || Ok(passphrase().into())).unwrap();
        let key = place.open().unwrap().unlock(&passphrase()).unwrap();
        assert_eq!((key.cipher, key.name_limit), (cipher, NameLimit::MIN));
    }
}

#[test]
fn a_calibrated_volume_opens() {
    let place = Place::new();
    let created =
        create::<Error>(&place.location, &CreateOptions::default(), || Ok(passphrase().into())).unwrap();
    assert_eq!(place.fingerprint().unwrap(), created.key.master.fingerprint());
    assert!(!fs::read_to_string(place.location.header_path()).unwrap().contains("memory_kib = 1024\n"));
}

#[test]
fn an_outside_header_leaves_the_folder_empty() {
    let mut place = Place::with_outside_header();
    place.create().unwrap();
    let expected = ["key", "key.spare", "volume"].map(|name| place.root.path().join(name));
    assert!(place.snapshot().keys().eq(&expected));

    place.location.dir.set_file_name("second");
    assert_fits!(refusal(&place), Error::VolumeExists { found } if found == expected[0]);
}

#[test]
fn any_remnant_of_a_volume_is_refused() {
    let key = other_key();
    for name in ["cryptfs.toml", "cryptfs.toml.spare", "cryptfs (conflicted copy).toml"] {
        for place in [Place::new(), Place::with_outside_header()] {
            place.put(name);
            place.put("clear.txt");
            assert_fits!(refusal(&place), Error::VolumeExists { found } if found.ends_with(name));
        }
    }
    for name in ["short".into(), "long".repeat(50)] {
        let place = Place::new();
        place.store(&key, &name);
        assert_fits!(refusal(&place), Error::VolumeExists { .. });
    }
}

#[test]
fn only_housekeeping_may_be_there_already() {
    for name in ["notes.txt", ".hidden", ".syncthing.x.tmp", ".cryptfs.toml.Ab12Cd"] {
        let place = Place::new();
        place.put(name);
        assert_fits!(refusal(&place), Error::NotEmpty { example, .. } if example == name);
    }
    let place = Place::new();
    for name in ["lost+found", ".DS_Store", ".stfolder", ".sync_0a1b.db", "cryptfs.toml.0123abcd.tmp"] {
        place.put(name);
    }
    place.create().unwrap();
    assert_eq!(place.snapshot().len(), 8);
}

#[test]
fn impossible_places_are_refused_before_the_prompt() {
    let mut place = Place::new();
    fs::write(&place.location.dir, "").unwrap();
    assert_fits!(refusal(&place), Error::Io { path, .. } if path == place.location.dir);
    place.location.dir.push("below a file");
    assert_fits!(refusal(&place), Error::Io { .. });

    let place = Place::new();
    symlink("nowhere", &place.location.dir).unwrap();
    assert_fits!(refusal(&place), Error::Io { .. });

    let mut place = Place::new();
    place.location.header = Some(place.root.path().join("absent/key"));
    assert_fits!(refusal(&place), Error::Io { path, .. } if path.ends_with("absent"));
}

#[test]
fn a_cancelled_prompt_changes_nothing() {
    let place = Place::new();
    let result = create::<Box<dyn std::error::Error>>(&place.location, &QUICK, || Err("cancelled".into()));
    assert_eq!(result.unwrap_err().to_string(), "cancelled");
    assert!(place.snapshot().is_empty());
}

#[test]
fn a_failed_write_changes_nothing() {
    // The name leaves room for the header's draft but not for the spare's.
    let mut place = Place::new();
    place.location.header = Some(place.root.path().join("k".repeat(240)));
    assert_fits!(place.create(), Err(Error::Io { path, .. }) if path == place.location.spare_path());
    assert!(place.snapshot().is_empty());
}

#[test]
fn what_arrives_during_the_prompt_is_noticed() {
    let place = Place::new();
    let result = create(&place.location, &QUICK, || {
        place.put("notes.txt");
        Ok(passphrase().into())
    });
    assert_fits!(result, Err(Error::NotEmpty { .. }));
}

#[test]
fn of_many_at_once_exactly_one_wins() {
    for place in (0..10).flat_map(|_| [Place::new(), Place::with_outside_header()]) {
        let all_asked = Barrier::new(4);
        let attempt = || {
            create(&place.location, &QUICK, || {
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
                Ok(created) => winners.push(created.key.master.fingerprint()),
                Err(error) => assert_fits!(error, Error::VolumeExists { .. }),
            }
        }
        assert_eq!(winners, [place.fingerprint().unwrap()]);
        assert_eq!(place.snapshot().len(), 3);
    }
}
