//! Growing, shrinking and overwriting one file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use test_support::short_or_full;

use crate::intents::{excusing, mended};
use crate::replay::{self, Crash, CrashCheck, without};
use crate::steps::Step::{self, *};
use crate::steps::{PAGE, pairs_of_changes, perform, possible, random_scenes, versions};
use crate::trace::{Call, record};

const SIZE: &str = "the file has a size that it never had";
const UNREADABLE: &str = "synced bytes do not read";
const WRONG: &str = "bytes are wrong";
const UNCUT: &str = "bytes that were cut off are back";
const GROWTH: &str = "growing the file does not add plain zeros";

fn verify(steps: &[Step], versions: &[Vec<u8>], crash: &Crash, mends: bool) -> CrashCheck {
    // The first step that was recorded made the file, and the one after the last was under way.
    let mut begun = steps.iter().zip(versions.windows(2)).take(crash.steps_done);
    let has_shrunk =
        begun.any(|(step, pair)| matches!(step, Punch(..)) || (1..pair[0].len()).contains(&pair[1].len()));
    let driver =
        if mends { mended(crash.folder, has_shrunk) } else { excusing(crash.folder, true, has_shrunk) };
    let possible = possible(steps, crash);
    let landed = &versions[possible.start..crash.steps_landed.max(possible.start + 1)];
    let possible = &versions[possible];

    let file = driver.open("file").unwrap();
    let size = file.size().unwrap() as usize;
    if possible.iter().all(|version| version.len() < size)
        || possible.iter().all(|version| version.len() > size)
    {
        return Err(SIZE);
    }
    // The kernel reads whole pages of its own.
    let must_read = landed.iter().map(Vec::len).min().unwrap().next_multiple_of(4096);
    let edges = steps.iter().flat_map(|step| match *step {
        Write(from, to) | Punch(from, to) => [from, to],
        Resize(size) | Crashed(size) => [size; 2],
        _ => [0; 2],
    });
    let edges = edges.chain((0..size).step_by(PAGE)).filter(|&edge| edge < size).chain([size]);
    let edges = Vec::from_iter(BTreeSet::from_iter(edges));
    for part in edges.windows(2) {
        let Ok(found) = file.read(part[0] as u64..part[1] as u64) else {
            if part[0] < must_read { return Err(UNREADABLE) } else { continue }
        };
        // Without the mend, reads end where it would cut the file.
        if !mends && found.len() < part[1] - part[0] {
            if part[0] + found.len() < possible.iter().map(Vec::len).min().unwrap() {
                return Err(UNREADABLE);
            }
            break;
        }
        // Between two edges every version holds one value.
        let fits = |version: &Vec<u8>| found == vec![*version.get(part[0]).unwrap_or(&0); part[1] - part[0]];
        let cut = landed.iter().position(|version| version.len() <= part[0]).unwrap_or(0);
        if !possible[cut..].iter().any(fits) {
            return Err(if possible.iter().any(fits) { UNCUT } else { WRONG });
        }
    }

    if let Ok(mut expected) = file.read(0..size as u64) {
        expected.resize(size + 3 * PAGE, 0);
        let grown = file.set_size(expected.len() as u64).and_then(|()| file.read(0..expected.len() as u64));
        if grown.ok() != Some(expected) {
            return Err(GROWTH);
        }
    }
    driver.unlink("file").map_err(|_| "the file cannot be deleted")
}

fn faults(steps: &[Step], calls: &[Call], limit: usize, mends: bool) -> BTreeMap<&'static str, usize> {
    let versions = versions(steps);
    replay::faults(calls, 1, limit, |crash| verify(steps, &versions, crash, mends))
}

#[track_caller]
fn assert_survives(scenarios: &[Vec<Step>], shared: bool, limit: usize) {
    for (steps, calls) in
        scenarios.iter().zip(record(scenarios, |steps, folder| perform(steps, folder, shared)))
    {
        // A short run tries only a sample of the states without the mend.
        for mends in [true, false].into_iter().take(short_or_full(if limit == usize::MAX { 1 } else { 2 }, 2))
        {
            assert_eq!(faults(steps, &calls, limit, mends), BTreeMap::new(), "{steps:?}, mended: {mends}");
        }
    }
}

#[test]
fn every_state_of_each_kind_of_change_keeps_what_was_synced() {
    assert_survives(&pairs_of_changes(), false, usize::MAX);
}

#[test]
fn random_changes_keep_what_was_synced() {
    assert_survives(&random_scenes(0), false, 12);
}

#[test]
fn random_changes_keep_what_was_synced_in_shared_mode() {
    assert_survives(&random_scenes(1 << 32), true, 12);
}

#[test]
fn a_page_that_plain_sync_wrote_is_not_torn() {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let storage = rustix::fs::statfs(env!("CARGO_TARGET_TMPDIR")).unwrap().f_type;
    if version < vec![6, 5] || [libc::TMPFS_MAGIC, libc::OVERLAYFS_SUPER_MAGIC].contains(&storage) {
        return test_support::report_skip("it needs Linux 6.5, and a build folder straight on a disk");
    }
    assert_survives(
        &[vec![Write(0, 2 * PAGE), SyncBelow, Write(5, 10), Write(5, PAGE + 10)]],
        false,
        usize::MAX,
    );
}

fn size_after_pages(calls: &[Call]) -> Vec<Call> {
    let mut calls = calls.to_vec();
    for at in 1..calls.len() {
        if matches!(calls[at - 1..=at], [Call::SetSize { .. }, Call::Write { .. }]) {
            calls.swap(at - 1, at);
        }
    }
    calls
}

#[test]
fn each_break_of_the_write_order_is_caught() {
    type Break = fn(&[Call]) -> Vec<Call>;
    // On overlayfs a sync stands in for it.
    let no_flush: Break = |calls| {
        without(calls, |rest| {
            matches!(
                rest,
                [Call::Flush { .. }, ..] | [Call::Sync { .. }, Call::Write { .. } | Call::SetSize { .. }, ..]
            )
        })
    };
    let no_cut_at_the_boundary: Break =
        |calls| without(calls, |rest| matches!(rest, [Call::SetSize { .. }, Call::SetSize { .. }, ..]));
    let no_sync_after_clearing: Break =
        |calls| without(calls, |rest| matches!(rest, [Call::Sync { .. }, Call::SetSize { .. }, ..]));
    let (start, end) = (Write(0, PAGE + 100), PAGE + 100);
    let cases: [(Break, &[Step], &str); 6] = [
        (size_after_pages, &[start, Sync, Write(end, 3 * PAGE - 9)], SIZE),
        // The page that is sealed again while the kernel writes it back.
        (no_flush, &[start, Sync, Write(5, 10), Write(10, 15)], UNREADABLE),
        (no_flush, &[start, Sync, Write(end, end + 5), Write(end + 5, end + 10)], UNREADABLE),
        (no_flush, &[start, Sync, Resize(50), Resize(90)], UNCUT),
        (no_cut_at_the_boundary, &[start, Sync, Resize(50), Resize(3 * PAGE), Sync], UNREADABLE),
        (no_sync_after_clearing, &[start, Crashed(50), Resize(90)], WRONG),
    ];
    let records = record(&cases, |(_, steps, _), folder| perform(steps, folder, false));
    for ((broken, steps, fault), calls) in cases.into_iter().zip(records) {
        assert_eq!(faults(steps, &calls, usize::MAX, false), BTreeMap::new(), "{steps:?}");
        let found = faults(steps, &broken(&calls), usize::MAX, false);
        assert!(found.contains_key(fault), "{steps:?}: expected {fault:?} among {found:?}");
    }
}
