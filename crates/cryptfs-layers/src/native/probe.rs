//! What shows that an entry is this key's, in the native format.

use std::io::Result;

use cryptfs_format::link::LinkCipher;
use cryptfs_format::name::{self, FolderId, NameCipher};
use cryptfs_format::page::{PAGE_LEN, PageCipher};
use cryptfs_format::size::{PageIndex, Stored};
use wrapfs::{LowerFile, LowerFolder, StoredName};

use super::side_files::{is_side_file_or_copy, open_name};
use crate::probe::{self, ContentProbe, Ownership};

pub(super) struct NativeProbe<'a> {
    pub(super) pages: &'a PageCipher,
    pub(super) names: &'a NameCipher,
    pub(super) links: &'a LinkCipher,
    /// How many pages at the start of a file are tried.
    pub(super) depth: u64,
}

impl ContentProbe for NativeProbe<'_> {
    fn file(&self, file: &dyn LowerFile) -> Result<Ownership> {
        match file.size()? {
            0 => Ok(Ownership::Blank),
            size => probe::of_units(Stored(size).page().0, self.depth, |index| {
                let (mut page, index) = ([0; PAGE_LEN], PageIndex(index));
                file.read_at(&mut page, index.stored_start().0)?;
                Ok(self.pages.open(&mut page, index).is_ok())
            }),
        }
    }

    fn opens_link(&self, target: &[u8]) -> bool {
        self.links.open(target).is_ok()
    }

    /// One of our files can stray into another key's folder, so most must be ours. A folder with
    /// the root's entries is someone's copy of the volume.
    fn folder(&self, folder: &dyn LowerFolder, children: &[StoredName]) -> Result<Ownership> {
        let derived = folder.name_on_disk().map(|own| self.names.id_of_empty_folder(own.as_bytes()));
        let (root, mut majority) = (self.names.root_id(), 0);
        for child in children {
            let bytes = child.as_bytes();
            if !name::looks_stored(bytes) || is_side_file_or_copy(bytes) {
                continue;
            }
            let id = FolderId::claimed_by(bytes);
            if id == Some(root) {
                return Ok(Ownership::Foreign);
            }
            let opens = open_name(self.names, folder, child)?.is_some();
            majority += if opens || id == derived { 1 } else { -1 };
        }
        Ok(match majority {
            1.. => Ownership::Ours,
            _ if children.is_empty() => Ownership::Blank,
            _ => Ownership::Foreign,
        })
    }
}
