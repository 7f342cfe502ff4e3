//! A repair of what a crash has left.

use cryptfs_layers::Native;
use cryptfs_tools::Paths;
use cryptfs_tools::check::{CheckObserver, Finding};
use cryptfs_tools::repair::{RepairAction, RepairObserver, RepairPlan};
use wrapfs::internal::Driver;

use crate::intents::{excusing, write_key};
use crate::key;
use crate::replay::{self, Crash, CrashCheck};
use crate::steps::Step::*;
use crate::steps::{PAGE, pairs_of_changes, perform, possible, versions};
use crate::trace::record;

struct NullObserver;

impl CheckObserver for NullObserver {
    fn found(&mut self, _: &Paths, _: &Finding) {}
}

impl RepairObserver for NullObserver {
    fn acted(&mut self, _: &Paths, _: &RepairAction) {}
}

/// The first `kept` bytes must read after the repair as they did before it.
fn verify(crash: &Crash, kept: usize, strict: bool) -> CrashCheck {
    let read = |strict, len| {
        Driver::new(Native::new(&key()).strict(strict), crash.folder, true)?.open("file")?.read(0..len)
    };
    let before = excusing(crash.folder, true, false).open("file").unwrap().read(0..kept as u64).unwrap();
    RepairPlan::make(&write_key(crash.folder), strict, &mut NullObserver)
        .unwrap()
        .carry_out(&mut NullObserver);
    let after = read(strict, 9 * PAGE as u64).map_err(|_| "the repaired file does not read")?;
    if after.starts_with(&before) { Ok(()) } else { Err("the repair has taken synced bytes") }
}

#[test]
fn a_repair_keeps_what_was_synced_and_can_make_the_file_fit_for_strict_mode() {
    let mut scenarios = pairs_of_changes();
    scenarios.retain(|steps| matches!(steps[..], [.., Sync]));
    scenarios.push(vec![Write(0, 5), Resize(5 * PAGE), Sync, Resize(3 * PAGE + 5)]);
    scenarios.push(vec![Write(0, 3 * PAGE), Sync, Resize(5 * PAGE), Punch(PAGE, 4 * PAGE)]);
    for (steps, calls) in
        scenarios.iter().zip(record(&scenarios, |steps, folder| perform(steps, folder, false)))
    {
        let versions = versions(steps);
        let kept = |crash: &Crash| versions[possible(steps, crash)].iter().map(Vec::len).min().unwrap();
        for strict in [false, true] {
            let faults = replay::faults(&calls, 1, 16, |crash| verify(crash, kept(crash), strict));
            assert_eq!(faults, [].into(), "{steps:?}, strict: {strict}");
        }
    }
}
