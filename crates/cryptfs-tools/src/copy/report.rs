//! What a copy tells its caller.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::check::Paths;
use crate::disk::is_full;

/// Hears of the work as it goes, from several threads.
pub trait Observer: Sync {
    /// So many entries have been counted so far.
    fn counting(&self, entries: u64);
    /// The copying begins, or begins again with what is left.
    fn begin(&self, total: Amount);
    /// So much more is done.
    fn advance(&self, done: Amount);
    /// `paths` are those in the source.
    fn trouble(&self, paths: &Paths, trouble: &Trouble);
}

/// A measure of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// Names of any kind.
    pub entries: u64,
    /// Clear bytes outside holes.
    pub bytes: u64,
}

/// What went wrong with one entry.
#[derive(Debug)]
pub enum Trouble {
    /// All that could be read of it has been copied.
    Damaged(Damage),
    /// It was not copied.
    Failed(io::Error),
    /// It was not copied, as something else has its name.
    Exists,
    /// It changed meanwhile, and was not copied.
    Changed,
    /// It lies among the stored entries in clear, and is none of them.
    Unencrypted,
    /// It is a device that may have been planted, and was not moved.
    Device,
    /// It is open for writing, and was not moved.
    InUse,
    /// Its copy read back wrong, and was removed.
    BadCopy,
    /// It was not moved, as this could not be kept.
    WouldLose(Metadata, io::Error),
    /// It was copied without this.
    Lost(Metadata, io::Error),
    /// It is a further name of a file, and was copied as a file of its own.
    SplitLink,
    /// Something else has its name, so it got this one.
    Renamed(OsString),
}

/// Which part of an entry does not authenticate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// The entry was left out.
    Name,
    /// The name, so the entry has a made-up one.
    MadeUpName,
    /// Zeros stand for what was lost, first at this offset.
    Contents(u64),
    /// The file was cut short or lengthened.
    Ending,
    /// Some part, so it was left out rather than replace what has its name.
    NotReplacing,
    /// The link was left out.
    Link,
    /// The attribute was left out.
    Attribute,
}

/// What a copy is to have beside its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Metadata {
    Owner,
    Attribute,
    Mode,
    Times,
}

/// How a copy has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Names that were made, folders aside, and their bytes.
    pub copied: Amount,
    /// Names that were there already, with the same contents.
    pub present: u64,
    /// Troubles that are damage.
    pub damaged: u64,
    /// Entries that were left out for any other reason.
    pub failed: u64,
    /// Hard links that became files of their own.
    pub split: u64,
    /// Entries that were left out because they are unencrypted.
    pub unencrypted: u64,
}

impl Tally {
    /// Adds that of another copy.
    pub fn add(&mut self, other: Self) {
        self.copied.entries += other.copied.entries;
        self.copied.bytes += other.copied.bytes;
        self.present += other.present;
        self.damaged += other.damaged;
        self.failed += other.failed;
        self.split += other.split;
        self.unencrypted += other.unencrypted;
    }

    /// Takes note of a trouble.
    pub fn count(&mut self, trouble: &Trouble) {
        match trouble {
            Trouble::Damaged(_) => self.damaged += 1,
            Trouble::Lost(..) | Trouble::Renamed(_) => {}
            Trouble::SplitLink => self.split += 1,
            Trouble::Unencrypted => self.unencrypted += 1,
            _ => self.failed += 1,
        }
    }
}

impl Trouble {
    pub(super) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_))
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Reporter<'a> {
    pub(crate) observer: &'a dyn Observer,
    pub(crate) tally: Mutex<Tally>,
    /// While this is set, entries that changed are passed over in silence.
    pub(crate) will_retry: AtomicBool,
    /// The stored paths of damaged originals that a move has dealt with, and leaves where they are.
    settled: Mutex<HashSet<PathBuf>>,
    /// The stored paths of what an inventory could not read. The copy is likely to fail there too.
    unread: Mutex<HashSet<PathBuf>>,
    full: Mutex<Option<io::Error>>,
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(observer: &'a dyn Observer) -> Self {
        Self {
            observer,
            tally: Mutex::default(),
            will_retry: AtomicBool::new(false),
            settled: Mutex::default(),
            unread: Mutex::default(),
            full: Mutex::default(),
        }
    }

    pub(crate) fn tell(&self, paths: impl IntoIterator<Item = Paths>, trouble: Trouble) {
        match trouble {
            // That is no fault of the entry's, and is said once.
            Trouble::Failed(error) if is_full(&error) => return *self.full.lock() = Some(error),
            Trouble::Changed | Trouble::InUse if self.will_retry.load(Ordering::Relaxed) => return,
            _ => {}
        }
        for paths in paths {
            if !matches!(trouble, Trouble::Failed(_)) || !self.unread.lock().contains(&paths.stored) {
                self.count(&paths, &trouble);
            }
        }
    }

    /// What an inventory has read, or `None` once its failure is reported.
    pub(super) fn unless_unread<T>(&self, read: io::Result<T>, paths: impl FnOnce() -> Paths) -> Option<T> {
        match read {
            Ok(value) => return Some(value),
            Err(error) => {
                let paths = paths();
                if self.unread.lock().insert(paths.stored.clone()) {
                    self.count(&paths, &error.into());
                }
            }
        }
        None
    }

    fn count(&self, paths: &Paths, trouble: &Trouble) {
        self.tally.lock().count(trouble);
        self.observer.trouble(paths, trouble);
    }

    pub(super) fn settle(&self, originals: impl IntoIterator<Item = Paths>) {
        self.settled.lock().extend(originals.into_iter().map(|paths| paths.stored));
    }

    pub(super) fn is_settled(&self, original: impl FnOnce() -> Paths) -> bool {
        let settled = self.settled.lock();
        !settled.is_empty() && settled.contains(&original().stored)
    }

    pub(super) fn check_room(&self) -> io::Result<()> {
        self.full.lock().take().map_or(Ok(()), Err)
    }
}
