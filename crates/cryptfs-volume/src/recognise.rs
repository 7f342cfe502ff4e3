//! Telling which format a folder holds.
//!
//! A header counts by what is in it, not by its name: a gocryptfs volume with plain names can hold a
//! user's file of any name, but that file is then ciphertext.

use std::path::Path;

use cryptfs_format::gocryptfs::config::FILE_NAME;

use crate::clear_files::Class;
use crate::gocryptfs::{self, REVERSE_CONFIG, Refusal, is_config};
use crate::survey::{Folder, GLANCE};
use crate::{Error, Format, Location, Naming, disk, header_file};

/// A folder that shows no sign of gocryptfs is left to the native code, which says what it lacks.
pub fn format(location: &Location) -> Result<Format, Error> {
    let dir = &location.dir;
    Folder::existing(dir)?;
    let config = dir.join(FILE_NAME);
    let has_config = config.symlink_metadata().is_ok();
    let names_config = location.header.as_deref().is_some_and(is_config);
    if !names_config {
        if (location.header.is_some() || location.name.is_some()) && has_native_header(location) {
            return Ok(Format::Native);
        }
        if has_own_native_header(dir) {
            return if is_config(&config) {
                Err(Error::TwoFormats { dir: dir.clone() })
            } else {
                Ok(Format::Native)
            };
        }
    }
    if !has_config && is_config(&dir.join(REVERSE_CONFIG)) {
        return Err(Refusal::Reverse.at(dir));
    }
    let is_gocryptfs =
        names_config || has_config || disk::open_root(dir).is_ok_and(|root| gocryptfs::seems_stored(&root));
    if is_gocryptfs && location.name.is_some() {
        return Err(Error::NotNative { dir: dir.clone() });
    }
    Ok(if is_gocryptfs { Format::Gocryptfs } else { Format::Native })
}

/// Whether the folder, taken by itself, is a gocryptfs volume and no native one.
pub fn is_gocryptfs_alone(dir: &Path) -> bool {
    matches!(format(&Location::of(dir)), Ok(Format::Gocryptfs))
}

/// Whether `dir` is a volume of either format, and not just a folder in which someone keeps a header.
pub fn is_volume(dir: &Path) -> bool {
    let (Ok(folder), Ok(root)) = (Folder::existing(dir), disk::open_root(dir)) else { return false };
    let has_header = |name| has_native_header(&Location { name, ..Location::of(dir) });
    if folder.keys().unwrap_or_default().into_iter().any(has_header) {
        // A folder with a clear name is no entry of this volume, even if it holds another one.
        let is_others = |name: Vec<u8>| Class::of(&root, &name, Naming::Native) != Class::Other;
        return folder.has_stored_names().unwrap_or(false)
            || disk::names(&root).is_ok_and(|names| !names.take(GLANCE).flatten().any(is_others));
    }
    is_config(&dir.join(FILE_NAME)) && gocryptfs::seems_stored(&root)
}

fn has_own_native_header(dir: &Path) -> bool {
    has_native_header(&Location::of(dir))
}

/// Whether either copy is well formed, though perhaps too new or too costly.
fn has_native_header(location: &Location) -> bool {
    [location.header_path(), location.spare_path()]
        .iter()
        .any(|path| !matches!(header_file::load(path), Ok(Err(_))))
}
