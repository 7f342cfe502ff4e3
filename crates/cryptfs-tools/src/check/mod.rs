//! Checks a volume without a mount. Nothing here writes.
//!
//! `visit` walks the tree and turns entries into jobs, `pool` spreads them over the cores, and `entry_report` reports
//! their results in order. What is sound is for a format's `FormatChecker` alone to say: `native` or `gocryptfs`.
//!
//! A new kind of fault is a variant of [`FaultKind`], a `Fault` where a checker finds it, and one arm in the command
//! line's `check/describe.rs`.

mod collect;
mod entry_path;
mod entry_report;
mod finding;
mod format;
mod gocryptfs;
mod in_the_way;
mod long_paths;
pub(crate) mod native;
mod pool;
pub(crate) mod scan;
mod visit;

use std::ops::ControlFlow;

use cryptfs_format::VolumeKey;
use cryptfs_volume::diagnostic::{Diagnostic, Result};
use cryptfs_volume::names::{MENDING_SUFFIX, tag_of};
use cryptfs_volume::{Key, Location, NameMatch, RootScan};
use lowerfs::{Dir, known_name};

use self::collect::ResultCollector;
use self::entry_path::EntryPath;
pub(crate) use self::entry_report::FaultyEntry;
pub use self::finding::{
    CheckObserver, CheckTotals, Fault, FaultKind, Finding, InnerFiles, Level, LongPaths, Remedy,
};
pub(crate) use self::format::FormatChecker;
use self::gocryptfs::GocryptfsChecker;
use self::native::header::{self, BadHeader};
use self::native::{FileAnalysis, NativeChecker};
use crate::retired;

/// How to check.
#[derive(Clone, Copy, Debug, Default)]
pub struct CheckMode {
    /// Every zero page is a fault. Only native volumes have a strict mode.
    pub strict: bool,
    /// A daemon may be writing, so a file that has a fault and a recent mtime is read again.
    pub mounted: bool,
}

/// Checks everything that `key` opens. Fails only if the lower folder cannot be opened.
pub fn check(
    location: &Location,
    key: &Key,
    mode: CheckMode,
    observer: &mut dyn CheckObserver,
) -> Result<CheckTotals> {
    let checker = match key {
        Key::Native(key) => return Ok(check_native(location, key, mode, observer, &mut drop)?.totals),
        Key::Gocryptfs(key) => GocryptfsChecker::new(key, location),
    };
    let (scan, forget) = (scan_root(location)?, &mut drop);
    let mut collector = ResultCollector::new(&checker, mode.mounted, observer, forget);
    if let Some((paths, finding)) = checker.check_config(location) {
        collector.report(&paths, &finding);
    }
    visit::tree(&scan, &scan.layout(key), &mut collector);
    Ok(collector.totals)
}

/// What a check leaves for a repair.
pub(crate) struct NativeCheck {
    pub(crate) root: Dir,
    pub(crate) checker: NativeChecker,
    pub(crate) totals: CheckTotals,
    pub(crate) headers: Vec<BadHeader>,
}

/// Gives `remember` each entry that a repair can mend, a folder before what it holds.
pub(crate) fn check_native(
    location: &Location,
    key: &VolumeKey,
    mode: CheckMode,
    observer: &mut dyn CheckObserver,
    remember: &mut dyn FnMut(FaultyEntry<FileAnalysis>),
) -> Result<NativeCheck> {
    let (scan, checker) = (scan_root(location)?, NativeChecker::new(key, mode.strict));
    let mut collector = ResultCollector::new(&checker, mode.mounted, observer, remember);
    let headers = header::check(&scan, key);
    headers.iter().for_each(|bad| collector.report(&bad.paths, &bad.finding));
    header::for_each_copy(&scan, |paths, finding| collector.report(paths, finding));
    count_quarantined(&scan, key, &mut collector.totals);
    let any_key = Key::Native(key.clone());
    visit::tree(&scan, &scan.layout(&any_key), &mut collector);
    retired::for_each_file(location, &scan.retired_keys(&any_key), |paths| {
        collector.report(&paths, &Finding::RetiredKey);
        ControlFlow::Continue(())
    });
    let CheckTotals { files, folders, retired, .. } = collector.totals;
    if files + folders + retired == 0
        && scan.name_match(key)? == NameMatch::OpensNone
        && scan.has_names_without_header()?
    {
        collector.report(&EntryPath::ROOT.paths(), &Finding::NothingOpens);
    }
    let totals = collector.totals;
    Ok(NativeCheck { root: scan.root().clone(), checker, totals, headers })
}

/// Unlike a folder within it, a root that cannot be listed fails the check.
fn scan_root(location: &Location) -> Result<RootScan> {
    location.root()?.entries().map_err(Diagnostic::at(location.dir()))?;
    RootScan::new(location)
}

/// Counts the originals that this key's repairs have kept.
fn count_quarantined(scan: &RootScan, key: &VolumeKey, totals: &mut CheckTotals) {
    let (name, tag) = (known_name(scan.location().quarantine_name()), tag_of(key));
    let items = scan.root().open_dir(&name).and_then(|dir| dir.names()).into_iter().flatten();
    for item in items.map_while(Result::ok).filter(|item| item.as_bytes().starts_with(tag.as_bytes())) {
        if item.as_bytes().ends_with(MENDING_SUFFIX.as_bytes()) {
            totals.mending += 1;
        } else {
            totals.kept += 1;
        }
    }
}
