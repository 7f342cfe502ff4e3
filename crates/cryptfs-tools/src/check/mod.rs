//! Checking a volume without a mount. Nothing here writes.
//!
//! `walk` lists the tree and `pool` spreads the reading over the cores. `visit` turns entries into jobs,
//! and `gather` reports their results in order. What is sound is for a format's `Rules` alone to say.

mod finding;
mod gather;
mod gocryptfs;
pub(crate) mod native;
pub(crate) mod place;
mod pool;
pub(crate) mod rules;
mod visit;
pub(crate) mod walk;

use std::fs::File;
use std::ops::ControlFlow;

use cryptfs_format::VolumeKey;

pub use self::finding::{Fault, FaultKind, Finding, Observer, Remedy, Totals};
use self::gather::Gatherer;
use self::native::Judge;
use self::native::header::{self, BadHeader};
use self::place::Place;
pub use crate::Paths;
use crate::disk;
use cryptfs_volume::names::{MENDING_SUFFIX, tag_of};
use cryptfs_volume::{Error, Key, Location, NameMatch, RootScan};

pub(crate) type Faulty = gather::Faulty<Judge>;

/// How to check.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Every zero page is a fault. Only native volumes have a strict mode.
    pub strict: bool,
    /// A daemon may be writing, so faults in files that were just changed get a second look.
    pub mounted: bool,
}

/// Checks everything that `key` opens. Fails only if the lower folder cannot be opened.
pub fn check(
    location: &Location,
    key: &Key,
    options: Options,
    observer: &mut dyn Observer,
) -> Result<Totals, Error> {
    let judge = match key {
        Key::Native(key) => return Ok(run(location, key, options, observer, false)?.totals),
        Key::Gocryptfs(key) => gocryptfs::Judge::new(key, location),
    };
    let root = disk::open_volume(location)?;
    let mut gatherer = Gatherer::new(&judge, observer, false);
    if let Some((paths, finding)) = judge.config(location) {
        gatherer.report(&paths, &finding);
    }
    visit::tree(&root, &judge, &RootScan::new(location)?.layout(key), options.mounted, &mut gatherer);
    Ok(gatherer.totals)
}

/// What a check leaves for a repair.
pub(crate) struct Checked {
    pub(crate) root: File,
    pub(crate) judge: Judge,
    pub(crate) totals: Totals,
    pub(crate) headers: Vec<BadHeader>,
    /// Each folder comes before what it holds. Empty unless `remember` was set.
    pub(crate) faulty: Vec<Faulty>,
}

pub(crate) fn run(
    location: &Location,
    key: &VolumeKey,
    options: Options,
    observer: &mut dyn Observer,
    remember: bool,
) -> Result<Checked, Error> {
    let root = disk::open_volume(location)?;
    let judge = Judge::new(key, options.strict);
    let mut gatherer = Gatherer::new(&judge, observer, remember);
    let scan = RootScan::new(location)?;
    let headers = header::judge(&scan, key);
    headers.iter().for_each(|bad| gatherer.report(&bad.paths, &bad.finding));
    let copies = scan.header_copies().unwrap_or_default();
    for (paths, finding) in [
        (&copies.conflicts()[..], Finding::HeaderConflict),
        (copies.backups(), Finding::HeaderBackup),
        (copies.foreign(), Finding::OtherHeader),
    ] {
        paths.iter().for_each(|path| gatherer.report(&header::paths_of(location, path), &finding));
    }
    let kept = disk::open_folder(&root, location.quarantine_name().as_bytes()).and_then(disk::names);
    let tag = tag_of(key);
    for item in kept.into_iter().flatten().map_while(Result::ok).filter(|it| it.starts_with(tag.as_bytes())) {
        if item.ends_with(MENDING_SUFFIX.as_bytes()) {
            gatherer.totals.mending += 1;
        } else {
            gatherer.totals.kept += 1;
        }
    }
    let native = Key::Native(key.clone());
    visit::tree(&root, &judge, &scan.layout(&native), options.mounted, &mut gatherer);
    crate::retired::for_each_file(location, &scan.retired_keys(&native), |paths| {
        gatherer.report(&paths, &Finding::RetiredKey);
        ControlFlow::Continue(())
    });
    if gatherer.totals.files + gatherer.totals.folders + gatherer.totals.retired == 0
        && scan.name_match(key)? == NameMatch::OpensNone
        && scan.has_names_without_header()?
    {
        gatherer.report(&Place::root().paths(), &Finding::NothingOpens);
    }
    let Gatherer { totals, faulty, .. } = gatherer;
    Ok(Checked { root, judge, totals, headers, faulty: faulty.unwrap_or_default() })
}
