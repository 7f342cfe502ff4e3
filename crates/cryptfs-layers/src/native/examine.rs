//! What shows that an entry is this key's, in the native format.

use std::io::Result;

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN};
use cryptfs_format::page::PAGE_LEN;
use cryptfs_format::size::{PageIndex, Stored};
use wrapfs::{LowerFile, LowerFolder, StoredName};

use super::Native;
use super::side_files::{is_side_file_or_copy, side_file};
use crate::evidence::{self, Evidence, Examiner};

impl Examiner for Native {
    fn file(&self, file: &dyn LowerFile) -> Result<Evidence> {
        match file.size()? {
            0 => Ok(Evidence::Blank),
            size => evidence::of_units(Stored(size).page().0, |index| {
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
    fn folder(&self, folder: &dyn LowerFolder, children: &[StoredName]) -> Result<Evidence> {
        let derived = folder.name_on_disk().map(|own| self.names.id_of_empty_folder(own.as_bytes()));
        let (root, mut lead) = (self.names.root_id(), 0);
        for child in children {
            let bytes = child.as_bytes();
            if !name::looks_stored(bytes) || is_side_file_or_copy(bytes) {
                continue;
            }
            let id = FolderId::claimed_by(bytes);
            if id == Some(root) {
                return Ok(Evidence::Foreign);
            }
            let rest =
                side_file(child)?.map(|side| folder.read_side_file(&side, MAX_REST_LEN)).transpose()?;
            let opens = match rest.flatten() {
                Some(rest) => self.names.open_long(bytes, &rest).is_ok(),
                None => self.names.open(bytes).is_ok(),
            };
            lead += if opens || id == derived { 1 } else { -1 };
        }
        Ok(match lead {
            1.. => Evidence::Ours,
            _ if children.is_empty() => Evidence::Blank,
            _ => Evidence::Foreign,
        })
    }
}
