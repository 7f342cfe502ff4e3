//! Mends what a check has found.
//!
//! No step needs a later one to be safe, and none depends on memory: a repair that was cut off is
//! finished by the next, which finds the faults that are left and the originals that were kept. The
//! caller sees to it that nothing mounts or repairs the volume meanwhile.

mod contents;
mod entry;
mod foreign_pages;
mod header;
mod original;
mod quarantine;
mod steps;

use std::path::PathBuf;

use cryptfs_format::VolumeKey;
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::{Location, WriteKey};
use lowerfs::Widening;

use self::entry::Repairer;
use self::quarantine::Quarantine;
use self::steps::Steps;
pub use self::steps::{LOST_TARGET, RepairAction, RepairObserver};
use crate::check::native::FileAnalysis;
use crate::check::{self, CheckMode, CheckObserver, CheckTotals, FaultyEntry, NativeCheck};

/// The faults that a check has found, ready to be mended.
pub struct RepairPlan {
    location: Location,
    key: VolumeKey,
    check: NativeCheck,
    /// Each folder comes before what it holds.
    entries: Vec<FaultyEntry<FileAnalysis>>,
}

impl RepairPlan {
    /// Checks the volume and changes nothing. Each fault that `observer` receives has its remedy.
    pub fn make(key: &WriteKey, strict: bool, observer: &mut dyn CheckObserver) -> Result<Self> {
        let (location, key, mut entries) = (key.location(), key.native()?, Vec::new());
        let mode = CheckMode { strict, mounted: false };
        let check = check::check_native(location, key, mode, observer, &mut |entry| entries.push(entry))?;
        Ok(Self { location: location.clone(), key: key.clone(), check, entries })
    }

    /// What the check has counted.
    pub fn totals(&self) -> CheckTotals {
        self.check.totals
    }

    /// How many of the faults have a remedy.
    pub fn mendable(&self) -> u64 {
        let headers = self.check.headers.iter().filter(|bad| bad.source.is_some()).count();
        (headers + self.entries.iter().map(|entry| entry.faults.len()).sum::<usize>()) as u64
    }

    /// Mends what can be mended, and gives the number of faults that remain. If an entry cannot be
    /// mended wholly, all its faults count.
    pub fn carry_out(self, observer: &mut dyn RepairObserver) -> u64 {
        let Self { location, key, check: NativeCheck { root, checker, totals, headers }, entries } = &self;
        // A read-only file is as worth mending as any other.
        let root = root.with_widening(Widening::ToWrite);
        let (steps, quarantine) =
            (&mut Steps::new(observer, key), &Quarantine::new(&root, location, PathBuf::new()));
        let mut mended = 0;
        for bad in headers {
            let Some(source) = &bad.source else { continue };
            steps.paths = bad.paths.clone();
            match header::restore(steps, location, key, bad, source) {
                Ok(()) => mended += 1,
                Err(error) => steps.report(error.into()),
            }
        }
        // Backwards, so that no folder is renamed before what it holds has been mended.
        // Neighbours in one folder share its listing.
        for siblings in entries.chunk_by(|one, next| one.path.folder().is_same(next.path.folder())).rev() {
            let mut opened = None;
            for entry in siblings.iter().rev() {
                steps.paths = entry.path.paths();
                let mut mend = || {
                    let (dir, folder) = match &mut opened {
                        Some(opened) => opened,
                        none => {
                            let dir = entry.path.folder().open_dir(&root)?;
                            none.insert((dir.clone(), checker.scan_folder(&dir)?))
                        }
                    };
                    Repairer { steps, quarantine, checker, dir, folder }.mend(entry)
                };
                match mend() {
                    Ok(()) => mended += entry.faults.len() as u64,
                    Err(failure) => steps.report(failure),
                }
            }
        }
        // What this leaves undone costs only room, and the next repair tries again.
        let _ = quarantine.tidy(steps, mended == self.mendable());
        totals.faults - mended
    }
}
