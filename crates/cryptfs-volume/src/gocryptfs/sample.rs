//! Looks at the first entries of a tree, to recognise a volume that has no config or to try a key on it.

use std::io::Result;
use std::iter;

use cryptfs_format::gocryptfs::block::{FileId, HEADER_LEN};
use cryptfs_format::gocryptfs::config::FILE_NAME;
use cryptfs_format::gocryptfs::name::{FOLDER_IV_FILE, Shape, is_encrypted};
use lowerfs::{Dir, File, FileType, ListingOrder, LowerFile, Status, StoredName, Walk, known_name};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::names::{holds_iv, is_reserved, looks_stored};
use crate::names::NameKind;

/// How many entries [`seems_stored`] looks at.
const SAMPLE_LEN: usize = 200;

pub(crate) struct SampledEntry {
    pub(crate) dir: Dir,
    pub(crate) name: StoredName,
    pub(crate) status: Status,
}

/// Every entry beneath `root` that could be the volume's, and an error for whatever cannot be looked at. A caller that
/// stops early has listed little more than it has seen.
pub(crate) fn sample_tree(root: &Dir) -> impl Iterator<Item = Result<SampledEntry>> + use<> {
    let mut walk = Walk::new(root.clone(), (), ListingOrder::Unsorted);
    iter::from_fn(move || {
        let step = walk.find(|step| {
            !step.entry.as_ref().is_ok_and(|(_, entry)| NameKind::of(&entry.name) == NameKind::Housekeeping)
        })?;
        Some(step.entry.and_then(|(dir, entry)| {
            let status = dir.status_of(&entry.name)?.ok_or(Errno::NOENT)?;
            if status.kind == FileType::Directory {
                let inner = dir.open_dir(&entry.name)?;
                // The parent of a volume would otherwise pass for a volume with plain names.
                if looks_stored(&entry.name) || !is_root_of_volume(&inner) {
                    walk.enter(inner, ());
                }
            }
            Ok(SampledEntry { dir, name: entry.name, status })
        }))
    })
}

fn is_root_of_volume(dir: &Dir) -> bool {
    holds_iv(dir) || matches!(dir.read_small(&known_name(FILE_NAME), 0), Ok(Some(first)) if first == b"{")
}

/// Whether a folder holds gocryptfs's ciphertext. With plain or deterministic names, only the files' headers show it.
pub fn seems_stored(root: &Dir) -> bool {
    if matches!(root.status_of(&known_name(FOLDER_IV_FILE)), Ok(Some(_))) {
        return true;
    }
    let (mut with_header, mut without) = (0, 0);
    for SampledEntry { dir, name, status } in sample_tree(root).take(SAMPLE_LEN).flatten() {
        if Shape::of(name.as_bytes()) == Shape::Long {
            return true;
        }
        if status.kind != FileType::RegularFile || status.size == 0 {
            continue;
        }
        match dir.open_file(&name, OFlags::RDONLY).and_then(|file| file_id(&file)) {
            // One native file in 65,536 begins like a header, so a file with a native name does not count.
            Ok(Some(_)) if NameKind::of(&name) != NameKind::Stored || is_encrypted(name.as_bytes()) => {
                with_header += 1
            }
            Ok(None) if !is_reserved(&name) => without += 1,
            _ => {}
        }
    }
    with_header > without
}

/// The ID in a stored file's header, if it has one.
pub fn file_id(file: &File) -> Result<Option<FileId>> {
    let mut header = [0; HEADER_LEN];
    let len = file.read_at(&mut header, 0)?;
    Ok(FileId::from_header(&header).filter(|_| len == HEADER_LEN))
}
