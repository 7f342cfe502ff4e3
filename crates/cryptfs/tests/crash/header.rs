//! Writing the header.

use std::path::Path;

use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::keys::{self, CreateOptions, KdfCost};
use cryptfs_volume::{Location, Passphrase, RootScan};
use test_support::{PASSPHRASE, unlock_with_passphrase};

use crate::replay::{self, Crash, CrashCheck, without};
use crate::trace::{Call, record, step_done};

const DAMAGED: &str = "a copy of the header is damaged";
const LOST: &str = "a copy of the header is lost";

pub fn passphrase() -> Passphrase {
    Passphrase::new(PASSPHRASE).unwrap()
}

pub fn location(folder: &Path) -> Location {
    Location::of(folder.join("new/volume"))
}

pub fn create(location: &Location) -> Result<()> {
    let options = CreateOptions { kdf_cost: KdfCost::Low, ..CreateOptions::default() };
    keys::create(location, &options, || Ok(passphrase().into())).map(drop)
}

/// Whether the first passphrase opens this very copy of the header. Fails if the copy is damaged.
fn opens(location: &Location, copy: &Path) -> Result<bool, &'static str> {
    let scan = RootScan::new(&location.with_header(Some(copy.into()))).map_err(|_| DAMAGED)?;
    scan.header().ok().filter(|header| header.spare_in_use.is_none()).ok_or(DAMAGED)?;
    Ok(unlock_with_passphrase(&scan, &passphrase()).is_ok())
}

fn verify(crash: &Crash) -> CrashCheck {
    let location = location(crash.folder);
    let copies = [location.header_path(), location.spare_path()];
    for copy in copies.iter().filter(|copy| copy.exists()) {
        opens(&location, copy)?.then_some(()).ok_or(DAMAGED)?;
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
    let faults = |calls: &[Call]| Vec::from_iter(replay::faults(calls, 0, usize::MAX, verify).into_keys());
    assert_eq!(faults(&calls), [""; 0]);

    // The folders are inodes 0 to 2.
    assert_eq!(faults(&without(&calls, |rest| matches!(rest, [Call::Sync { inode: 3.. }, ..]))), [DAMAGED]);
    for inode in 0..3 {
        assert_eq!(faults(&without(&calls, |rest| rest[0] == Call::Sync { inode })), [LOST]);
    }
}

const UNFINISHED: &str = "the change is done, and a copy opens with the old passphrase";

fn change(location: &Location) -> Result<()> {
    keys::change_passphrase(location, &passphrase(), &Passphrase::new("the next one").unwrap()).map(drop)
}

fn judge_change(crash: &Crash) -> CrashCheck {
    let location = location(crash.folder);
    let old_opens = |copy: &Path| opens(&location, copy);
    match [old_opens(&location.header_path())?, old_opens(&location.spare_path())?] {
        [false, true] => return Err(UNFINISHED),
        [true, _] if crash.steps_done > 1 => return Err(UNFINISHED),
        _ => {}
    }
    change(&location).map_err(|_| "the change cannot be finished")?;
    let files: Vec<_> = location.dir().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    if files.len() == 2 && !old_opens(&files[0])? && !old_opens(&files[1])? {
        Ok(())
    } else {
        Err(UNFINISHED)
    }
}

#[test]
fn a_change_of_passphrase_can_always_be_finished_and_its_syncs_are_needed() {
    let calls = record(&[()], |(), folder| {
        for step in [create, change] {
            step(&location(folder)).unwrap();
            step_done(folder);
        }
    })
    .remove(0);
    let faults =
        |calls: &[Call]| Vec::from_iter(replay::faults(calls, 1, usize::MAX, judge_change).into_keys());
    assert_eq!(faults(&calls), [""; 0]);

    // The first header and spare are inodes 3 and 4.
    assert_eq!(faults(&without(&calls, |rest| matches!(rest, [Call::Sync { inode: 5.. }, ..]))), [DAMAGED]);
    let is_late_sync = |rest: &[Call]| {
        rest[0] == Call::Sync { inode: 2 } && rest.iter().filter(|call| **call == Call::StepDone).count() == 1
    };
    assert_eq!(faults(&without(&calls, is_late_sync)), [UNFINISHED]);
}
