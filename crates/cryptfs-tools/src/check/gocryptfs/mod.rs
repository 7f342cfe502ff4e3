//! Judges what is stored in gocryptfs's format.

mod blocks;

use std::ffi::OsString;
use std::fs::File;
use std::io::Result;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use cryptfs_format::gocryptfs::attribute::{AttributeCipher, STORED_PREFIX};
use cryptfs_format::gocryptfs::block::{BlockCipher, FileId, HEADER_LEN};
use cryptfs_format::gocryptfs::config::FILE_NAME;
use cryptfs_format::gocryptfs::link::LinkCipher;
use cryptfs_format::gocryptfs::name::{FolderIv, LONG, NameCipher, SIDE, Shape, originals};
use cryptfs_format::gocryptfs::{Key, Names, Settings};
use cryptfs_format::name::is_litter;
use lowerfs::StoredName;
use rustix::fs::Stat;

use self::blocks::{Opening, Scan};
use super::place::Place;
use super::rules::{Named, Rules, Verdict};
use super::{Fault, FaultKind, Finding, Paths, Remedy};
use crate::disk;
use cryptfs_volume::EntryClass;
use cryptfs_volume::gocryptfs::{ConfigFile, folder_iv, is_reserved, open_name, seems_stored};
use cryptfs_volume::names::NameKind;
use cryptfs_volume::{Error, Format, GocryptfsError, Location, Naming};

/// Old releases encrypted these too, and no later one reads them.
const ACLS: [&[u8]; 2] = [b"system.posix_acl_access", b"system.posix_acl_default"];

/// One key's ciphers.
pub(super) struct Judge {
    settings: Settings,
    blocks: BlockCipher,
    names: NameCipher,
    links: LinkCipher,
    attributes: AttributeCipher,
    /// The name and status of the config in use, which can lie anywhere in the folder.
    config: Option<(Vec<u8>, Stat)>,
}

pub(super) struct Folder {
    /// Without it no name can be read, and only the folder is at fault.
    iv: Option<FolderIv>,
    is_root: bool,
}

impl Judge {
    pub(super) fn new(key: &Key, location: &Location) -> Self {
        let path = location.header_path_in(Format::Gocryptfs).canonicalize().ok();
        let config = path.and_then(|path| {
            Some((path.file_name()?.as_encoded_bytes().to_vec(), rustix::fs::stat(&path).ok()?))
        });
        Self {
            settings: key.settings,
            blocks: BlockCipher::new(key),
            names: NameCipher::new(key),
            links: LinkCipher::new(key),
            attributes: AttributeCipher::new(key),
            config,
        }
    }

    fn is_config(&self, dir: &File, stored: &[u8]) -> bool {
        self.config.as_ref().is_some_and(|(name, config)| {
            name == stored
                && disk::stat(dir, stored)
                    .is_ok_and(|it| (it.st_dev, it.st_ino) == (config.st_dev, config.st_ino))
        })
    }

    /// Tells a sync tool's copy from a name that is damaged.
    fn name_fault(&self, dir: &File, iv: FolderIv, stored: &[u8]) -> FaultKind {
        let open = |name| {
            open_name(&self.names, &disk::to_dir(dir).ok()?, iv, &StoredName::new(name).ok()?).ok()?.ok()
        };
        let clear = originals(stored).find_map(open);
        clear.map_or(FaultKind::DamagedName, |clear| FaultKind::ConflictCopy(OsString::from_vec(clear)))
    }

    /// A side file is made before its entry and removed after it. So on a mounted volume it is at
    /// fault only if it still is once the entry has been seen.
    fn open_name(
        &self,
        dir: &File,
        iv: FolderIv,
        stored: &[u8],
    ) -> Result<std::result::Result<Vec<u8>, FaultKind>> {
        let open = || {
            open_name(&self.names, &disk::to_dir(dir)?, iv, &disk::to_name(stored))
                .map(|it| it.map_err(FaultKind::from))
        };
        match open()? {
            Err(FaultKind::MissingSideFile | FaultKind::DamagedSideFile) => {
                disk::stat(dir, stored).and_then(|_| open())
            }
            opened => Ok(opened),
        }
    }

    /// What is wrong with the config, which only a master key gets past.
    pub(super) fn config(&self, location: &Location) -> Option<(Paths, Finding)> {
        let finding = match ConfigFile::load(location) {
            Ok(config) if config.settings() == self.settings => return None,
            Err(Error::Io { source, .. }) if !disk::is_lost(&source) => Finding::Unchecked(source),
            Err(Error::Gocryptfs { cause: GocryptfsError::ConfigMissing, .. }) => {
                Finding::Fault(fault(FaultKind::MissingHeader))
            }
            _ => Finding::Fault(fault(FaultKind::DamagedHeader)),
        };
        let stored = location.outside_header().unwrap_or(FILE_NAME.as_ref()).into();
        Some((Paths { clear: None, stored }, finding))
    }
}

fn fault(kind: FaultKind) -> Fault {
    Fault::whole(kind, Remedy::LeaveFormat)
}

impl Rules for Judge {
    type Folder = Folder;
    type Opening = Opening;
    type Scan = Scan;
    type Contents = ();

    fn folder(&self, dir: &File, place: &Place) -> Result<(Folder, Option<Fault>)> {
        let iv = folder_iv(&disk::to_dir(dir)?, self.settings)?.map_err(FaultKind::from);
        Ok((Folder { iv: iv.clone().ok(), is_root: place.is_root() }, iv.err().map(fault)))
    }

    fn name(&self, dir: &File, folder: &Folder, stored: &[u8]) -> Result<Named> {
        let own = Named::Hidden { passed_over: false, in_the_way: false };
        if (folder.is_root && stored == FILE_NAME.as_bytes()) || self.is_config(dir, stored) {
            return Ok(own);
        }
        let is_foreign =
            || matches!(NameKind::of(&disk::to_name(stored)), NameKind::Housekeeping | NameKind::InTransit);
        let foreign = Named::Hidden { passed_over: true, in_the_way: !folder.is_root && !is_litter(stored) };
        if self.settings.names == Names::Plain {
            // The same names can be the user's here, so the contents decide.
            let is_other = folder.is_root
                && (is_foreign() || is_reserved(&disk::to_name(stored)))
                && !holds_ciphertext(dir, stored);
            return Ok(if is_other { foreign } else { Named::Entry { clear: stored.into(), fault: None } });
        }
        let opened = match (Shape::of(stored), folder.iv) {
            (Shape::FolderIv | Shape::SideFileOf(_), _) => return Ok(own),
            (Shape::Other, _) if is_foreign() || is_leftover(stored) => return Ok(foreign),
            (_, Some(iv)) => self.open_name(dir, iv, stored)?.map_err(|kind| {
                Some(if kind == FaultKind::DamagedName { self.name_fault(dir, iv, stored) } else { kind })
            }),
            (_, None) => Err(None),
        };
        Ok(match opened {
            Err(_)
                if EntryClass::of(&disk::to_dir(dir)?, &disk::to_name(stored), Naming::Gocryptfs)
                    == EntryClass::Unencrypted =>
            {
                foreign
            }
            Ok(clear) => Named::Entry { clear, fault: None },
            Err(kind) => Named::Entry { clear: b"?".into(), fault: kind.map(fault) },
        })
    }

    fn link_fault(&self, dir: &File, stored: &[u8]) -> Result<Option<Fault>> {
        Ok(self.links.open(&disk::link_target(dir, stored)?).is_err().then(|| fault(FaultKind::DamagedLink)))
    }

    fn attribute_faults(&self, file: &File, _: &Place) -> Result<Vec<Fault>> {
        let mut faults = Vec::new();
        for stored in
            disk::attribute_names(file)?.iter().filter(|it| it.starts_with(STORED_PREFIX.as_bytes()))
        {
            let Some(value) = disk::attribute(file, stored)? else { continue };
            let clear = self.attributes.open_name(stored).ok();
            if clear.as_deref().is_none_or(|it| ACLS.contains(&it))
                || self.attributes.open_value(&value).is_err()
            {
                faults.push(fault(FaultKind::DamagedAttribute(clear.map(OsString::from_vec))));
            }
        }
        Ok(faults)
    }

    fn begin(&self, file: &File) -> Result<(Opening, u64)> {
        Opening::of(file, self.settings.cipher).map(|opening| (opening, opening.blocks))
    }

    fn next_data(&self, file: &File, page: u64) -> Option<u64> {
        blocks::next_data(file, self.settings.cipher, page)
    }

    fn scan_part(&self, file: &File, opening: Opening, pages: Range<u64>) -> Result<Scan> {
        opening.scan(file, &self.blocks, pages)
    }

    fn end(&self, _: &File, opening: Opening, scan: Scan) -> Result<Verdict<()>> {
        Ok(opening.conclude(self.settings.cipher, scan))
    }
}

fn holds_ciphertext(dir: &File, stored: &[u8]) -> bool {
    match disk::read_small(dir, stored, HEADER_LEN - 1) {
        Ok(Some(header)) => FileId::from_header(&header).is_some(),
        _ => disk::open_folder(dir, stored).and_then(disk::to_dir).is_ok_and(|folder| seems_stored(&folder)),
    }
}

/// A copy or draft of the config or of a side file, or an IV that was put aside while its folder was being removed.
fn is_leftover(stored: &[u8]) -> bool {
    let is_side_file = stored.windows(SIDE.len()).any(|window| window == SIDE.as_bytes());
    is_reserved(&disk::to_name(stored)) && (is_side_file || !stored.starts_with(LONG.as_bytes()))
}
