//! Puts each state that a crash could leave into a real folder, and has a function verify it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use crate::disk::{self, Image};
use crate::trace::Call;

/// The disk after a power cut.
pub struct Crash<'a> {
    pub folder: &'a Path,
    /// The step after these was under way.
    pub steps_done: usize,
    /// See [`Image`].
    pub steps_landed: usize,
}

pub type CrashCheck = Result<(), &'static str>;

/// Cuts the power after each call from the end of the first `skipped_steps` on. Tries every state
/// where there are at most `limit`, else that many seeded ones. Gives each kind of fault with the
/// number of calls that it first took.
pub fn faults(
    calls: &[Call],
    skipped_steps: usize,
    limit: usize,
    verify: impl Fn(&Crash) -> CrashCheck,
) -> BTreeMap<&'static str, usize> {
    let calls = disk::with_sizes(calls);
    let (mut faults, mut seen) = (BTreeMap::new(), HashSet::new());
    for count in (1..=calls.len()).filter(|&count| disk::steps_done(&calls[..count]) >= skipped_steps) {
        let steps_done = disk::steps_done(&calls[..count]);
        for Image { entries, steps_landed } in images(&calls[..count], limit) {
            let mut state = DefaultHasher::new();
            (&entries, steps_done, steps_landed).hash(&mut state);
            if !seen.insert(state.finish()) {
                continue;
            }
            // Syncing costs nothing there.
            let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
            for (path, contents) in &entries {
                let path = folder.path().join(path);
                contents.as_ref().map_or_else(|| fs::create_dir(&path), |it| fs::write(&path, it)).unwrap();
            }
            if let Err(fault) = verify(&Crash { folder: folder.path(), steps_done, steps_landed }) {
                faults.entry(fault).or_insert(count);
            }
        }
    }
    assert!(seen.len() > 1, "nothing was recorded");
    println!("{} states", seen.len());
    faults
}

fn images(calls: &[Call], limit: usize) -> Vec<Image> {
    // Each choice so far, and how many there are. They are counted through like an odometer.
    let mut choices: Vec<(usize, usize)> = Vec::new();
    let mut images = Vec::new();
    while images.len() < limit {
        let mut depth = 0;
        images.push(disk::after_crash(calls, &mut |count| {
            depth += 1;
            choices.resize(choices.len().max(depth), (0, count));
            choices[depth - 1].0
        }));
        while choices.pop_if(|(choice, count)| *choice + 1 == *count).is_some() {}
        match choices.last_mut() {
            Some((choice, _)) => *choice += 1,
            None => return images,
        }
    }
    let mut rng = fastrand::Rng::with_seed(calls.len() as u64);
    (0..limit).map(|_| disk::after_crash(calls, &mut |count| rng.usize(..count))).collect()
}

/// With nothing lost, the calls must add up to what is really in `folder`.
pub fn assert_complete(calls: &[Call], folder: &Path) {
    let (mut real, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
    while let Some(parent) = folders.pop() {
        for entry in fs::read_dir(folder.join(&parent)).unwrap().map(Result::unwrap) {
            real.insert(parent.join(entry.file_name()), fs::read(entry.path()).ok());
            folders.extend(entry.path().is_dir().then(|| parent.join(entry.file_name())));
        }
    }
    let replayed = disk::after_crash(&disk::with_sizes(calls), &mut |count| count - 1).entries;
    assert!(
        replayed == real,
        "the record of {folder:?} lacks a call: {:?}, {:?}",
        replayed.keys(),
        real.keys()
    );
}

/// The calls but those that are `unwanted`, which sees a call and all that follow it.
pub fn without(calls: &[Call], unwanted: impl Fn(&[Call]) -> bool) -> Vec<Call> {
    (0..calls.len()).filter(|&at| !unwanted(&calls[at..])).map(|at| calls[at].clone()).collect()
}
