//! Checks what is stored in format 1. The repair and the replay go by the same analysis.

mod contents;
pub(crate) mod header;
mod misplaced;
mod names;

use std::ffi::OsString;
use std::io::Result;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use cryptfs_format::name::NameCipher;
use cryptfs_format::page::{self, FileId, PAGE_LEN, Page, PageCipher};
use cryptfs_format::size::{PageIndex, Stored};
use cryptfs_format::{VolumeKey, rescue, vote};
use cryptfs_layers::Native;
use lowerfs::errno::is_lost;
use lowerfs::{Dir, File, StoredName};
use wrapfs::Layer;

pub(crate) use self::contents::FileAnalysis;
pub(crate) use self::names::{NativeFolder, SideFileFix};
use super::finding::{Fault, FaultKind, Remedy};
use super::format::{ContentsReport, FormatChecker, NameReport};
use super::scan::{FileLayout, PageScan, PageState, read_page, regular_status};
use crate::check::format::stored_xattrs;

/// The only namespace whose xattrs are sealed.
const USER: &[u8] = b"user.";
/// The cost of guessing grows with the square of the length. This is about 160 clear bytes.
const MAX_GUESSED_TARGET: usize = 256;

pub(crate) struct NativeChecker {
    pub(crate) layer: Native,
    pub(crate) pages: PageCipher,
    pub(crate) names: NameCipher,
    /// Whether every zero page is a fault.
    pub(crate) strict: bool,
}

pub(crate) struct DamagedLink {
    pub(crate) stored_target: Vec<u8>,
    /// The stored target as it was written, if that could be found.
    pub(crate) restored: Option<Vec<u8>>,
}

pub(crate) struct DamagedXattr {
    pub(crate) stored_name: Vec<u8>,
    pub(crate) stored_value: Vec<u8>,
    clear_name: Option<OsString>,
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

    pub(crate) fn damaged_link(&self, dir: &Dir, name: &StoredName) -> Result<Option<DamagedLink>> {
        let stored_target = dir.read_link(name)?;
        let if_authentic = |target: &[u8]| self.layer.clear_target(target).ok().map(|_| target.to_vec());
        if if_authentic(&stored_target).is_some() {
            return Ok(None);
        }
        let guess = || rescue::with_one_character_changed(&stored_target, if_authentic);
        let restored = (stored_target.len() <= MAX_GUESSED_TARGET).then(guess).flatten();
        Ok(Some(DamagedLink { stored_target, restored }))
    }

    /// Other keys can have xattrs on the root, and those look like ours with a damaged name.
    pub(crate) fn damaged_xattrs(&self, file: &File, is_root: bool) -> Result<Vec<DamagedXattr>> {
        let mut damaged = Vec::new();
        for xattr in stored_xattrs(file, USER)? {
            let (stored_name, stored_value) = xattr?;
            let clear_name = self.layer.clear_attribute_name(&stored_name, &|| Ok(stored_value.clone()))?;
            let is_damaged = match &clear_name {
                Some(name) => self.layer.clear_attribute_value(name, &stored_value).is_err(),
                None => !is_root && rescue::looks_like_attribute(&stored_name[USER.len()..]),
            };
            if is_damaged {
                let clear_name = clear_name.map(OsString::from_vec);
                damaged.push(DamagedXattr { stored_name, stored_value, clear_name });
            }
        }
        Ok(damaged)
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
