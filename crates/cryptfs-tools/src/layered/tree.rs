//! The two sides of a copy: a root folder, the layer that it is stored in, and which of the root's entries belong to it.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use cryptfs_format::gocryptfs;
use cryptfs_format::name::{FolderId, NameCipher};
use cryptfs_layers::{AnyLayer, Gocryptfs, NameResolver, Native, Resolved};
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::names::{NameKind, is_temp_copy};
use cryptfs_volume::{EntryClass, Format, Key, Location, Naming, RootScan};
use lowerfs::{FileType, ListingOrder, StoredName, Walk, WalkStep, Widening};

use super::dir::{LayerDirState, LayeredDir, is_usable};

/// A folder whose name is damaged shows whose it is within this many entries.
const SAMPLE_LEN: usize = 64;

pub(crate) struct LayeredTree {
    /// For messages.
    pub(crate) path: PathBuf,
    pub(crate) root: LayeredDir,
    /// `None` for clear files.
    pub(crate) naming: Option<Naming>,
    /// The folder ID that a native key's names in the root begin with.
    pub(crate) root_id: Option<FolderId>,
    pub(crate) is_excluded: Box<dyn Fn(&StoredName) -> bool + Send + Sync>,
    pub(crate) sharing: RootSharing,
    /// Whether [recovered](Self::is_recovered) entries count in the root. Among clear files, one that is a copy of a
    /// stored file would pass for such an entry.
    pub(crate) recovers_in_root: bool,
}

/// What else may lie in the root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RootSharing {
    Alone,
    OtherKeys,
    /// The tree's own files in the clear, which can have any name and hold anything.
    ClearFiles,
}

/// How far [`LayeredTree::holds_data`] looks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SearchDepth {
    /// At the first page of a few files. Each listing of a root that other keys share pays for this.
    Sample,
    /// At all entries, and past a file's first page, which may be a hole or damaged.
    Thorough,
}

/// What a stored name is to its tree.
pub(crate) enum EntryName {
    /// That of an entry with this clear name.
    Clear(OsString),
    /// No view shows it, but a copy without it would most likely be incomplete.
    Undecryptable,
    /// That of a side file, a header, a temporary copy, another key's entry or some tool's file.
    Foreign,
}

impl LayeredTree {
    /// `key` is `None` for clear files. A mode that keeps its owner out is widened for the length of a call.
    pub(crate) fn open(location: &Location, key: Option<&Key>) -> Result<Self> {
        let layer = match key {
            None => AnyLayer::Clear,
            Some(Key::Native(key)) => AnyLayer::Native(Native::new(key).salvaging().into()),
            Some(Key::Gocryptfs(key)) => AnyLayer::Gocryptfs(Gocryptfs::new(key).into()),
        };
        let lower = location.root()?.with_widening(Widening::Always);
        Ok(Self {
            path: location.dir().into(),
            root: LayeredDir { layer: layer.into(), lower, state: LayerDirState::default() },
            naming: key.map(Key::naming),
            root_id: key
                .and_then(Key::native)
                .map(|key| NameCipher::new(&key.master, key.name_limit).root_id()),
            is_excluded: Box::new(|_| false),
            sharing: RootSharing::Alone,
            recovers_in_root: true,
        })
    }

    /// The volume of `scan`, which may share its folder with other keys.
    pub(crate) fn of_volume(scan: &RootScan, key: &Key) -> Result<Self> {
        let is_shared = key.format() == Format::Native && !scan.other_keys()?.is_empty();
        let sharing = if is_shared { RootSharing::OtherKeys } else { RootSharing::Alone };
        Ok(Self { sharing, ..Self::open(scan.location(), Some(key))? })
    }

    /// Makes reading fail with `EACCES` where it would have to widen a mode.
    pub(crate) fn read_only(mut self) -> Self {
        self.root.lower = self.root.lower.with_widening(Widening::ToWrite);
        self
    }

    /// Leaves those entries of the root alone that pass `test`, whatever the layer takes them for.
    pub(crate) fn excluding(self, test: impl Fn(&StoredName) -> bool + Send + Sync + 'static) -> Self {
        Self { is_excluded: Box::new(test), ..self }
    }

    /// Whether `stored` begins with the root's folder ID, as side files and damaged names can too.
    pub(crate) fn has_root_id(&self, stored: &StoredName) -> bool {
        self.root_id.is_some() && FolderId::claimed_by(stored.as_bytes()) == self.root_id
    }

    /// Whether the layer has recognised an entry by its contents, because its name does not decrypt.
    pub(crate) fn is_recovered(&self, resolved: &Resolved) -> bool {
        match resolved {
            Resolved::ConflictCopy { .. } => self.naming == Some(Naming::Gocryptfs),
            resolved => matches!(resolved, Resolved::Nameless(_)),
        }
    }

    fn excludes(&self, dir: &LayeredDir, stored: &StoredName) -> bool {
        is_temp_copy(stored) || (dir.is_root() && (self.is_excluded)(stored))
    }

    /// The name that an entry has in this tree.
    pub(crate) fn clear_name(&self, dir: &LayeredDir, stored: &StoredName) -> io::Result<Option<OsString>> {
        if self.excludes(dir, stored) {
            return Ok(None);
        }
        let resolved = dir.resolve(stored)?;
        let counts = self.recovers_in_root || !dir.is_root() || !self.is_recovered(&resolved);
        Ok(resolved.shown().filter(|name| counts && is_usable(name)))
    }

    /// The layer says which entries are the tree's. This decides which of the others are worth a warning.
    pub(crate) fn classify(&self, dir: &LayeredDir, stored: &StoredName) -> io::Result<EntryName> {
        match self.clear_name(dir, stored) {
            Ok(Some(clear)) => return Ok(EntryName::Clear(clear)),
            // An I/O error may not last, and the entry would then be missing from an inventory.
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
            _ if self.excludes(dir, stored) || dir.is_litter(stored)? => return Ok(EntryName::Foreign),
            _ => {}
        }
        let kind = NameKind::of(stored);
        let looks_stored = kind == NameKind::Stored
            || (self.naming == Some(Naming::Gocryptfs) && gocryptfs::name::may_be_entry(stored.as_bytes()));
        let is_missed = match self.sharing {
            _ if matches!(kind, NameKind::Housekeeping | NameKind::InTransit) => false,
            _ if !dir.is_root() || self.has_root_id(stored) => true,
            RootSharing::ClearFiles => false,
            RootSharing::Alone if looks_stored => true,
            _ => self.holds_data(stored, SearchDepth::Sample)?,
        };
        Ok(if is_missed { EntryName::Undecryptable } else { EntryName::Foreign })
    }

    /// Whether an [undecryptable](EntryName::Undecryptable) entry is clear text, and so not damaged.
    pub(crate) fn is_unencrypted(&self, dir: &LayeredDir, stored: &StoredName) -> bool {
        let lower = dir.lower.with_widening(Widening::Never);
        EntryClass::of(&lower, stored, self.naming.unwrap_or(Naming::Native)) == EntryClass::Unencrypted
    }

    /// Whether the key opens an entry of the root, or anything in it, as in a sync tool's trash. It skips entries
    /// that are gone or closed to this user.
    pub(crate) fn holds_data(&self, stored: &StoredName, depth: SearchDepth) -> io::Result<bool> {
        let is_thorough = depth == SearchDepth::Thorough;
        let mut walk = Walk::empty(ListingOrder::Unsorted);
        walk.enter_only(self.root.lower.clone(), self.root.state.clone(), vec![stored.clone()]);
        for _ in 0..if is_thorough { usize::MAX } else { SAMPLE_LEN } {
            let Some(WalkStep { state, entry }) = walk.next() else { break };
            let is_ours = entry.and_then(|(lower, entry)| {
                let dir = self.root.with(lower, state);
                // The names of gocryptfs are not authenticated, so one in 256 of any key's would decrypt.
                if self.naming == Some(Naming::Native) && dir.clear_name(&entry.name)?.is_some() {
                    return Ok(true);
                }
                match dir.lower.status_of(&entry.name)?.map(|status| status.kind) {
                    Some(FileType::RegularFile) => {
                        return Ok(dir.open(&entry.name, FileType::RegularFile)?.opens_first_page()?
                            || (is_thorough && dir.layer.holds_own_data(&dir.lower, &entry.name)?));
                    }
                    Some(FileType::Directory) => {
                        walk.enter(dir.lower.open_dir(&entry.name)?, LayerDirState::default())
                    }
                    _ => {}
                }
                Ok(false)
            });
            match is_ours.as_ref().map_err(io::Error::kind) {
                Ok(false)
                | Err(ErrorKind::InvalidData | ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
                _ => return is_ours,
            }
        }
        Ok(false)
    }
}
