//! The intent log: a mount's list of the files that a crash may leave half changed.

use std::collections::{HashMap, HashSet};

use crate::MasterKey;
use crate::key::SubkeyPurpose;
use crate::page::{FileId, Origin};
use crate::siv::{Siv, TAG_LEN};
use crate::size::{PageIndex, Stored};

/// Begins the name of every log. Such names are litter to a view.
pub const PREFIX: &str = "._cryptfs-intent-";
/// The length of a sealed [`IntentEntry`]. None spans two of the disk's sectors.
pub const ENTRY_LEN: usize = 64;
/// The most entries that a log has.
pub const MAX_ENTRIES: usize = 4096;

/// One statement in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntentEntry {
    /// The first entry: the origin of the files that the mount makes, and the log's first ctime.
    Begin(Origin, (i64, u32)),
    /// This file, of this stored size, is about to change.
    Change(FileId, Stored, ChangeScope),
    /// From here on, files change without an entry.
    Overflow,
}

/// How far a change goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeScope {
    /// No page before this one changes.
    pub first: PageIndex,
    /// Whether the file gets shorter, or has a hole punched.
    pub shrinks: bool,
}

impl ChangeScope {
    /// Writing anywhere in a file, and growing it.
    pub const WRITE: Self = Self { first: PageIndex::FIRST, shrinks: false };
    /// Any change.
    pub const ANY: Self = Self { first: PageIndex::FIRST, shrinks: true };

    /// The smallest scope that includes both.
    pub fn union(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), shrinks: self.shrinks || other.shrinks }
    }
}

/// What the entries of one log add up to.
#[derive(Clone, Debug)]
pub struct Intents {
    /// The origin in the IDs of the files that the mount made.
    pub origin: Origin,
    /// When the log was made, by the storage's clock, in seconds and nanoseconds.
    pub began: (i64, u32),
    /// The files that have an entry.
    pub files: HashMap<FileId, ChangeScope>,
    /// The stored sizes in those entries.
    pub sizes: HashSet<u64>,
    /// Whether there is an [`IntentEntry::Overflow`].
    pub has_overflowed: bool,
}

impl Intents {
    /// The intents of a log that has just begun.
    pub fn new(origin: Origin, began: (i64, u32)) -> Self {
        Self { origin, began, files: HashMap::new(), sizes: HashSet::new(), has_overflowed: false }
    }

    /// Takes in a further entry.
    pub fn add(&mut self, entry: IntentEntry) {
        match entry {
            IntentEntry::Begin(..) => {}
            IntentEntry::Change(file, size, scope) => {
                self.files.entry(file).and_modify(|old| *old = old.union(scope)).or_insert(scope);
                self.sizes.insert(size.0);
            }
            IntentEntry::Overflow => self.has_overflowed = true,
        }
    }

    /// How the mount may have changed a file that it made or has an entry for, up to an overflow.
    pub fn scope(&self, file: FileId) -> Option<ChangeScope> {
        let own = (file.origin() == Some(self.origin)).then_some(ChangeScope::WRITE);
        own.into_iter().chain(self.files.get(&file).copied()).reduce(ChangeScope::union)
    }
}

/// Seals and opens entries. Each is tied to the log's name and to a `binding` that says where the log
/// was made, so that a copy of the log does not open.
pub struct IntentCipher(Siv);

impl IntentCipher {
    /// The cipher for a volume's logs.
    pub fn new(master: &MasterKey) -> Self {
        Self(Siv::new(master, SubkeyPurpose::INTENTS))
    }

    /// Gives [`ENTRY_LEN`] bytes.
    pub fn seal(&self, name: &[u8], binding: &[u8], entry: IntentEntry) -> Vec<u8> {
        let mut clear = match entry {
            IntentEntry::Begin(origin, (seconds, nanoseconds)) => {
                [&[1][..], &origin.0, &seconds.to_le_bytes(), &nanoseconds.to_le_bytes()].concat()
            }
            IntentEntry::Change(file, size, ChangeScope { first, shrinks }) => {
                [&[2 + u8::from(shrinks)][..], &file.0, &size.0.to_le_bytes(), &first.0.to_le_bytes()]
                    .concat()
            }
            IntentEntry::Overflow => vec![4],
        };
        clear.resize(ENTRY_LEN - TAG_LEN, 0);
        self.0.seal(&[name, binding], &clear)
    }

    /// `None` unless the first entry opens. A later one that does not was never synced, and is passed over.
    pub fn open(&self, name: &[u8], binding: &[u8], log: &[u8]) -> Option<Intents> {
        let open = |sealed| decode(&self.0.open(&[name, binding], sealed).ok()?);
        let mut entries = log.chunks_exact(ENTRY_LEN).take(MAX_ENTRIES).map(open);
        let IntentEntry::Begin(origin, began) = entries.next()?? else { return None };
        let mut intents = Intents::new(origin, began);
        entries.flatten().for_each(|entry| intents.add(entry));
        Some(intents)
    }
}

fn decode(clear: &[u8]) -> Option<IntentEntry> {
    fn field<const N: usize>(clear: &[u8], at: usize) -> Option<[u8; N]> {
        clear.get(at..)?.first_chunk().copied()
    }
    let (file, size) = (FileId(field(clear, 1)?), Stored(u64::from_le_bytes(field(clear, 17)?)));
    let time = (i64::from_le_bytes(field(clear, 3)?), u32::from_le_bytes(field(clear, 11)?));
    let first = PageIndex(u64::from_le_bytes(field(clear, 25)?));
    match clear[0] {
        1 => Some(IntentEntry::Begin(Origin(field(clear, 1)?), time)),
        kind @ (2 | 3) => Some(IntentEntry::Change(file, size, ChangeScope { first, shrinks: kind == 3 })),
        4 => Some(IntentEntry::Overflow),
        _ => None,
    }
}
