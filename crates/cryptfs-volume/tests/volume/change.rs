//! Changing a passphrase.

use std::fs::{self, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::Barrier;
use std::thread;

use cryptfs_volume::{Error, HeaderFault, Location, Passphrase, Volume, change_passphrase};
use rustix::fs::{Mode, OFlags, XattrFlags};

use crate::{Place, assert_fits, edit, passphrase};

fn new() -> Passphrase {
    Passphrase::new("the next passphrase").unwrap()
}

fn created() -> Place {
    let place = Place::new();
    place.create().unwrap();
    place
}

fn change(place: &Place) -> Result<(), Error> {
    change_passphrase(&place.location, &passphrase(), &new()).map(drop)
}

fn assert_changed(place: &Place) {
    let Place { location, .. } = place;
    assert_eq!(fs::read(location.header_path()).unwrap(), fs::read(location.spare_path()).unwrap());
    assert_fits!(place.fingerprint(), Err(Error::WrongPassphrase { .. }));
    place.open().unwrap().unlock(&new()).unwrap();
    assert!(!place.snapshot().keys().any(|path| path.extension() == Some("tmp".as_ref())));
}

#[test]
fn only_the_new_passphrase_gives_the_same_key_afterwards() {
    for place in [Place::new(), Place::with_outside_header()] {
        let key = place.create().unwrap().key;
        let before = place.snapshot();
        let wrong = change_passphrase(&place.location, &new(), &Passphrase::new("third").unwrap());
        assert_fits!(wrong, Err(Error::WrongPassphrase { .. }));
        assert_eq!(place.snapshot(), before);

        change(&place).unwrap();
        assert_changed(&place);
        let after = place.open().unwrap().unlock(&new()).unwrap();
        assert_eq!(after.master.fingerprint(), key.master.fingerprint());
    }
}

#[test]
fn a_second_call_leaves_nothing_that_the_old_passphrase_opens() {
    let place = created();
    let old = fs::read(place.location.header_path()).unwrap();
    change(&place).unwrap();
    fs::write(place.location.spare_path(), &old).unwrap();
    fs::write(place.location.dir.join("cryptfs.toml.0123abcd.tmp"), &old).unwrap();
    change(&place).unwrap();
    assert_changed(&place);
}

#[test]
fn a_missing_or_damaged_copy_is_written_anew() {
    for copy in [Location::header_path, Location::spare_path] {
        let harms: [fn(&Path); 2] = [|it| fs::remove_file(it).unwrap(), |it| edit(it, "204", "203")];
        for harm in harms {
            let place = created();
            harm(&copy(&place.location));
            change(&place).unwrap();
            assert_changed(&place);
        }
    }
}

#[test]
fn what_may_be_the_only_copy_of_something_else_is_not_replaced() {
    let (place, other) = (created(), created());
    let (spare, notes) = (place.location.spare_path(), place.root.path().join("notes"));
    let refusal = || {
        let before = place.snapshot();
        let result = change(&place);
        assert_eq!(place.snapshot(), before);
        result
    };
    fs::copy(other.location.header_path(), &spare).unwrap();
    assert_fits!(refusal(), Err(Error::HeaderDamaged { fault: HeaderFault::NotAuthentic, .. }));
    fs::remove_file(&spare).unwrap();
    symlink(&notes, &spare).unwrap();
    assert_fits!(refusal(), Err(Error::HeaderDamaged { fault: HeaderFault::Missing, .. }));
    fs::write(&notes, "notes").unwrap();
    assert_fits!(refusal(), Err(Error::HeaderDamaged { fault: HeaderFault::Damaged(_), .. }));

    place.remove_headers();
    place.put("gocryptfs.conf");
    assert_fits!(refusal(), Err(Error::NotNative { .. }));
}

#[test]
fn links_and_permissions_stay() {
    let place = created();
    let (header, spare) = (place.location.header_path(), place.location.spare_path());
    let real = place.root.path().join("real");
    fs::rename(&header, &real).unwrap();
    symlink("../real", &header).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o444)).unwrap();
    // Version 2, then tag, rights and ID: the owner, user 33, the group, the mask and others.
    let entries = [(1u16, 6u16, !0u32), (2, 4, 33), (4, 0, !0), (16, 4, !0), (32, 0, !0)];
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    rustix::fs::setxattr(&spare, "system.posix_acl_access", &acl, XattrFlags::empty()).unwrap();
    // Only root can give it away. For anyone else it stays their own.
    let _ = std::os::unix::fs::chown(&real, Some(33), Some(34));
    let access = |path: &Path| {
        let (status, mut acl) = (path.metadata().unwrap(), [0; 64]);
        let _ = rustix::fs::getxattr(path, "system.posix_acl_access", &mut acl);
        (status.mode(), status.uid(), status.gid(), acl)
    };
    let before = [access(&real), access(&spare)];

    change(&place).unwrap();
    assert_changed(&place);
    assert!(header.is_symlink());
    assert_eq!([access(&real), access(&spare)], before);
}

#[test]
fn a_spare_that_is_a_link_to_the_header_stays_one() {
    let place = created();
    fs::remove_file(place.location.spare_path()).unwrap();
    symlink("./cryptfs.toml", place.location.spare_path()).unwrap();
    change(&place).unwrap();
    assert_changed(&place);
    assert!(place.location.spare_path().is_symlink());
}

#[test]
fn the_folder_can_be_named_by_a_descriptor() {
    let place = created();
    let folder = rustix::fs::open(&place.location.dir, OFlags::PATH, Mode::empty()).unwrap();
    let location = Location::of(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    change_passphrase(&location, &passphrase(), &new()).unwrap();
    assert_changed(&place);
}

#[test]
fn of_many_changes_at_once_one_wins_and_the_others_are_told() {
    let (place, start) = (created(), Barrier::new(6));
    let attempt = |number: u8| {
        let new = Passphrase::new(&format!("passphrase {number}")).unwrap();
        start.wait();
        match change_passphrase(&place.location, &passphrase(), &new) {
            Ok(_) => Some(new),
            Err(Error::WrongPassphrase { .. }) => None,
            Err(other) => panic!("{other}"),
        }
    };
    let winners: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..6).map(|number| scope.spawn(move || attempt(number))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(winners.len(), 1);
    Volume::open(&place.location).unwrap().unlock(&winners[0]).unwrap();
}
