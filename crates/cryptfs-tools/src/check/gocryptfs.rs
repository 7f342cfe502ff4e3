//! Checks what is stored in gocryptfs's format.

use std::ffi::OsString;
use std::io::{ErrorKind, Result};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use cryptfs_format::gocryptfs::attribute::{AttributeCipher, STORED_PREFIX};
use cryptfs_format::gocryptfs::block::{BLOCK_LEN, BlockCipher, FileId, HEADER_LEN};
use cryptfs_format::gocryptfs::config::FILE_NAME;
use cryptfs_format::gocryptfs::name::{FOLDER_IV_FILE, LONG, SIDE, originals};
use cryptfs_format::gocryptfs::size::BlockIndex;
use cryptfs_format::gocryptfs::{Key, Names, Settings};
use cryptfs_format::size::{PageIndex, Stored};
use cryptfs_layers::{Gocryptfs, NameResolver, Resolved};
use cryptfs_volume::diagnostic::{Cause, Diagnostic};
use cryptfs_volume::gocryptfs::{ConfigFile, file_id, folder_iv, is_reserved, seems_stored};
use cryptfs_volume::names::NameKind;
use cryptfs_volume::{EntryClass, Format, Location, Naming};
use lowerfs::errno::is_lost;
use lowerfs::xattr::{ACCESS_ACL, DEFAULT_ACL};
use lowerfs::{Dir, File, Identity, LowerFolder, Status, StoredName, known_name};
use wrapfs::Layer;

use super::entry_path::UNKNOWN_NAME;
use super::finding::{Fault, FaultKind, Finding, Remedy};
use super::format::{ContentsReport, FormatChecker, NameReport, name_fault, stored_xattrs};
use super::scan::{FileLayout, PageRun, PageScan, PageState, regular_status};
use crate::Paths;

pub(super) struct GocryptfsChecker {
    layer: Gocryptfs,
    settings: Settings,
    blocks: BlockCipher,
    attributes: AttributeCipher,
    /// The name and inode of the config in use, which can lie anywhere in the folder.
    config: Option<(OsString, Identity)>,
}

pub(super) struct GocryptfsFolder {
    state: <Gocryptfs as Layer>::Folder,
    /// Without its IV no name can be read, and only the folder is at fault.
    has_iv: bool,
}

impl GocryptfsChecker {
    pub(super) fn new(key: &Key, location: &Location) -> Self {
        let path = location.header_path_in(Format::Gocryptfs).canonicalize().ok();
        let config = path.and_then(|path| {
            Some((path.file_name()?.into(), location.resolve(&path).status().ok()?.identity))
        });
        Self {
            layer: Gocryptfs::new(key),
            settings: key.settings,
            blocks: BlockCipher::new(key),
            attributes: AttributeCipher::new(key),
            config,
        }
    }

    /// What is wrong with the config. Only a check with the master key gets this far without a sound one.
    pub(super) fn check_config(&self, location: &Location) -> Option<(Paths, Finding)> {
        let finding = match ConfigFile::load(location) {
            Ok(config) if config.settings() == self.settings => return None,
            Err(error) if matches!(&error.cause, Some(Cause::Io(_, source)) if !is_lost(source)) => {
                Finding::Unchecked(error.into_io_error())
            }
            Err(Diagnostic { cause: Some(Cause::ConfigMissing), .. }) => {
                Finding::Fault(fault(FaultKind::MissingHeader))
            }
            _ => Finding::Fault(fault(FaultKind::DamagedHeader)),
        };
        let stored = location.outside_header().unwrap_or(FILE_NAME.as_ref()).into();
        Some((Paths { clear: None, stored }, finding))
    }

    fn is_config(&self, dir: &Dir, stored: &StoredName) -> bool {
        (dir.name().is_none() && stored.as_os_str() == FILE_NAME)
            || self.config.as_ref().is_some_and(|(name, identity)| {
                name == stored.as_os_str()
                    && Status::at(dir.as_fd(), stored).is_ok_and(|it| it.identity == *identity)
            })
    }

    fn resolve(&self, dir: &Dir, folder: &GocryptfsFolder, stored: &StoredName) -> Result<Resolved> {
        let resolve = || match self.layer.resolve(&folder.state, dir, stored) {
            // The folder has no IV.
            Err(error) if error.kind() == ErrorKind::InvalidData => Ok(Resolved::Foreign),
            resolved => resolved,
        };
        let mut resolved = resolve()?;
        // A side file is made before its entry and removed after it. So on a mounted volume it is at
        // fault only if it still is once the entry has been seen.
        if !matches!(resolved, Resolved::Entry(_)) && self.layer.side_file(stored).is_some() {
            Status::at(dir.as_fd(), stored)?;
            resolved = resolve()?;
        }
        self.layer.trim_cache(&folder.state);
        Ok(resolved)
    }

    /// The clear name that a sync tool has added its text to. A view hides such a copy if it is unfinished or damaged.
    fn original_of(&self, dir: &Dir, folder: &GocryptfsFolder, stored: &StoredName) -> Option<OsString> {
        originals(stored.as_bytes()).find_map(|name| {
            match self.layer.resolve(&folder.state, dir, &StoredName::new(name).ok()?) {
                Ok(Resolved::Entry(clear)) => Some(clear),
                _ => None,
            }
        })
    }
}

impl FormatChecker for GocryptfsChecker {
    type Folder = GocryptfsFolder;
    type FileId = FileId;
    type Analysis = ();

    fn check_folder(&self, dir: &Dir) -> Result<(GocryptfsFolder, Option<Fault>)> {
        let kind = match folder_iv(dir, self.settings)? {
            Some(_) => None,
            None if dir.contains(&known_name(FOLDER_IV_FILE))? => Some(FaultKind::DamagedFolderIv),
            None => Some(FaultKind::MissingFolderIv),
        };
        Ok((GocryptfsFolder { state: Default::default(), has_iv: kind.is_none() }, kind.map(fault)))
    }

    fn check_name(&self, dir: &Dir, folder: &GocryptfsFolder, stored: &StoredName) -> Result<NameReport> {
        let entry = |clear, kind: Option<FaultKind>| {
            Ok(NameReport::Entry { clear, fault: kind.map(fault), has_conflict_name: false })
        };
        let hidden = |passed_over| {
            Ok(NameReport::Hidden {
                passed_over,
                is_litter: self.layer.is_litter(&folder.state, dir, stored)?,
            })
        };
        if self.is_config(dir, stored) {
            return hidden(false);
        }
        let is_a_tools = || matches!(NameKind::of(stored), NameKind::Housekeeping | NameKind::InTransit);
        match self.resolve(dir, folder, stored)? {
            // With plain names, the user's files can be named like a tool's, so the contents decide.
            Resolved::Entry(_)
                if self.settings.names == Names::Plain
                    && dir.name().is_none()
                    && (is_a_tools() || is_reserved(stored))
                    && !holds_ciphertext(dir, stored) =>
            {
                hidden(true)
            }
            Resolved::Entry(clear) => entry(clear, None),
            Resolved::SideFile => hidden(false),
            Resolved::Litter => hidden(true),
            _ if is_a_tools() || is_leftover(stored) => hidden(true),
            _ if EntryClass::of(dir, stored, Naming::Gocryptfs) == EntryClass::Unencrypted => hidden(true),
            Resolved::ConflictCopy { original, .. } => {
                entry(UNKNOWN_NAME.into(), Some(FaultKind::HiddenConflictCopy(original)))
            }
            // No other key shares the folder, so whatever is left is a damaged entry.
            Resolved::Nameless(_) | Resolved::Reserved | Resolved::Foreign => {
                let kind = folder.has_iv.then(|| match self.original_of(dir, folder, stored) {
                    Some(original) => Ok(FaultKind::HiddenConflictCopy(original)),
                    None => name_fault(dir, self.layer.side_file(stored)),
                });
                entry(UNKNOWN_NAME.into(), kind.transpose()?)
            }
        }
    }

    fn check_link(&self, dir: &Dir, stored: &StoredName) -> Result<Option<Fault>> {
        Ok(self.layer.clear_target(&dir.read_link(stored)?).is_err().then(|| fault(FaultKind::DamagedLink)))
    }

    fn check_xattrs(&self, file: &File, _: bool) -> Result<Vec<Fault>> {
        let mut faults = Vec::new();
        for xattr in stored_xattrs(file, STORED_PREFIX.as_bytes())? {
            let (name, value) = xattr?;
            let clear = self.attributes.open_name(&name).ok();
            // Old releases encrypted ACLs too, and no later one reads them.
            if clear.as_deref().is_none_or(|clear| [ACCESS_ACL, DEFAULT_ACL].contains(&clear))
                || self.attributes.open_value(&value).is_err()
            {
                faults.push(fault(FaultKind::DamagedAttribute(clear.map(OsString::from_vec))));
            }
        }
        Ok(faults)
    }

    /// A file without an ID has no blocks to scan.
    fn layout(&self, file: &File) -> Result<FileLayout<FileId>> {
        let (status, cipher) = (regular_status(file)?, self.settings.cipher);
        let id = file_id(file).or_else(|error| if is_lost(&error) { Ok(None) } else { Err(error) })?;
        let end = PageIndex(id.map_or(0, |_| BlockIndex::after(cipher.clear_size(Stored(status.size))).0));
        let page_len = cipher.stored_block_len() as u64;
        Ok(FileLayout { status, id, header_len: HEADER_LEN as u64, page_len, end })
    }

    fn scan(&self, file: &File, layout: &FileLayout<FileId>, pages: Range<PageIndex>) -> Result<PageScan> {
        let Some(id) = layout.id else { return Ok(PageScan::default()) };
        let mut clear = [0; BLOCK_LEN];
        layout.scan(file, pages, |stored, index| {
            let clear = &mut clear[..stored.len().saturating_sub(self.settings.cipher.overhead())];
            if self.blocks.is_hole(stored) {
                PageState::Zero
            } else if !clear.is_empty() && self.blocks.open(id, BlockIndex(index.0), stored, clear).is_ok() {
                PageState::Own(0)
            } else {
                PageState::Damaged
            }
        })
    }

    fn conclude(&self, _: &File, layout: FileLayout<FileId>, scan: PageScan) -> Result<ContentsReport<()>> {
        let (cipher, stored_size) = (self.settings.cipher, layout.stored_size());
        let mut faults = Vec::from_iter(match (layout.id, stored_size.0) {
            (_, 0) => None,
            (None, _) => Some(fault(FaultKind::DamagedFileHeader)),
            (Some(_), len) => (len == HEADER_LEN as u64).then(|| fault(FaultKind::UnclearEnding)),
        });
        let size = cipher.clear_size(stored_size);
        let mut add = |kind, blocks: Range<PageIndex>| {
            let bytes =
                BlockIndex(blocks.start.0).clear_start()..BlockIndex(blocks.end.0).clear_start().min(size);
            faults.extend((!blocks.is_empty()).then(|| Fault { bytes: Some(bytes), ..fault(kind) }));
        };
        // A last block that is too short for any data stands for one clear byte, which the stored size falls short of.
        let whole_end =
            if cipher.stored_size(size) > stored_size { layout.end.previous() } else { layout.end };
        for PageRun { pages, state } in scan.runs {
            match state {
                PageState::Unreadable => add(FaultKind::UnreadablePage, pages),
                PageState::Damaged => {
                    add(FaultKind::DamagedPage, pages.start..pages.end.min(whole_end));
                    add(FaultKind::CutShort, whole_end..pages.end);
                }
                PageState::Own(_) | PageState::Foreign | PageState::Zero => {}
            }
        }
        Ok(ContentsReport { stamp: layout.status.stamp(), counts: scan.counts, faults, analysis: () })
    }
}

fn fault(kind: FaultKind) -> Fault {
    Fault::whole(kind, Remedy::LeaveFormat)
}

fn holds_ciphertext(dir: &Dir, stored: &StoredName) -> bool {
    match dir.read_small(stored, HEADER_LEN - 1) {
        Ok(Some(header)) => FileId::from_header(&header).is_some(),
        _ => dir.open_dir(stored).is_ok_and(|folder| seems_stored(&folder)),
    }
}

/// Whether it is a copy or a temporary file of the config or of a side file.
fn is_leftover(stored: &StoredName) -> bool {
    let is_side_file = stored.as_bytes().windows(SIDE.len()).any(|window| window == SIDE.as_bytes());
    is_reserved(stored) && (is_side_file || !stored.as_bytes().starts_with(LONG.as_bytes()))
}
