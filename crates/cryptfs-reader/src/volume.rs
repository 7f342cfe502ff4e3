//! An unlocked volume, whose entries the page knows by numbers.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use cryptfs_tools::read::{EntryError, FileReader, Listing, VolumeEntry, VolumeReader};
use cryptfs_volume::diagnostic::escape;
use serde::{Deserialize, Serialize};

use crate::problem::{Problem, Result};

/// The page reads in pieces, and can save several files at once. One that is closed loses what has been read ahead.
const MAX_OPEN_FILES: usize = 4;

/// An entry's place in the order in which entries were first given to the page. The readers' tops come first.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct EntryId(usize);

#[derive(Default)]
pub(crate) struct OpenVolume {
    readers: Vec<VolumeReader>,
    /// In the order of their IDs.
    folders: Vec<ListedFolder>,
    /// The files that were read last, the latest first.
    open_files: Vec<(EntryId, FileReader)>,
}

struct ListedFolder {
    first: EntryId,
    reader: usize,
    listing: Listing,
}

/// Entries whose IDs follow each other.
#[derive(Serialize)]
pub(crate) struct Entries {
    first: EntryId,
    entries: Vec<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    /// With `%XX` for each byte that is not UTF-8.
    name: String,
    /// The name with its control characters and direction marks spelt out, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    shown: Option<String>,
    kind: EntryKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Problem>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum EntryKind {
    File,
    Folder,
    /// It is listed under its stored name, and cannot be opened.
    Unreadable,
}

#[derive(Serialize)]
pub(crate) struct Stat {
    size: u64,
    /// In milliseconds since 1970.
    modified: f64,
}

impl Entry {
    fn new(name: &OsStr, kind: EntryKind, problem: Option<Problem>) -> Self {
        let mut text = String::new();
        for chunk in name.as_encoded_bytes().utf8_chunks() {
            text.push_str(chunk.valid());
            chunk
                .invalid()
                .iter()
                .for_each(|byte| write!(text, "%{byte:02X}").expect("a string takes any text"));
        }
        Self { shown: Some(escape(&text)).filter(|shown| *shown != text), name: text, kind, problem }
    }
}

impl OpenVolume {
    pub(crate) fn new(readers: Vec<VolumeReader>) -> Self {
        Self { readers, ..Self::default() }
    }

    pub(crate) fn tops(&self) -> Entries {
        let top = |id| match self.entry(EntryId(id)) {
            Ok((_, top)) if top.status.kind.is_dir() => Entry::new(OsStr::new(""), EntryKind::Folder, None),
            Ok((_, top)) => {
                let lost_name = top.paths.clear.is_none().then(|| {
                    Problem::new(
                        "Its name cannot be decrypted, but its contents can",
                        "If the name is a long one, choose its .name file with it; gocryptfs also needs gocryptfs.diriv",
                    )
                });
                Entry::new(top.path().as_os_str(), EntryKind::File, lost_name)
            }
            Err(problem) => Entry::new(OsStr::new("?"), EntryKind::Unreadable, Some(problem)),
        };
        Entries { first: EntryId(0), entries: (0..self.readers.len()).map(top).collect() }
    }

    pub(crate) fn list(&mut self, id: EntryId) -> Result<Entries> {
        let (reader, folder) = self.entry(id)?;
        let listing = self.readers[reader].list(&folder)?;
        let entries = Vec::from_iter(listing.entries.iter().map(|listed| {
            let problem = self.readers[reader].name_error(&listing, listed).map(Problem::from);
            match &listed.clear {
                Some(name) if listed.kind.is_dir() => Entry::new(name, EntryKind::Folder, problem),
                Some(name) => Entry::new(name, EntryKind::File, problem),
                None => Entry::new(listed.stored.as_os_str(), EntryKind::Unreadable, problem),
            }
        }));
        let after_last = self.folders.last().map(|last| last.first.0 + last.listing.entries.len());
        let first = EntryId(after_last.unwrap_or(self.readers.len()));
        self.folders.push(ListedFolder { first, reader, listing });
        Ok(Entries { first, entries })
    }

    pub(crate) fn stat(&self, id: EntryId) -> Result<Stat> {
        let status = self.entry(id)?.1.status;
        let modified = status.modified.tv_sec as f64 * 1e3 + status.modified.tv_nsec as f64 / 1e6;
        Ok(Stat { size: status.size, modified })
    }

    /// Writes zeros for what is damaged, and gives the first damage that is known of the file by now.
    pub(crate) fn read(
        &mut self,
        id: EntryId,
        range: Range<u64>,
        out: &mut impl Write,
    ) -> Result<Option<Problem>> {
        let file = match self.open_files.iter().position(|(open, _)| *open == id) {
            Some(place) => self.open_files.remove(place).1,
            None => self.entry(id)?.1.open()?,
        };
        self.open_files.truncate(MAX_OPEN_FILES - 1);
        self.open_files.insert(0, (id, file));
        match self.open_files[0].1.write_range_to(range, out).expect("the page takes the bytes") {
            Ok(()) => Ok(None),
            Err(damage @ EntryError::Damaged(_)) => Ok(Some(damage.into())),
            Err(failure) => Err(failure.into()),
        }
    }

    /// The entry, and the number of its reader.
    fn entry(&self, EntryId(id): EntryId) -> Result<(usize, VolumeEntry)> {
        let Some(folder) = self.folders[..self.folders.partition_point(|it| it.first.0 <= id)].last() else {
            return Ok((id, self.readers[id].find(Path::new(""))?));
        };
        Ok((folder.reader, folder.listing.entry(&folder.listing.entries[id - folder.first.0])?))
    }
}
