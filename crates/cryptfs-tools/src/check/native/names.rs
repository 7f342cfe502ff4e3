//! Tells this key's entries from the rest, also where their names are damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Result;

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN, OpenedName};
use cryptfs_format::rescue;
use cryptfs_format::size::Stored;
use rustix::fs::{FileType, OFlags, Stat};

use super::Judge;
pub(crate) use super::guess::SideFix;
use crate::check::place::Place;
use crate::check::{Fault, FaultKind, Remedy};
use crate::disk;
use cryptfs_volume::names::NameKind;

/// How many pages or children are asked whether an entry is ours. Another key's must stay cheap.
const WITNESSES: usize = 64;

/// The folder IDs that a folder's names are, or would be, sealed with.
pub(crate) struct FolderIds {
    used: BTreeSet<FolderId>,
    derived: FolderId,
    pub(super) is_root: bool,
    /// The conflict copies of side files, by their originals, which may be gone.
    side_copies: BTreeMap<Vec<u8>, Vec<Vec<u8>>>,
}

impl FolderIds {
    pub(super) fn all(&self) -> impl Iterator<Item = FolderId> {
        self.used.iter().copied().chain([self.derived])
    }

    pub(crate) fn for_new_entry(&self) -> FolderId {
        self.used.first().copied().filter(|_| !self.is_root).unwrap_or(self.derived)
    }
}

pub(crate) enum Name {
    /// It shows in the view under this name.
    Sound(Vec<u8>),
    Damaged(DamagedName),
    /// A header or a side file, which is judged elsewhere.
    Auxiliary,
    /// Another key's, a sync tool's, or litter.
    Other,
}

pub(crate) struct DamagedName {
    pub(crate) fault: Fault,
    /// The clear name to give the entry, and the ID to seal it with.
    pub(crate) clear: Vec<u8>,
    pub(crate) folder: FolderId,
    /// Set if only the side file is wrong, and can be put right.
    pub(crate) side: Option<SideFix>,
}

/// The names of one open folder.
pub(crate) struct Names<'a> {
    pub(crate) judge: &'a Judge,
    pub(crate) dir: &'a File,
    pub(crate) ids: &'a FolderIds,
}

impl Judge {
    pub(crate) fn folder_ids(&self, dir: &File, place: &Place) -> Result<FolderIds> {
        let is_root = place.is_root();
        let derived =
            if is_root { self.names.root_id() } else { self.names.id_of_empty_folder(&place.stored) };
        let mut ids = FolderIds { used: BTreeSet::new(), derived, is_root, side_copies: BTreeMap::new() };
        self.learn_ids(dir, &mut ids, true)?;
        // An entry may have been listed before the copy that opens it.
        if !ids.side_copies.is_empty() {
            self.learn_ids(dir, &mut ids, false)?;
        }
        Ok(ids)
    }

    fn learn_ids(&self, dir: &File, ids: &mut FolderIds, is_first: bool) -> Result<()> {
        for stored in disk::names(dir)? {
            let stored = stored?;
            if FolderId::claimed_by(&stored).is_some_and(|id| !ids.used.contains(&id)) {
                let opened = self.open_entry(dir, ids, &stored).ok().flatten();
                ids.used.extend(opened.map(|opened| opened.folder));
            }
            if let Some(side) = name::original_of_side_copy(&stored).filter(|_| is_first) {
                ids.side_copies.entry(side).or_default().push(stored);
            }
        }
        Ok(())
    }

    /// Like [`open_name`](Self::open_name), but also turns to the side file's conflict copies, as a view does.
    fn open_entry(&self, dir: &File, ids: &FolderIds, stored: &[u8]) -> Result<Option<OpenedName>> {
        Ok(self.open_name(dir, stored)?.or_else(|| {
            ids.side_copies.get(&name::side_file(stored)?)?.iter().find_map(|copy| {
                self.names.open_long(stored, &disk::read_small(dir, copy, MAX_REST_LEN).ok()??).ok()
            })
        }))
    }

    /// Fails if a side file is there and cannot be read: the name may well be sound.
    pub(super) fn open_name(&self, dir: &File, stored: &[u8]) -> Result<Option<OpenedName>> {
        if let Ok(opened) = self.names.open(stored) {
            return Ok(Some(opened));
        }
        let Some(side) = name::side_file(stored) else { return Ok(None) };
        let rest = disk::unless_absent(disk::read_small(dir, &side, MAX_REST_LEN))?.flatten();
        Ok(rest.and_then(|rest| self.names.open_long(stored, &rest).ok()))
    }
}

impl Names<'_> {
    pub(crate) fn judge(&self, stored: &[u8]) -> Result<Name> {
        let claims_our_id =
            FolderId::claimed_by(stored).is_some_and(|id| self.ids.all().any(|own| own == id));
        let opened = match self.judge.open_entry(self.dir, self.ids, stored) {
            // Another key's side file need not be readable.
            Err(_) if self.ids.is_root && !claims_our_id => None,
            opened => opened?,
        };
        if let Some(opened) = opened {
            return Ok(Name::Sound(self.shown(opened, stored)?));
        }
        match NameKind::of(&disk::to_name(stored)) {
            NameKind::Header if self.ids.is_root => return Ok(Name::Auxiliary),
            NameKind::Header | NameKind::Housekeeping | NameKind::InTransit => return Ok(Name::Other),
            NameKind::Stored | NameKind::Clear => {}
        }
        let stat = disk::stat(self.dir, stored)?;
        if is_side_file(stored, &stat) {
            return Ok(Name::Auxiliary);
        }
        let seems_ours = claims_our_id || self.holds_ours(stored, &stat)?;
        // Below the root no other key has entries, and a renamed folder's ID cannot be derived.
        let worth_a_search = seems_ours || (!self.ids.is_root && name::looks_stored(stored));
        let guess = self.guess(stored, worth_a_search);
        if guess.is_none() && (!seems_ours || is_a_tools_name(stored)) {
            return Ok(Name::Other);
        }

        let kind = match (name::side_file(stored), &guess) {
            (None, _) | (_, Some((_, None))) => FaultKind::DamagedName,
            (Some(side), _) if disk::exists(self.dir, &side)? => FaultKind::DamagedSideFile,
            (Some(_), _) => FaultKind::MissingSideFile,
        };
        let (remedy, folder, clear, side) = match guess {
            Some((opened, Some(side))) => {
                (Remedy::Restore, opened.folder, self.shown(opened, stored)?, Some(side))
            }
            Some((opened, None)) if self.holder(&opened.name)?.is_none() => {
                (Remedy::Restore, opened.folder, opened.name, None)
            }
            _ => {
                let taken = guess.map(|(opened, _)| opened.name).unwrap_or_default();
                (Remedy::Rename, self.ids.for_new_entry(), self.vacant(&taken, stored)?, None)
            }
        };
        Ok(Name::Damaged(DamagedName { fault: Fault::whole(kind, remedy), clear, folder, side }))
    }

    /// The entry that has this clear name in the view.
    pub(crate) fn holder(&self, clear: &[u8]) -> Result<Option<Vec<u8>>> {
        for id in self.ids.all() {
            let entry = self.judge.names.seal(id, clear).entry.into_bytes();
            if disk::exists(self.dir, &entry)? {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    fn shown(&self, opened: OpenedName, stored: &[u8]) -> Result<Vec<u8>> {
        let is_copy = opened.altered
            || (self.ids.used.len() > 1 && self.holder(&opened.name)?.is_some_and(|holder| holder != stored));
        Ok(if is_copy { name::conflict_name(&opened.name, stored) } else { opened.name })
    }

    fn vacant(&self, taken: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        let made_up = name::made_up_names(stored).filter(|_| taken.is_empty());
        for clear in made_up.chain(rescue::names(taken, "rescued", stored)) {
            if self.holder(&clear)?.is_none() {
                return Ok(clear);
            }
        }
        Err(std::io::ErrorKind::AlreadyExists.into())
    }

    /// Whether an entry's pages, link target or children authenticate. Another user's cannot be read,
    /// and then count as another key's. It fails if the storage cannot read them.
    fn holds_ours(&self, stored: &[u8], stat: &Stat) -> Result<bool> {
        let Self { judge, dir, .. } = *self;
        let ask = || -> Result<bool> {
            Ok(match disk::kind(stat) {
                FileType::RegularFile => {
                    let file = disk::open_file(dir, stored, OFlags::RDONLY)?;
                    let end = Stored(stat.st_size as u64).page();
                    let first = (0..end.0.min(WITNESSES as u64)).map(cryptfs_format::size::PageIndex);
                    let mut unread = Ok(false);
                    for index in first.chain((end.0 > 0).then(|| end.previous())) {
                        match disk::read_page(&file, index).map(|mut it| judge.pages.open(&mut it, index)) {
                            Ok(Ok(_)) => return Ok(true),
                            Ok(Err(_)) => {}
                            Err(error) => unread = Err(error),
                        }
                    }
                    unread?
                }
                FileType::Symlink => judge.links.open(&disk::link_target(dir, stored)?).is_ok(),
                FileType::Directory => self.is_our_folder(&disk::open_folder(dir, stored)?)?,
                _ => false,
            })
        };
        match ask() {
            Err(error) if disk::is_lost(&error) => Err(error),
            answer => Ok(answer.unwrap_or(false)),
        }
    }

    /// One of our files can stray into another key's folder, so most must be ours. A folder with
    /// the root's entries is someone's copy of the volume.
    fn is_our_folder(&self, folder: &File) -> Result<bool> {
        let (mut ours, mut others) = (0, 0);
        let is_entry = |name: &Vec<u8>| name::looks_stored(name) && name::entry_of_side_file(name).is_none();
        for child in disk::names(folder)?.filter(|name| name.as_ref().map_or(true, is_entry)).take(WITNESSES)
        {
            match self.judge.open_name(folder, &child?) {
                Ok(Some(opened)) if opened.folder == self.judge.names.root_id() => return Ok(false),
                Ok(Some(_)) => ours += 1,
                _ => others += 1,
            }
        }
        Ok(ours > others)
    }
}

/// How programs and file servers begin the names of their trash, snapshots and drafts, which can
/// hold our files. No stored name begins so.
fn is_a_tools_name(stored: &[u8]) -> bool {
    stored.first().is_some_and(|first| b".~#@$".contains(first))
}

/// A side file, a sync tool's copy of one, or one whose own name is damaged. No stored file is as short.
fn is_side_file(stored: &[u8], stat: &Stat) -> bool {
    const NAME_LEN: usize = 39;
    let is_marked = stored.windows(5).any(|window| window == b".name") && name::looks_stored(stored);
    let could_be = name::side_file(stored).is_none()
        && (is_marked || (stored.len() == NAME_LEN && stat.st_size > 0 && stat.st_size % 16 == 0));
    name::entry_of_side_file(stored).is_some()
        || (could_be && disk::kind(stat) == FileType::RegularFile && stat.st_size <= MAX_REST_LEN as _)
}
