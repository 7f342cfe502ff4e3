//! Mending what a check has found.
//!
//! No step needs a later one to be safe, and none depends on memory: a repair that was cut off is
//! finished by the next, which finds the faults that are left and the originals that were kept. The
//! caller sees to it that nothing mounts or repairs the volume meanwhile.

mod contents;
mod copy;
mod entry;
mod header;
mod keep;
mod sibling;
mod steps;

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use cryptfs_format::VolumeKey;

use self::entry::OpenFolder;
use self::keep::Keep;
use self::steps::Steps;
use crate::check::{self, Checked, Observer, Options, Paths, Totals};
use cryptfs_volume::{Error, HeaderLock, Location, WriteKey};

/// What a link points at once its own target is lost.
pub const LOST_TARGET: &str = "target-lost-to-damage";

/// Something that a repair has done to an entry.
#[derive(Debug)]
pub enum Change {
    /// The original is in this file: a path from the lower folder, or beside an outside header.
    Kept(PathBuf),
    /// These clear bytes were lost, and are now zeros.
    Zeroed(Range<u64>),
    /// These clear bytes are back in their place.
    PutBack(Range<u64>),
    /// Another file's pages are now in the file with this clear path.
    MovedOut(PathBuf),
    /// Pages were stored anew, with the same clear bytes.
    Resealed,
    /// The file now has this clear size.
    Resized(u64),
    /// The name, link target or header is as it was written.
    Restored,
    /// The entry has the new name that its clear path ends in.
    Renamed,
    /// The link points at [`LOST_TARGET`].
    LinkReplaced,
    /// A damaged attribute is gone.
    AttributeRemoved,
    /// There is too little room, so the file's contents are as they were.
    NoRoom {
        /// The free bytes that it takes.
        needed: u64,
    },
    /// The entry could not be mended, or not wholly.
    Failed(io::Error),
}

/// The error is [`Change::NoRoom`] or [`Change::Failed`].
type Outcome<T = ()> = Result<T, Change>;

/// Hears of a repair as it goes.
pub trait Watcher {
    /// Something has been done, or has failed.
    fn changed(&mut self, paths: &Paths, change: &Change);

    /// The disk is about to be changed. An error counts as the failure of that change.
    fn step(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The faults that a check has found, ready to be mended.
pub struct Plan {
    location: Location,
    key: VolumeKey,
    checked: Checked,
}

impl Plan {
    /// Checks the volume and changes nothing. Each fault that `observer` hears of has its remedy.
    pub fn make(key: &WriteKey, strict: bool, observer: &mut dyn Observer) -> Result<Self, Error> {
        let (location, key) = (key.location(), key.native()?);
        let checked = check::run(location, key, Options { strict, mounted: false }, observer, true)?;
        Ok(Self { location: location.clone(), key: key.clone(), checked })
    }

    /// What the check has counted.
    pub fn totals(&self) -> Totals {
        self.checked.totals
    }

    /// How many of the faults have a remedy.
    pub fn mendable(&self) -> u64 {
        let headers = self.checked.headers.iter().filter(|bad| bad.source.is_some()).count() as u64;
        headers + self.checked.faulty.iter().map(|faulty| faulty.mendable).sum::<u64>()
    }

    /// Mends what can be mended, and gives the number of faults that remain. If an entry cannot be
    /// mended wholly, all its faults count.
    pub fn carry_out(self, watcher: &mut dyn Watcher) -> u64 {
        let Checked { root, judge, totals, headers, faulty } = self.checked;
        let steps = &mut Steps::new(watcher, &self.key);
        let keep = Keep::new(&root, &self.location, PathBuf::new());
        let mut remaining = totals.faults;
        let mut all_mended = true;
        let mut settle = |steps: &mut Steps<'_>, faults, outcome: Outcome| match outcome {
            Ok(()) => remaining -= faults,
            Err(failure) => {
                all_mended = false;
                steps.tell(failure);
            }
        };
        for bad in &headers {
            let Some(source) = &bad.source else { continue };
            steps.paths = bad.paths.clone();
            // Else a passphrase that is being changed could come back in the restored copy.
            let outcome = match HeaderLock::take(&self.location) {
                Err(Error::HeaderBusy { .. }) => Err(io::ErrorKind::ResourceBusy.into()),
                _lock => header::restore(steps, &self.location, &self.key, bad, source),
            };
            settle(steps, 1, outcome.map_err(Change::Failed));
        }
        // Backwards, so that no folder is renamed before what it holds has been mended.
        let mut folder: Option<OpenFolder> = None;
        for faulty in faulty.into_iter().rev() {
            steps.paths = faulty.place.paths();
            let faults = faulty.mendable;
            let outcome = OpenFolder::holding(&mut folder, &faulty.place, &root, &judge)
                .map_err(Change::Failed)
                .and_then(|folder| {
                    entry::Mender { steps, keep: &keep, names: folder.names(&judge) }.mend(faulty)
                });
            settle(steps, faults, outcome);
        }
        // What this leaves undone costs only room, and the next repair tries again.
        let _ = keep.tidy(steps, all_mended);
        remaining
    }
}

impl From<io::Error> for Change {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}
