//! Changing a passphrase.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::Barrier;
use std::thread;

use cryptfs_volume::diagnostic::{Cause, Diagnostic, Result};
use cryptfs_volume::keys::change_passphrase;
use cryptfs_volume::{Location, Passphrase};
use rustix::fs::XattrFlags;

use crate::{TestVolume, assert_says, edit, passphrase};

fn new() -> Passphrase {
    Passphrase::new("the next passphrase").unwrap()
}

fn created() -> TestVolume {
    let volume = TestVolume::new();
    volume.create().unwrap();
    volume
}

fn change(volume: &TestVolume) -> Result<()> {
    change_passphrase(&volume.location, &passphrase(), &new()).map(drop)
}

fn assert_changed(volume: &TestVolume) {
    let TestVolume { location, .. } = volume;
    assert_eq!(fs::read(location.header_path()).unwrap(), fs::read(location.spare_path()).unwrap());
    assert_says(volume.fingerprint().unwrap_err(), "wrong passphrase for *");
    volume.unlock(&new()).unwrap();
    assert!(!volume.snapshot().keys().any(|path| path.extension() == Some("tmp".as_ref())));
}

#[test]
fn only_the_new_passphrase_gives_the_same_key_afterwards() {
    for volume in [TestVolume::new(), TestVolume::with_outside_header()] {
        let key = volume.create().unwrap().key().clone();
        let before = volume.snapshot();
        let wrong = change_passphrase(&volume.location, &new(), &Passphrase::new("third").unwrap());
        assert_says(wrong.unwrap_err(), "wrong passphrase for *");
        assert_eq!(volume.snapshot(), before);

        change(&volume).unwrap();
        assert_changed(&volume);
        let after = volume.unlock(&new()).unwrap();
        assert_eq!(after.key().fingerprint(), key.master.fingerprint());
    }
}

#[test]
fn a_second_call_leaves_nothing_that_the_old_passphrase_opens() {
    let volume = created();
    let old = fs::read(volume.location.header_path()).unwrap();
    change(&volume).unwrap();
    fs::write(volume.location.spare_path(), &old).unwrap();
    fs::write(volume.location.dir().join("cryptfs.toml.0123abcd.tmp"), &old).unwrap();
    change(&volume).unwrap();
    assert_changed(&volume);
}

#[test]
fn a_missing_or_damaged_copy_is_written_anew() {
    for copy in [Location::header_path, Location::spare_path] {
        let harms: [fn(&Path); 2] = [|it| fs::remove_file(it).unwrap(), |it| edit(it, "204", "203")];
        for harm in harms {
            let volume = created();
            harm(&copy(&volume.location));
            change(&volume).unwrap();
            assert_changed(&volume);
        }
    }
}

#[test]
fn what_may_be_the_only_copy_of_something_else_is_not_replaced() {
    let (volume, other) = (created(), created());
    let (spare, notes) = (volume.location.spare_path(), volume.root.path().join("notes"));
    let refusal = || {
        let before = volume.snapshot();
        let result = change(&volume);
        assert_eq!(volume.snapshot(), before);
        result
    };
    fs::copy(other.location.header_path(), &spare).unwrap();
    assert_says(refusal().unwrap_err(), "the header * is damaged: it does not authenticate");
    fs::remove_file(&spare).unwrap();
    symlink(&notes, &spare).unwrap();
    assert_says(refusal().unwrap_err(), "the header * is damaged: it is missing");
    fs::write(&notes, "notes").unwrap();
    assert_says(refusal().unwrap_err(), "the header * is damaged: it does not parse");

    volume.remove_headers();
    volume.put("gocryptfs.conf");
    assert_says(refusal().unwrap_err(), "* is a gocryptfs volume");
}

#[test]
fn links_and_permissions_stay() {
    let volume = created();
    let (header, spare) = (volume.location.header_path(), volume.location.spare_path());
    let real = volume.root.path().join("real");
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

    change(&volume).unwrap();
    assert_changed(&volume);
    assert!(header.is_symlink());
    assert_eq!([access(&real), access(&spare)], before);
}

#[test]
fn a_spare_that_is_a_link_to_the_header_stays_one() {
    let volume = created();
    fs::remove_file(volume.location.spare_path()).unwrap();
    symlink("./cryptfs.toml", volume.location.spare_path()).unwrap();
    change(&volume).unwrap();
    assert_changed(&volume);
    assert!(volume.location.spare_path().is_symlink());
}

#[test]
fn an_open_folder_is_used_whatever_its_path_leads_to_and_errors_have_that_path() {
    let volume = created();
    let (dir, away) = (volume.location.dir(), volume.root.path().join("away"));
    let held = volume.location.with_root(&volume.location.root().unwrap());
    fs::rename(dir, &away).unwrap();
    change_passphrase(&held, &passphrase(), &new()).unwrap();
    let wrong = change_passphrase(&held, &passphrase(), &passphrase());
    assert_says(wrong.unwrap_err(), &format!("wrong passphrase for {}", dir.join("cryptfs.toml").display()));
    fs::rename(&away, dir).unwrap();
    assert_changed(&volume);
}

#[test]
fn of_many_changes_at_once_one_wins_and_the_others_are_told() {
    let (volume, start) = (created(), Barrier::new(6));
    let attempt = |number: u8| {
        let new = Passphrase::new(&format!("passphrase {number}")).unwrap();
        start.wait();
        match change_passphrase(&volume.location, &passphrase(), &new) {
            Ok(_) => Some(new),
            Err(Diagnostic { cause: Some(Cause::WrongPassphrase), .. }) => None,
            Err(other) => panic!("{other}"),
        }
    };
    let winners: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..6).map(|number| scope.spawn(move || attempt(number))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(winners.len(), 1);
    volume.unlock(&winners[0]).unwrap();
}
