//! Creating, renaming and deleting files whose names need a side file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use self::Step::*;
use crate::driver;
use crate::replay::{self, Crash, CrashCheck, without};
use crate::trace::{Call, record, step_done};

const LOST: &str = "a synced file has none of its names";
const STUCK: &str = "an entry is neither listed nor litter";

/// A capital letter stands for a long name.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// The file holds its first name's letter, synced.
    Create(char),
    Rename(char, char),
    Unlink(char),
    SyncFolder,
}

const SCENES: [&[Step]; 5] = [
    &[Create('A'), Create('b'), SyncFolder, Rename('A', 'c'), Rename('b', 'D')],
    &[Create('A'), SyncFolder, Rename('A', 'B'), Rename('B', 'A'), SyncFolder],
    &[Create('A'), Create('B'), SyncFolder, Rename('A', 'B')],
    &[Create('A'), SyncFolder, Create('b'), Rename('b', 'A'), SyncFolder, Unlink('A')],
    &[Create('A'), Unlink('A'), Create('b'), Rename('b', 'A'), SyncFolder],
];

fn name(letter: char) -> String {
    letter.to_string().repeat(if letter.is_uppercase() { 200 } else { 1 })
}

fn perform(steps: &&[Step], folder: &Path) {
    let driver = driver(folder, false);
    for &step in *steps {
        match step {
            Create(letter) => {
                driver.create(&name(letter)).and_then(|file| file.write(&[letter as u8], 0).and(file.sync()))
            }
            Rename(from, to) => driver.rename(&name(from), &name(to)),
            Unlink(letter) => driver.unlink(&name(letter)),
            SyncFolder => driver.sync(),
        }
        .unwrap();
        step_done(folder);
    }
}

fn verify(steps: &[Step], crash: &Crash) -> CrashCheck {
    // Which file each name leads to, and the names under which each synced file may be.
    let (mut files, mut owed) = (BTreeMap::new(), BTreeMap::<char, BTreeSet<char>>::new());
    for (at, &step) in steps.iter().enumerate().take(crash.steps_done + 1) {
        let gone = match step {
            Create(letter) => files.insert(letter, letter),
            Rename(from, to) => {
                let file = files.remove(&from).unwrap();
                owed.entry(file).and_modify(|names| _ = names.insert(to));
                files.insert(to, file)
            }
            Unlink(letter) => files.remove(&letter),
            SyncFolder if at < crash.steps_done => {
                owed = files.iter().map(|(&name, &file)| (file, [name].into())).collect();
                None
            }
            SyncFolder => None,
        };
        owed.retain(|&file, _| Some(file) != gone);
    }

    let driver = driver(crash.folder, true);
    let holds =
        |file, letter| driver.open(&name(letter)).is_ok_and(|it| it.read(0..9).unwrap() == [file as u8]);
    let listed = driver.names().unwrap();
    let is_there = |file, letter| listed.contains(&name(letter).into()) && holds(file, letter);
    if !owed.iter().all(|(&file, names)| names.iter().any(|&letter| is_there(file, letter))) {
        return Err(LOST);
    }
    listed.iter().for_each(|name| driver.unlink(name.to_str().unwrap()).unwrap());
    let mut left = fs::read_dir(crash.folder).unwrap().map(|entry| entry.unwrap().path());
    if left.all(|path| path.extension().is_some_and(|it| it == "name")) { Ok(()) } else { Err(STUCK) }
}

fn faults(records: &[Vec<Call>], change: impl Fn(&[Call]) -> Vec<Call>) -> Vec<&'static str> {
    let found = SCENES.iter().zip(records).flat_map(|(steps, calls)| {
        replay::faults(&change(calls), 0, usize::MAX, |crash| verify(steps, crash)).into_keys()
    });
    Vec::from_iter(BTreeSet::from_iter(found))
}

#[test]
fn long_names_survive_and_each_of_their_syncs_is_needed() {
    let records = record(&SCENES, perform);
    assert_eq!(faults(&records, <[_]>::to_vec), [""; 0]);

    let side_file = |rest: &[Call]| matches!(rest, [Call::Sync { .. }, Call::Sync { inode: 0 }, ..]);
    let before_the_entry =
        |rest: &[Call]| matches!(rest, [Call::Sync { inode: 0 }, Call::Name { to: Some(_), .. }, ..]);
    let before_tidying =
        |rest: &[Call]| matches!(rest, [Call::Sync { inode: 0 }, Call::Name { to: None, .. }, ..]);
    for dropped in [side_file, before_the_entry, before_tidying] {
        // The entry then has a made-up name, by which it can still be deleted.
        assert_eq!(faults(&records, |calls| without(calls, dropped)), [LOST]);
    }
}
