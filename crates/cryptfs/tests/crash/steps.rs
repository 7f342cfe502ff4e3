//! Changes to one file, and what it holds after each.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use cryptfs_format::size::Stored;
use fastrand::Rng;

use self::Step::*;
use crate::intents::{excusing, writing};
use crate::replay::Crash;
use crate::trace::step_done;

pub const PAGE: usize = 4048;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// From and to.
    Write(usize, usize),
    Punch(usize, usize),
    Resize(usize),
    Sync,
    /// As `sync` does it, behind the daemon's back.
    SyncBelow,
    Reopen,
    Remount,
    /// An earlier crash kept the pages and this smaller size.
    Crashed(usize),
}

pub fn perform(steps: &[Step], folder: &Path, shared: bool) {
    let first = writing(folder, shared);
    drop(first.create("file").unwrap());
    first.sync().unwrap();
    step_done(folder);
    let stored = fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
    let stored = File::options().write(true).open(stored).unwrap();
    let mut steps = steps.iter().zip(1..).peekable();
    let mut has_crashed = false;
    while steps.peek().is_some() {
        let driver = if has_crashed { excusing(folder, shared, false) } else { writing(folder, shared) };
        let mut file = driver.open("file").unwrap();
        for (&step, fill) in steps.by_ref() {
            match step {
                Write(from, to) => file.write(&vec![fill; to - from], from as u64).unwrap(),
                Punch(from, to) => file.punch_hole(from as u64..to as u64).unwrap(),
                Resize(size) => file.set_size(size as u64).unwrap(),
                Sync => file.sync().unwrap(),
                SyncBelow => stored.sync_all().unwrap(),
                Reopen => {
                    drop(file);
                    file = driver.open("file").unwrap();
                }
                Crashed(size) => {
                    drop(file);
                    stored.set_len(Stored::size_for(size as u64).0).and(stored.sync_all()).unwrap();
                    step_done(folder);
                    has_crashed = true;
                    break;
                }
                Remount => {}
            }
            step_done(folder);
            if matches!(step, Remount) {
                break;
            }
        }
    }
}

/// What the file holds at first, and after each step.
pub fn versions(steps: &[Step]) -> Vec<Vec<u8>> {
    let mut versions = vec![Vec::new()];
    for (&step, fill) in steps.iter().zip(1..) {
        let mut bytes = versions.last().unwrap().clone();
        let len = bytes.len();
        match step {
            Write(from, to) => {
                bytes.resize(len.max(to), 0);
                bytes[from..to].fill(fill);
            }
            Punch(from, to) => bytes[from.min(len)..to.min(len)].fill(0),
            Resize(size) | Crashed(size) => bytes.resize(size, 0),
            Sync | SyncBelow | Reopen | Remount => {}
        }
        versions.push(bytes);
    }
    versions
}

/// Each change that has an order of its own, and each twice over, on files that end in each way.
pub fn pairs_of_changes() -> Vec<Vec<Step>> {
    let mut scenarios = Vec::new();
    for end in [PAGE + 100, 2 * PAGE] {
        let changes = [
            [Write(end, end + 10), Write(end + 10, end + PAGE)],
            [Write(end + 2 * PAGE, end + 2 * PAGE + 5), Write(end - 5, end + 5)],
            [Write(10, PAGE + 10), Write(20, PAGE + 20)],
            [Resize(end + PAGE), Resize(end - 1)],
            [Resize(end - 50), Resize(end + PAGE)],
            [Resize(50), Write(2 * PAGE, 2 * PAGE + 5)],
            [Resize(0), Write(0, end)],
            [Resize(3 * PAGE), Punch(5, 2 * PAGE + 5)],
        ];
        for [first, second] in changes {
            scenarios.push(vec![Write(0, end), Sync, first, second, Sync]);
            scenarios.push(vec![Write(0, end), Sync, first, Remount, second]);
            scenarios.push(vec![Write(0, end + PAGE), Crashed(end), first, second]);
        }
    }
    scenarios
}

fn random_steps(seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let mut step = || {
        let mut offset = || rng.usize(..4) * PAGE + [0, 0, 1, PAGE - 1, rng.usize(..PAGE)][rng.usize(..5)];
        let (a, b) = (offset(), offset());
        let (from, to) = (a.min(b), a.max(b) + 1);
        let steps = [Write(from, to), Write(a, a + 9), Resize(a), Punch(from, to), Sync, Reopen, Remount];
        steps[[0, 0, 1, 1, 2, 2, 2, 3, 4, 4, 5, 6][rng.usize(..12)]]
    };
    (0..12).map(|_| step()).collect()
}

/// `CRYPTFS_CRASH_SEEDS=1000` makes a long run of these.
pub fn random_scenes(first_seed: u64) -> Vec<Vec<Step>> {
    let seeds = std::env::var("CRYPTFS_CRASH_SEEDS").map_or(8, |count| count.parse().unwrap());
    (first_seed..).take(seeds).map(random_steps).collect()
}

/// The version that was last synced, and those that a crash may leave from it on.
pub fn possible(steps: &[Step], crash: &Crash) -> Range<usize> {
    // The first step that was recorded made the file.
    let done = crash.steps_done - 1;
    let synced = steps[..done].iter().rposition(|step| matches!(step, Sync | SyncBelow | Crashed(_)));
    synced.map_or(0, |step| step + 1)..steps.len().min(done + 1) + 1
}
