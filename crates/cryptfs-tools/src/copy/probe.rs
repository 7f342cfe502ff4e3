//! Tells whether something that is no entry of a volume holds its data all the same.

use std::io;
use std::io::ErrorKind::{InvalidData, NotFound, PermissionDenied};

use rustix::fs::FileType;
use wrapfs::StoredName;

use super::tree::{Folder, Form};

/// Nothing deeper is looked at.
const MAX_DEPTH: u32 = 256;

/// Whether the key of `folder` opens the first page of `stored`, or a name or first page within it. It looks
/// at no more than `budget` entries, and passes over those that are gone or closed to this user.
pub(crate) fn holds_sealed(
    form: Form,
    folder: &Folder,
    stored: &StoredName,
    mut budget: usize,
) -> io::Result<bool> {
    search(form, folder, stored, &mut budget, 0)
}

fn search(
    form: Form,
    folder: &Folder,
    stored: &StoredName,
    budget: &mut usize,
    depth: u32,
) -> io::Result<bool> {
    *budget = budget.saturating_sub(1);
    let mut look = || {
        // The names of gocryptfs are not authenticated, so one in 256 of any key's would open.
        if matches!(form, Form::Native(_)) && folder.clear_name(stored)?.is_some() {
            return Ok(true);
        }
        match folder.status_of(stored)?.map(|status| status.kind) {
            Some(FileType::RegularFile) => {
                let (file, mut start) = (folder.open(stored, FileType::RegularFile)?, [0; 64]);
                file.with_layer(|_, _, below| below.read_at(&mut start, 0))?;
                // A page of zeros opens with any key.
                Ok(start[18..] != [0; 46] && file.read(&mut [0], 0)? == 1)
            }
            Some(FileType::Directory) if depth < MAX_DEPTH => {
                let inner = folder.folder(stored)?;
                for name in inner.stored_names()? {
                    if *budget == 0 {
                        break;
                    }
                    if search(form, &inner, &name?, budget, depth + 1)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            _ => io::Result::Ok(false),
        }
    };
    match look() {
        Err(error) if matches!(error.kind(), InvalidData | NotFound | PermissionDenied) => Ok(false),
        found => found,
    }
}
