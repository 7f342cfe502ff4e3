//! Counts the stored paths that are too long for a sync or backup tool.
//!
//! A tool counts from the top of what it copies, which is not known here. It is at least the lower folder's own name.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use lowerfs::StoredName;

use super::entry_path::{EntryPath, PathLen};
use super::finding::LongPaths;

/// One tool's limit, and the entry with the longest path past it.
struct Tally {
    measure: fn(PathLen) -> usize,
    found: LongPaths,
    longest: Option<EntryPath>,
}

pub(super) struct LongPathCounter {
    root: PathLen,
    tallies: [Tally; 2],
}

impl LongPathCounter {
    pub(super) fn new(lower: &Path) -> Self {
        let tally = |tool, limit, unit, measure| Tally {
            measure,
            found: LongPaths { tool, limit, unit, count: 0, longest: 0 },
            longest: None,
        };
        let tallies = [
            tally("OneDrive", 400, "characters", |len| len.characters),
            // rsync keeps a path and its final zero in `PATH_MAX` bytes.
            tally("rsync", 4095, "bytes", |len| len.bytes),
        ];
        Self { root: PathLen::of(lower.file_name().unwrap_or_default().as_bytes()), tallies }
    }

    /// Counts the entry `stored` of `folder`. A note about it would name `shown`.
    pub(super) fn add(&mut self, folder: &EntryPath, stored: &StoredName, shown: &EntryPath) {
        let len = self.root + folder.stored_len().with(stored);
        for Tally { measure, found, longest } in &mut self.tallies {
            if measure(len) > found.limit {
                found.count += 1;
                if measure(len) > found.longest {
                    (found.longest, *longest) = (measure(len), Some(shown.clone()));
                }
            }
        }
    }

    /// One note for each tool whose limit is passed, however many paths do so.
    pub(super) fn notes(self) -> impl Iterator<Item = (EntryPath, LongPaths)> {
        self.tallies.into_iter().filter_map(|tally| Some((tally.longest?, tally.found)))
    }
}
