//! Each source folder with its counterpart in the target, which is made when it is first needed.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use cryptfs_format::name::conflict_name;
use parking_lot::Mutex;
use rustix::process::geteuid;
use wrapfs::{Durability, StoredName};

use super::Trouble;
use super::engine::Existing;
use super::inventory::{Index, Inventory, ROOT};
use super::metadata::DEFAULT_ACL;
use super::resources;
use super::tree::{Folder, draft_name, is_draft};

/// The mode of a folder that has yet to get its own. It lets a second run finish what the first has made.
pub(super) const UNFINISHED: u32 = STICKY | 0o700;
const STICKY: u32 = 0o1000;
/// Takes the place of the sticky bit where the storage gives new entries to another user, since the kernel would
/// then let no draft be renamed. It means nothing on a folder, but `mkdir` cannot set it.
const SET_UID: u32 = 0o4000;

/// Whether a folder has the permissions of `wanted`, and one of those two marks that `wanted` lacks.
pub(super) fn is_marked(mode: u32, wanted: u32) -> bool {
    mode & 0o777 == wanted & 0o777 && mode & !wanted & (STICKY | SET_UID) != 0
}

pub(super) struct Pair {
    pub(super) source: Arc<Folder>,
    pub(super) target: Arc<Folder>,
    /// Whether this run has made the target, so that no name in it is taken.
    pub(super) is_new: bool,
    pub(super) is_unfinished: bool,
    /// Whether new entries in the target get an ACL.
    pub(super) hands_down_acl: bool,
    /// Whether syncing the storage of the target's root misses it.
    pub(super) syncs_alone: bool,
    /// The target's clear name, if that is not the source's.
    pub(super) renamed: Option<OsString>,
    /// The target's names as they were last listed. Only storage that ignores case fills this.
    spellings: Mutex<HashSet<StoredName>>,
}

pub(super) struct Pairs<'a> {
    inventory: &'a Inventory,
    root: Arc<Pair>,
    existing: Existing,
    /// The device that one `syncfs` covers.
    device: Option<u64>,
    pub(super) capacity: usize,
    cache: Mutex<Cache>,
}

struct Cache {
    /// Each with its worth. A large folder is worth more, since a layer may read all of it again.
    open: HashMap<Index, (Arc<Pair>, u64)>,
    misses: u64,
    /// For each folder that this run has opened, whether it has also made it.
    made: Vec<Option<bool>>,
}

/// The names to try in turn where one is taken. They are the same in every run.
pub(crate) fn names_for(name: &OsStr) -> impl Iterator<Item = OsString> {
    let others = (1u32..).map(|n| OsString::from_vec(conflict_name(name.as_bytes(), &n.to_le_bytes())));
    std::iter::once(name.into()).chain(others)
}

impl<'a> Pairs<'a> {
    pub(super) fn new(
        inventory: &'a Inventory,
        (source, target): (Arc<Folder>, Arc<Folder>),
        existing: Existing,
        device: Option<u64>,
    ) -> io::Result<Self> {
        sweep(&target)?;
        Ok(Self {
            inventory,
            root: Pair::new(source, target, false, device)?.into(),
            existing,
            device,
            capacity: (resources::allow_descriptors() / 16).clamp(4, 1024),
            cache: Mutex::new(Cache {
                open: HashMap::new(),
                misses: 0,
                made: vec![None; inventory.folders.len()],
            }),
        })
    }

    /// Whether the folder has been opened before.
    pub(super) fn has(&self, index: Index) -> bool {
        index == ROOT || self.cache.lock().made[index as usize].is_some()
    }

    pub(super) fn get(&self, index: Index) -> Result<Arc<Pair>, Trouble> {
        let cache = &mut *self.cache.lock();
        let worth = |index, misses| misses + u64::from(self.inventory.node(index).entries);
        let (mut missing, mut at) = (Vec::new(), index);
        let mut pair = loop {
            if at == ROOT {
                break Arc::clone(&self.root);
            }
            if let Some((pair, kept_for)) = cache.open.get_mut(&at) {
                *kept_for = worth(at, cache.misses);
                break Arc::clone(pair);
            }
            missing.push(at);
            at = self.inventory.node(at).parent;
        };
        for index in missing.into_iter().rev() {
            pair = self.open(&pair, index, &mut cache.made[index as usize])?.into();
            if cache.open.len() >= self.capacity {
                let mut worths = Vec::from_iter(cache.open.values().map(|&(_, worth)| worth));
                let least = *worths.select_nth_unstable(self.capacity / 8).1;
                cache.open.retain(|_, &mut (_, worth)| worth > least);
            }
            cache.misses += 1;
            cache.open.insert(index, (Arc::clone(&pair), worth(index, cache.misses)));
        }
        Ok(pair)
    }

    fn open(&self, parent: &Pair, index: Index, made: &mut Option<bool>) -> Result<Pair, Trouble> {
        let source = parent.source.folder(&self.inventory.stored(index)).map_err(vanished)?;
        let clear = self.inventory.clear(index);
        let (name, stored, exists) = self.place(parent, clear)?;
        if made.is_none() {
            parent.target.prepare(&name, &stored, Durability::Synced)?;
            if !exists {
                parent.target.make_folder(&stored, UNFINISHED)?;
            }
        }
        let is_new = made.unwrap_or(!exists);
        let pair = Pair::new(source.into(), parent.target.folder(&stored)?.into(), is_new, self.device)?;
        if made.is_none() {
            if is_new || (sweep(&pair.target)? && pair.is_unfinished) {
                pair.target.furnish(pair.durability())?;
            }
            if !is_new && self.existing == Existing::KeepBoth {
                sweep(&pair.source)?;
            }
            if parent.syncs_alone {
                parent.target.sync()?;
            }
        }
        *made = Some(is_new);
        Ok(Pair { renamed: (name != clear).then_some(name), ..pair })
    }

    /// The names that a folder has or gets, and whether it is there.
    fn place(&self, parent: &Pair, clear: &OsStr) -> Result<(OsString, StoredName, bool), Trouble> {
        for name in names_for(clear) {
            let stored = parent.target.stored_name(&name)?;
            let Some(found) = parent.target.status_of(&stored)? else { return Ok((name, stored, false)) };
            match self.existing {
                Existing::KeepBoth if !found.kind.is_dir() => {}
                _ if parent.is_other_spelling(&stored)? => {}
                _ if found.kind.is_dir() => return Ok((name, stored, true)),
                _ => break,
            }
        }
        Err(Trouble::Exists)
    }
}

impl Pair {
    fn new(source: Arc<Folder>, target: Arc<Folder>, is_new: bool, device: Option<u64>) -> io::Result<Self> {
        let (status, user) = (target.entry().status()?, geteuid());
        let is_unfinished = is_new || is_marked(status.mode, 0o700);
        if is_unfinished && status.mode & STICKY != 0 && !user.is_root() && status.uid != user.as_raw() {
            // If the folder really is another user's, the first draft says so.
            let _ = target.entry().set_mode(status.mode & !STICKY | SET_UID);
        }
        Ok(Self {
            is_new,
            is_unfinished,
            hands_down_acl: target.entry().stored_attribute_names()?.iter().any(|name| name == DEFAULT_ACL),
            syncs_alone: device != Some(status.identity.device),
            renamed: None,
            spellings: Mutex::default(),
            source,
            target,
        })
    }

    /// Whether `stored` leads to an entry of the target only because the storage ignores case.
    pub(super) fn is_other_spelling(&self, stored: &StoredName) -> io::Result<bool> {
        let (name, mut spellings) = (stored.as_bytes(), self.spellings.lock());
        if spellings.contains(stored) {
            return Ok(false);
        }
        // Storage that ignores case does so for ASCII, whatever it makes of other letters.
        let by_ascii =
            [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter().find(|it| it != name);
        if let Some(other) = by_ascii {
            // If the SMB client meets one folder under two names, it stops recognising hard links on that mount.
            let may_look_up = self.target.status_of(stored)?.is_none_or(|found| !found.kind.is_dir())
                || self.target.has_unique_numbers();
            if may_look_up
                && !self.target.status_of(&StoredName::new(other)?).is_ok_and(|found| found.is_some())
            {
                return Ok(false);
            }
        } else if name.is_ascii() {
            return Ok(false);
        }
        *spellings = self.target.stored_names()?.collect::<io::Result<_>>()?;
        Ok(!spellings.contains(stored))
    }

    /// For side files, which are otherwise synced with their batch.
    pub(super) fn durability(&self) -> Durability {
        if self.syncs_alone { Durability::Synced } else { Durability::Unsynced }
    }
}

/// An entry that is being made. Dropping this removes whatever still has its name.
pub(super) struct Draft {
    pub(super) pair: Arc<Pair>,
    pub(super) name: StoredName,
    is_placed: bool,
}

impl Draft {
    pub(super) fn new(pair: Arc<Pair>) -> Self {
        Self { pair, name: draft_name(), is_placed: false }
    }

    pub(super) fn place(&mut self, stored: &StoredName, replace: bool) -> io::Result<()> {
        self.pair.target.rename(&self.name, &self.pair.target, stored, replace)?;
        self.is_placed = true;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_placed {
            // The next run sweeps up what stays.
            let _ = self.pair.target.remove(&self.name);
        }
    }
}

/// Removes the drafts of earlier runs, and says whether only litter is left.
fn sweep(folder: &Folder) -> io::Result<bool> {
    let mut is_bare = true;
    for name in folder.stored_names()? {
        let name = name?;
        if is_draft(name.as_bytes()) {
            folder.remove(&name)?;
        } else {
            is_bare = is_bare && folder.is_litter(&name)?;
        }
    }
    Ok(is_bare)
}

/// For an error in opening an original.
pub(super) fn vanished(error: io::Error) -> Trouble {
    if error.kind() == io::ErrorKind::NotFound { Trouble::Changed } else { error.into() }
}
