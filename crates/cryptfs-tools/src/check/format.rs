//! What the walk over a volume asks of its stored format.

use std::ffi::OsString;
use std::io::Result;
use std::ops::Range;

use cryptfs_format::size::PageIndex;
use lowerfs::errno::unless_absent;
use lowerfs::{Dir, File, Stamp, StoredName, Widening, xattr};

use super::finding::{Fault, FaultKind};
use super::scan::{FileLayout, PageCounts, PageScan};

/// Says what is sound in one format, under one key.
pub(crate) trait FormatChecker: Sync {
    /// What is cached about a folder to check its names.
    type Folder;
    type FileId: Copy + Send;
    /// What a repair needs to know of a file's contents.
    type Analysis: Send;

    /// Also gives the fault, if what the folder stores about itself is not sound.
    fn check_folder(&self, dir: &Dir) -> Result<(Self::Folder, Option<Fault>)>;

    fn check_name(&self, dir: &Dir, folder: &Self::Folder, stored: &StoredName) -> Result<NameReport>;

    fn check_link(&self, dir: &Dir, stored: &StoredName) -> Result<Option<Fault>>;

    fn check_xattrs(&self, file: &File, is_root: bool) -> Result<Vec<Fault>>;

    fn layout(&self, file: &File) -> Result<FileLayout<Self::FileId>>;

    fn scan(
        &self,
        file: &File,
        layout: &FileLayout<Self::FileId>,
        pages: Range<PageIndex>,
    ) -> Result<PageScan>;

    /// Finds the faults in the scan of all pages, in the order of their bytes.
    fn conclude(
        &self,
        file: &File,
        layout: FileLayout<Self::FileId>,
        scan: PageScan,
    ) -> Result<ContentsReport<Self::Analysis>>;

    /// Checks a whole file on this thread.
    fn check_contents(&self, file: &File) -> Result<ContentsReport<Self::Analysis>> {
        let layout = self.layout(file)?;
        self.conclude(file, layout, self.scan(file, &layout, PageIndex::FIRST..layout.end)?)
    }
}

/// What a stored name stands for.
pub(crate) enum NameReport {
    /// One of the key's entries.
    Entry {
        clear: OsString,
        fault: Option<Fault>,
        /// Whether it gets the note of a conflict copy.
        has_conflict_name: bool,
    },
    /// Something that the view hides, and that is not read.
    Hidden {
        /// It is not one of the format's own files either.
        passed_over: bool,
        /// The layer lets a view delete it with its folder.
        is_litter: bool,
    },
}

pub(crate) struct ContentsReport<Analysis> {
    /// From before the file was read.
    pub(super) stamp: Stamp,
    pub(super) counts: PageCounts,
    pub(crate) faults: Vec<Fault>,
    pub(crate) analysis: Analysis,
}

/// Why a name does not open, given the side file that it needs. Fails if that cannot be read.
pub(super) fn name_fault(dir: &Dir, side: Option<StoredName>) -> Result<FaultKind> {
    let Some(side) = side else { return Ok(FaultKind::DamagedName) };
    let exists = unless_absent(dir.read_small(&side, 0))?.is_some();
    Ok(if exists { FaultKind::DamagedSideFile } else { FaultKind::MissingSideFile })
}

/// The names and values of the xattrs that begin with `prefix`, sorted by name.
pub(super) fn stored_xattrs(
    file: &File,
    prefix: &[u8],
) -> Result<impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>>> {
    let mut names = xattr::names(file)?;
    names.retain(|name| name.starts_with(prefix));
    names.sort();
    let with_value =
        move |name: Vec<u8>| Ok(xattr::find(file, &name, Widening::Never)?.map(|value| (name, value)));
    Ok(names.into_iter().filter_map(move |name| with_value(name).transpose()))
}
