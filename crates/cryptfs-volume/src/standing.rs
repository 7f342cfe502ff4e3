//! What speaks for a key that has been had, for those who remember volumes.

use std::path::PathBuf;

use cryptfs_format::VolumeKey;

use crate::keys::{Lineage, Member};
use crate::neighbours::Neighbours;
use crate::survey::{Folder, Verdict};
use crate::{Error, Location, header_file};

/// What a header says under its key.
#[derive(Clone, Debug)]
pub struct Standing {
    /// Its volume and generation.
    pub lineage: Lineage,
    /// Its slots.
    pub members: Vec<Member>,
}

impl Standing {
    /// From the first copy of the header that `key` has written.
    pub fn of(location: &Location, key: &VolumeKey) -> Option<Self> {
        let header = header_file::written_with(location, key)?;
        Some(Self { lineage: header.lineage(), members: header.members(Some(key)) })
    }
}

/// Whether the folder has stored names that should be `key`'s, and it opens none. A further key may have no
/// files yet, as long as the other headers account for those that are there.
pub fn is_stranger_to_names(location: &Location, key: &VolumeKey) -> Result<bool, Error> {
    if Folder::existing(&location.dir)?.judge(key)? != Verdict::OpensNone {
        return Ok(false);
    }
    match location.name {
        Some(_) => Neighbours::of(location)?.leave_files_unexplained(),
        // The header of a further key can be named by its path too.
        None if location.header.is_some() => Ok(Neighbours::of(location)?.owner_of(key).is_none()),
        None => Ok(true),
    }
}

/// Whether the folder has stored names, no other key's header, and nothing that `key` opens.
pub fn is_alone_and_opens_nothing(location: &Location, key: &VolumeKey) -> Result<bool, Error> {
    Ok(Neighbours::of(location)?.keys.is_empty() && is_stranger_to_names(location, key)?)
}

/// Whether the root has names of `key`, and of more other keys than have a header there. A move has that by design.
pub fn has_names_of_unknown_key(location: &Location, key: &VolumeKey) -> Result<bool, Error> {
    let tally = Folder::existing(&location.dir)?.tally(Some(key))?;
    let is_moving = crate::marker::check_none(location).is_err();
    Ok(!is_moving && tally.opened > 0 && tally.others().len() > Neighbours::of(location)?.keys.len())
}

/// Whether `key` has written both copies of the header, with different slots.
pub fn copies_differ(location: &Location, key: &VolumeKey) -> bool {
    let members = |path: PathBuf| Some(header_file::load_if_written_with(&path, key)?.members(Some(key)));
    members(location.header_path())
        .zip(members(location.spare_path()))
        .is_some_and(|(one, other)| one != other)
}
