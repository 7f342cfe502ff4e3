//! Writing the header.

use std::path::Path;

use cryptfs_volume::{CreateOptions, Error, KdfCost, Location, Passphrase, Volume};
use test_support::PASSPHRASE;

use crate::replay::{self, Crash, Verdict, without};
use crate::trace::{Call, record, step_done};

const DAMAGED: &str = "a copy of the header is damaged";
const LOST: &str = "a copy of the header is lost";

pub fn passphrase() -> Passphrase {
    Passphrase::new(PASSPHRASE).unwrap()
}

pub fn location(folder: &Path) -> Location {
    Location::of(folder.join("new/volume"))
}

pub fn create(location: &Location) -> Result<(), Error> {
    let options = CreateOptions { kdf_cost: KdfCost::Low, ..CreateOptions::default() };
    cryptfs_volume::create(location, &options, || Ok(passphrase())).map(drop)
}

fn judge(crash: &Crash) -> Verdict {
    let location = location(crash.folder);
    let copies = [location.header_path(), location.spare_path()];
    for copy in copies.iter().filter(|copy| copy.exists()) {
        let alone = Location { header: Some(copy.clone()), ..location.clone() };
        let volume = Volume::open(&alone).ok().filter(|volume| volume.spare_in_use().is_none());
        volume.and_then(|volume| volume.unlock(&passphrase()).ok()).ok_or(DAMAGED)?;
    }
    match copies.iter().filter(|copy| copy.exists()).count() {
        ..2 if crash.steps_done > 0 => Err(LOST),
        0 => create(&location).map_err(|_| "what was left keeps the volume from being made"),
        _ => Ok(()),
    }
}

#[test]
fn a_new_volume_is_whole_or_absent_and_each_of_its_syncs_is_needed() {
    let calls = record(&[()], |(), folder| {
        create(&location(folder)).unwrap();
        step_done(folder);
    })
    .remove(0);
    let faults = |calls: &[Call]| Vec::from_iter(replay::faults(calls, 0, usize::MAX, judge).into_keys());
    assert_eq!(faults(&calls), [""; 0]);

    // The folders are inodes 0 to 2.
    assert_eq!(faults(&without(&calls, |rest| matches!(rest, [Call::Sync { inode: 3.. }, ..]))), [DAMAGED]);
    for inode in 0..3 {
        assert_eq!(faults(&without(&calls, |rest| rest[0] == Call::Sync { inode })), [LOST]);
    }
}
