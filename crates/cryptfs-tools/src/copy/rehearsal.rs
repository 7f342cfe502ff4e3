//! Finds out before a move whether the storage lets this user make an entry's copy, by making an empty one.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;

use cryptfs_volume::names::temp_copy_name;
use lowerfs::{FileType, Status, TempEntry, xattr};

use super::metadata::MetadataCopy;
use super::mode::CopyMode;
use crate::layered::{LayeredDir, LayeredFile};
use crate::read::{EntryError, MetadataKind};

/// What a copy could not be given.
pub(crate) enum Unattainable {
    /// Its kind: only root makes devices.
    Device,
    Owner,
    Xattr,
}

/// Entries that agree in their kind, their owner and the names and sizes of their xattrs are tried only once.
pub(crate) struct Rehearsal<'a> {
    target: &'a LayeredDir,
    must_keep_all: bool,
    /// The owner and group that a new entry has anyway.
    new_owner: (u32, u32),
    hasher: RandomState,
    tried: HashSet<u64>,
}

impl<'a> Rehearsal<'a> {
    pub(crate) fn new(target: &'a LayeredDir, must_keep_all: bool, new_owner: (u32, u32)) -> Self {
        Self { target, must_keep_all, new_owner, hasher: RandomState::new(), tried: HashSet::new() }
    }

    /// Whether [`obstacle`](Self::obstacle) could tell anything new of this entry. If so, it counts as tried.
    pub(crate) fn is_due(&mut self, source: &LayeredFile, status: &Status) -> bool {
        let names = if self.must_keep_all { xattr::names(source).unwrap_or_default() } else { Vec::new() };
        let owner = if self.must_keep_all { (status.uid, status.gid) } else { self.new_owner };
        if names.is_empty() && owner == self.new_owner && !is_device(status) {
            return false;
        }
        let len_of =
            |name: &Vec<u8>| xattr::get(source, name, source.lower.widening()).map(|it| it.len()).ok();
        let lens = Vec::from_iter(names.iter().map(len_of));
        self.tried.insert(self.hasher.hash_one((status.kind.as_raw_mode(), owner, names, lens)))
    }

    /// Makes and removes a temporary entry in the target. An error that may pass is left for the move to report.
    pub(crate) fn obstacle(&self, source: &LayeredFile, status: &Status) -> Option<Unattainable> {
        // A file stands in for a folder, since the next run removes only temporary files after a kill.
        let kind = if status.kind.is_dir() { FileType::RegularFile } else { status.kind };
        let status = Status { kind, mode: 0o600, ..*status };
        let temp = TempEntry::new(&self.target.lower, temp_copy_name());
        let copy = &match self.target.create(temp.name(), &status, b"target") {
            Ok(copy) => copy,
            Err(error) => {
                let is_denied = is_device(&status) && error.kind() == ErrorKind::PermissionDenied;
                return is_denied.then_some(Unattainable::Device);
            }
        };
        let mode = CopyMode::Convert { must_keep_all: self.must_keep_all };
        match (MetadataCopy { source, status, copy, mode, is_root: false }).apply(true) {
            Err(EntryError::WouldLose(MetadataKind::Owner, _)) => Some(Unattainable::Owner),
            Err(EntryError::WouldLose(MetadataKind::Xattr, _)) => Some(Unattainable::Xattr),
            _ => None,
        }
    }
}

fn is_device(status: &Status) -> bool {
    matches!(status.kind, FileType::BlockDevice | FileType::CharacterDevice)
}
