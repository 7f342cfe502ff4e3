//! Checks what is stored in format 1. The repair and the replay go by the same analysis.

mod contents;
mod ending;
pub(crate) mod header;
mod metadata;
mod misplaced;
mod names;

use std::io::Result;
use std::ops::Range;

use cryptfs_format::VolumeKey;
use cryptfs_format::name::NameCipher;
use cryptfs_format::page::{self, FileId, PAGE_LEN, Page, PageCipher};
use cryptfs_format::size::{PageIndex, Stored};
use cryptfs_format::vote;
use cryptfs_layers::Native;
use lowerfs::errno::is_lost;
use lowerfs::{Dir, File, StoredName};

pub(crate) use self::contents::FileAnalysis;
pub(crate) use self::names::{NativeFolder, SideFileFix};
use super::finding::{Fault, FaultKind, Remedy};
use super::format::{ContentsReport, FormatChecker, NameReport};
use super::read::{read_page, regular_status};
use super::scan::{FileLayout, PageScan, PageState};

pub(crate) struct NativeChecker {
    pub(crate) layer: Native,
    pub(crate) pages: PageCipher,
    pub(crate) names: NameCipher,
    /// Whether every zero page is a fault.
    pub(crate) strict: bool,
}

impl NativeChecker {
    pub(crate) fn new(key: &VolumeKey, strict: bool) -> Self {
        Self {
            layer: Native::new(key),
            pages: PageCipher::new(&key.master, key.cipher),
            names: NameCipher::new(&key.master, key.name_limit),
            strict,
        }
    }

    /// Reads and opens one page of the file `id`.
    pub(crate) fn open_page(
        &self,
        file: &File,
        index: PageIndex,
        id: Option<FileId>,
    ) -> Result<(PageState, Page)> {
        let mut page = read_page(file, index)?;
        Ok((self.open_in_place(&mut page, index, id), page))
    }

    fn open_in_place(&self, page: &mut Page, index: PageIndex, id: Option<FileId>) -> PageState {
        if page::is_hole(page) {
            return PageState::Zero;
        }
        match self.pages.open(page, index) {
            Ok(label) if Some(label.file) == id => PageState::Own(label.end_mark),
            Ok(_) => PageState::Foreign,
            Err(_) => PageState::Damaged,
        }
    }

    /// The layout of a file whose ID is known. A tail is no page.
    pub(crate) fn layout_with_id(file: &File, id: Option<FileId>) -> Result<FileLayout<FileId>> {
        let status = regular_status(file)?;
        let end = Stored(status.size).page();
        Ok(FileLayout { status, id, header_len: 0, page_len: PAGE_LEN as u64, end })
    }
}

impl FormatChecker for NativeChecker {
    type Folder = NativeFolder;
    type FileId = FileId;
    type Analysis = FileAnalysis;

    fn check_folder(&self, dir: &Dir) -> Result<(NativeFolder, Option<Fault>)> {
        Ok((self.scan_folder(dir)?, None))
    }

    fn check_name(&self, dir: &Dir, folder: &NativeFolder, stored: &StoredName) -> Result<NameReport> {
        self.report_name(dir, folder, stored)
    }

    fn check_link(&self, dir: &Dir, stored: &StoredName) -> Result<Option<Fault>> {
        Ok(self.damaged_link(dir, stored)?.map(|link| {
            let remedy = if link.restored.is_some() { Remedy::Restore } else { Remedy::ReplaceLink };
            Fault::whole(FaultKind::DamagedLink, remedy)
        }))
    }

    fn check_xattrs(&self, file: &File, is_root: bool) -> Result<Vec<Fault>> {
        let fault = |name| Fault::whole(FaultKind::DamagedAttribute(name), Remedy::RemoveAttribute);
        Ok(self.damaged_xattrs(file, is_root)?.into_iter().map(|xattr| fault(xattr.clear_name)).collect())
    }

    /// The pages vote on the file's ID, as they do in a mount.
    fn layout(&self, file: &File) -> Result<FileLayout<FileId>> {
        let layout = Self::layout_with_id(file, None)?;
        let owner =
            |index| Ok(self.pages.open(&mut read_page(file, index)?, index).ok().map(|label| label.file));
        match vote::decide(layout.end, owner, |index| Ok(layout.next_data(file, index))) {
            // The scan will report the page that cannot be read.
            Err(error) if is_lost(&error) => Ok(layout),
            id => Ok(FileLayout { id: id?, ..layout }),
        }
    }

    fn scan(&self, file: &File, layout: &FileLayout<FileId>, pages: Range<PageIndex>) -> Result<PageScan> {
        layout.scan(file, pages, |page, index| {
            self.open_in_place(page.try_into().expect("only whole pages are scanned"), index, layout.id)
        })
    }

    fn conclude(
        &self,
        file: &File,
        layout: FileLayout<FileId>,
        scan: PageScan,
    ) -> Result<ContentsReport<FileAnalysis>> {
        let (stamp, counts, analysis) =
            (layout.status.stamp(), scan.counts, self.analyse_scan(file, layout, scan)?);
        Ok(ContentsReport { stamp, counts, faults: analysis.faults(), analysis })
    }
}
