//! What the walk over a volume asks of its stored format.

use std::fs::File;
use std::io::Result;
use std::ops::Range;

use super::Fault;
use super::place::Place;
use crate::disk::Stamp;

/// Says what is sound. A file's contents are a row of pages, which can be scanned in any order.
pub(crate) trait Rules: Sync {
    /// What must be known of a folder to judge its names.
    type Folder;
    /// What must be known of a file to scan its pages.
    type Opening: Copy + Send;
    /// What a range of pages is like.
    type Scan: Scanned;
    /// What a repair needs to know of a file's contents.
    type Contents: Send;

    /// Also gives the fault, if what the folder keeps about itself is not sound.
    fn folder(&self, dir: &File, place: &Place) -> Result<(Self::Folder, Option<Fault>)>;

    fn name(&self, dir: &File, folder: &Self::Folder, stored: &[u8]) -> Result<Named>;

    /// Whether the view shows a conflict copy under this name.
    fn is_conflict_copy(&self, clear: &[u8]) -> bool {
        let _ = clear;
        false
    }

    fn link_fault(&self, dir: &File, stored: &[u8]) -> Result<Option<Fault>>;

    fn attribute_faults(&self, file: &File, place: &Place) -> Result<Vec<Fault>>;

    /// Also gives the number of pages to scan.
    fn begin(&self, file: &File) -> Result<(Self::Opening, u64)>;

    /// The first page from `page` on that may not be a hole.
    fn next_data(&self, file: &File, page: u64) -> Option<u64>;

    fn scan_part(&self, file: &File, opening: Self::Opening, pages: Range<u64>) -> Result<Self::Scan>;

    /// Draws the conclusion from the scan of all pages.
    fn end(&self, file: &File, opening: Self::Opening, scan: Self::Scan) -> Result<Verdict<Self::Contents>>;

    /// Judges a whole file on this thread.
    fn whole(&self, file: &File) -> Result<Verdict<Self::Contents>> {
        let (opening, pages) = self.begin(file)?;
        self.end(file, opening, self.scan_part(file, opening, 0..pages)?)
    }
}

pub(crate) trait Scanned: Default + Send {
    /// Adds the scan of the pages that follow.
    fn append(&mut self, next: Self);

    /// Stored bytes of pages that are not holes.
    fn bytes_read(&self) -> u64;
}

/// What a stored name stands for.
pub(crate) enum Named {
    /// One of the key's entries, with the fault of its name if it has one.
    Entry { clear: Vec<u8>, fault: Option<Fault> },
    /// Something that the view hides, and that is not read.
    Hidden {
        /// It is not the format's own either.
        passed_over: bool,
        /// It keeps its folder from being removed.
        in_the_way: bool,
    },
}

/// What a file's contents are like.
pub(crate) struct Verdict<C> {
    /// The state of the file before it was read.
    pub(crate) stamp: Stamp,
    /// In the order of their bytes.
    pub(crate) faults: Vec<Fault>,
    pub(crate) bytes_read: u64,
    pub(crate) zero_pages: u64,
    /// Zero pages that take up room, if that is worth a note.
    pub(crate) allocated_zeros: u64,
    pub(crate) contents: C,
}
