//! One side of a copy: a folder, the layer that it is stored in, and which of its entries belong to it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cryptfs_format::name::{ConflictHash, FolderId, NameCipher, is_made_up_for};
use cryptfs_format::{attribute, gocryptfs};
use cryptfs_layers::{AnyLayer, Gocryptfs, Native};
use wrapfs::{LowerFolder, StoredName};

use super::probe::holds_sealed;
use super::{Damage, Error, Trouble};
use crate::disk;
use cryptfs_volume::names::NameKind;
use cryptfs_volume::names::is_temp_copy;
pub(crate) use cryptfs_volume::names::temp_copy_name as draft_name;
use cryptfs_volume::{EntryClass, Format, Key, Location, Naming, RootScan};

pub(crate) type Folder = crate::direct::Folder<AnyLayer>;
pub(crate) type Entry = crate::direct::Entry<AnyLayer>;

/// A view takes this for litter, so a draft that is left never shows, nor keeps a folder from going.
pub(crate) fn is_draft(name: &[u8]) -> bool {
    is_temp_copy(&disk::to_name(name))
}

/// A folder whose name is damaged shows what it is in its first few entries.
pub(crate) const GLANCE: usize = 64;

type NameTest = Box<dyn Fn(&[u8]) -> bool + Send + Sync>;

pub(crate) struct Tree {
    /// For messages.
    pub(crate) path: PathBuf,
    pub(crate) root: Arc<Folder>,
    pub(crate) form: Form,
    /// Says which entries of the root are left alone, whatever the layer makes of them.
    pub(crate) is_outside: NameTest,
    pub(crate) company: Company,
    /// Whether [recovered](Self::is_recovered) entries count in the root. Among clear files, one that is a copy of
    /// a stored file would pass for such an entry.
    pub(crate) recovers_in_root: bool,
    pub(crate) is_read_only: bool,
}

/// What else may lie in the root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Company {
    Nothing,
    /// Other keys' entries.
    Keys,
    /// The tree's own files in the clear, which can have any name and hold anything.
    ClearFiles,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Clear,
    /// With the ID that the names in the root begin with.
    Native(FolderId),
    Gocryptfs(Naming),
}

/// What a stored entry is to its tree.
pub(crate) enum Seen {
    /// An entry, with its clear name.
    Entry(OsString),
    /// Most likely an entry, whose name does not open.
    Unreadable,
    /// A side file, a header, a draft, another key's entry or some tool's file.
    Other,
}

impl Tree {
    /// `key` is `None` for clear files.
    pub(crate) fn open(path: &Path, key: Option<&Key>) -> Result<Self, Error> {
        Self::at(&Location::of(path), key)
    }

    /// The same in a volume's folder, which a view may cover.
    pub(crate) fn at(location: &Location, key: Option<&Key>) -> Result<Self, Error> {
        let layer = match key {
            None => AnyLayer::Clear,
            Some(Key::Native(key)) => AnyLayer::Native(Native::new(key).salvaging().into()),
            Some(Key::Gocryptfs(key)) => AnyLayer::Gocryptfs(Gocryptfs::new(key).into()),
        };
        let root = Folder::root(layer.into(), &location.root()?).into();
        Ok(Self {
            path: location.dir().into(),
            root,
            form: Form::of(key),
            is_outside: Box::new(|_| false),
            company: Company::Nothing,
            recovers_in_root: true,
            is_read_only: false,
        })
    }

    /// The volume of `scan`, which may share its folder with other keys.
    pub(crate) fn of_volume(scan: &RootScan, key: &Key) -> Result<Self, Error> {
        let has_company = key.format() == Format::Native && !scan.other_keys()?.is_empty();
        let company = if has_company { Company::Keys } else { Company::Nothing };
        Ok(Self { company, ..Self::at(scan.location(), Some(key))? })
    }

    /// For a tree that is only read, and has just been opened. No mode in it is changed, even for a moment.
    pub(crate) fn read_only(mut self) -> Self {
        Arc::get_mut(&mut self.root).expect("nothing shares the root yet").keep_modes();
        Self { is_read_only: true, ..self }
    }

    /// Whether the layer has found the entry by more than its own name, which does not open.
    pub(crate) fn is_recovered(&self, clear: &OsStr, stored: &StoredName) -> bool {
        let (clear, stored) = (clear.as_bytes(), stored.as_bytes());
        is_made_up_for(clear, stored)
            || (self.form == Form::Gocryptfs(Naming::Gocryptfs)
                && ConflictHash::all_in(clear).any(|hash| hash == ConflictHash::of(stored)))
    }

    /// Whether the tree leaves this entry alone, whatever the layer makes of it.
    pub(super) fn leaves_out(&self, folder: &Folder, stored: &StoredName) -> bool {
        is_temp_copy(stored) || (std::ptr::eq(folder, &*self.root) && (self.is_outside)(stored.as_bytes()))
    }

    /// The name that an entry has in this tree.
    pub(super) fn clear_name(&self, folder: &Folder, stored: &StoredName) -> io::Result<Option<OsString>> {
        let recovers = self.recovers_in_root || !std::ptr::eq(folder, &*self.root);
        let mut clear = folder.clear_name(stored)?;
        // The layer makes a name up if it cannot read a side file, and a move would lose the true one for good.
        if !self.is_read_only
            && clear.as_ref().is_some_and(|clear| is_made_up_for(clear.as_bytes(), stored.as_bytes()))
            && let Some(side) = self.form.side_file(stored.as_bytes())
            && folder
                .below()
                .read_side_file(&StoredName::new(side)?, gocryptfs::name::MAX_FULL_NAME_LEN)?
                .is_some()
        {
            clear = folder.clear_name(stored)?;
        }
        Ok(clear.filter(|clear| recovers || !self.is_recovered(clear, stored)))
    }

    /// What is wrong with an entry that is [`Seen::Unreadable`].
    pub(crate) fn why_unreadable(&self, folder: &Folder, stored: &StoredName) -> Trouble {
        let naming = if let Form::Gocryptfs(naming) = self.form { naming } else { Naming::Native };
        match disk::to_dir(folder)
            .is_ok_and(|dir| EntryClass::of(&dir, stored, naming) == EntryClass::Unencrypted)
        {
            true => Trouble::Unencrypted,
            false => Trouble::Damaged(Damage::Name),
        }
    }

    pub(crate) fn see(&self, folder: &Folder, stored: &StoredName) -> io::Result<Seen> {
        let (name, is_root) = (stored.as_bytes(), std::ptr::eq(folder, &*self.root));
        if self.leaves_out(folder, stored) {
            return Ok(Seen::Other);
        }
        match self.clear_name(folder, stored) {
            Ok(Some(clear)) => return Ok(Seen::Entry(clear)),
            // An error of the storage may pass, and the entry would then be missing from an inventory.
            Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
            _ if folder.is_litter(stored)? => return Ok(Seen::Other),
            _ => {}
        }
        let (kind, is_claimed) = (NameKind::of(stored), self.form.claims(name));
        Ok(match kind {
            NameKind::Housekeeping | NameKind::InTransit => Seen::Other,
            _ if !is_root || (is_claimed && matches!(self.form, Form::Native(_))) => Seen::Unreadable,
            _ if self.company == Company::ClearFiles => Seen::Other,
            _ if self.company == Company::Nothing && (is_claimed || kind == NameKind::Stored) => {
                Seen::Unreadable
            }
            _ if holds_sealed(self.form, folder, stored, GLANCE)? => Seen::Unreadable,
            _ => Seen::Other,
        })
    }
}

impl Form {
    pub(crate) fn of(key: Option<&Key>) -> Self {
        match key {
            None => Self::Clear,
            Some(Key::Native(key)) => Self::Native(NameCipher::new(&key.master, key.name_limit).root_id()),
            Some(key) => Self::Gocryptfs(key.naming()),
        }
    }

    /// Whether a name in the root has the shape of this key's entries or their side files.
    pub(crate) fn claims(self, name: &[u8]) -> bool {
        match self {
            Self::Native(root) => FolderId::claimed_by(name) == Some(root),
            Self::Gocryptfs(Naming::Gocryptfs) => gocryptfs::name::may_be_entry(name),
            Self::Gocryptfs(_) | Self::Clear => false,
        }
    }

    /// The side file that an entry has if its name is a long one.
    pub(crate) fn side_file(self, stored: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Native(_) => cryptfs_format::name::side_file(stored),
            Self::Gocryptfs(_) => Some(gocryptfs::name::side_file(stored)).filter(|side| side.len() <= 255),
            Self::Clear => None,
        }
    }

    /// Whether an attribute's stored name has the shape of a sealed one.
    pub(super) fn seals_attribute(self, name: &[u8]) -> bool {
        match self {
            Self::Native(_) => name.strip_prefix(b"user.").is_some_and(attribute::looks_stored),
            Self::Gocryptfs(_) => name.starts_with(gocryptfs::attribute::STORED_PREFIX.as_bytes()),
            Self::Clear => false,
        }
    }
}
