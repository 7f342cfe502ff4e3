//! The intent log: a mount's list of the files that a crash may leave half changed.

use std::collections::{HashMap, HashSet};

use crate::MasterKey;
use crate::key::Purpose;
use crate::page::{FileId, Origin};
use crate::siv::{Siv, TAG_LEN};
use crate::size::Stored;

/// Begins the name of every log. Such names are litter to a view.
pub const PREFIX: &str = "._cryptfs-intent-";
/// The length of a sealed [`Entry`]. None spans two of the disk's sectors.
pub const ENTRY_LEN: usize = 64;
/// The most entries that a log has.
pub const MAX_ENTRIES: usize = 4096;

/// One statement in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The first entry: the origin of the files that the mount makes, and the log's first ctime.
    Begin(Origin, (i64, u32)),
    /// This file, of this stored size, is about to change.
    Change(FileId, Stored),
    /// Likewise, and it gets shorter or has a hole punched.
    Shrink(FileId, Stored),
    /// From here on, files change without an entry.
    Overflow,
}

/// What the entries of one log add up to.
#[derive(Clone, Debug)]
pub struct Intents {
    /// That of the files which the mount made.
    pub origin: Origin,
    /// When the log was made, by the storage's clock, in seconds and nanoseconds.
    pub began: (i64, u32),
    /// The files that have an entry, and whether it is a [`Entry::Shrink`].
    pub files: HashMap<FileId, bool>,
    /// The stored sizes in those entries.
    pub sizes: HashSet<u64>,
    /// Whether there is an [`Entry::Overflow`].
    pub has_overflowed: bool,
}

impl Intents {
    /// Those of a log that has just begun.
    pub fn new(origin: Origin, began: (i64, u32)) -> Self {
        Self { origin, began, files: HashMap::new(), sizes: HashSet::new(), has_overflowed: false }
    }

    /// Takes in a further entry.
    pub fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Begin(..) => {}
            Entry::Change(file, size) | Entry::Shrink(file, size) => {
                *self.files.entry(file).or_default() |= matches!(entry, Entry::Shrink(..));
                self.sizes.insert(size.0);
            }
            Entry::Overflow => self.has_overflowed = true,
        }
    }

    /// Whether the mount made this file, or has an entry for it.
    pub fn names(&self, file: FileId) -> bool {
        file.origin() == Some(self.origin) || self.files.contains_key(&file)
    }
}

/// Seals and opens entries. Each is tied to the log's name and to a `binding` that says where the log
/// was made, so that a copy of the log does not open.
pub struct IntentCipher(Siv);

impl IntentCipher {
    /// The cipher for a volume's logs.
    pub fn new(master: &MasterKey) -> Self {
        Self(Siv::new(master, Purpose::Intents))
    }

    /// Gives [`ENTRY_LEN`] bytes.
    pub fn seal(&self, name: &[u8], binding: &[u8], entry: Entry) -> Vec<u8> {
        let mut clear = match entry {
            Entry::Begin(origin, (seconds, nanoseconds)) => {
                [&[1][..], &origin.0, &seconds.to_le_bytes(), &nanoseconds.to_le_bytes()].concat()
            }
            Entry::Change(file, size) => [&[2][..], &file.0, &size.0.to_le_bytes()].concat(),
            Entry::Shrink(file, size) => [&[3][..], &file.0, &size.0.to_le_bytes()].concat(),
            Entry::Overflow => vec![4],
        };
        clear.resize(ENTRY_LEN - TAG_LEN, 0);
        self.0.seal(&[name, binding], &clear)
    }

    /// `None` unless the first entry opens. A later one that does not was never synced, and is passed over.
    pub fn open(&self, name: &[u8], binding: &[u8], log: &[u8]) -> Option<Intents> {
        let open = |sealed| decode(&self.0.open(&[name, binding], sealed).ok()?);
        let mut entries = log.chunks_exact(ENTRY_LEN).take(MAX_ENTRIES).map(open);
        let Entry::Begin(origin, began) = entries.next()?? else { return None };
        let mut intents = Intents::new(origin, began);
        entries.flatten().for_each(|entry| intents.add(entry));
        Some(intents)
    }
}

fn decode(clear: &[u8]) -> Option<Entry> {
    fn field<const N: usize>(clear: &[u8], at: usize) -> Option<[u8; N]> {
        clear.get(at..)?.first_chunk().copied()
    }
    let (file, size) = (FileId(field(clear, 1)?), Stored(u64::from_le_bytes(field(clear, 17)?)));
    let time = (i64::from_le_bytes(field(clear, 3)?), u32::from_le_bytes(field(clear, 11)?));
    match clear[0] {
        1 => Some(Entry::Begin(Origin(field(clear, 1)?), time)),
        2 => Some(Entry::Change(file, size)),
        3 => Some(Entry::Shrink(file, size)),
        4 => Some(Entry::Overflow),
        _ => None,
    }
}
