//! What must be known of a source before it is copied: its folders, its hard links and its size.
//!
//! Other entries are only counted, so that they cost no memory. What cannot be read is reported as a failure, even if
//! the copy can read it later: a folder or a hard link that is missing here would be missing from the copy.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use cryptfs_volume::names::is_temp_copy;
use lowerfs::{
    Dir, DirEntry, FileType, Identity, ListingOrder, Status, StoredName, Walk, WalkStep, known_name, storage,
};

use super::exclusions::Exclusions;
use super::metadata::SavedMetadata;
use super::report::{Reporter, Workload};
use super::resources::{data_len, raise_descriptor_limit};
use super::selection::Selection;
use crate::layered::{EntryName, LayerDirState, LayeredDir, LayeredTree};
use crate::paths::Paths;
use crate::read::{MAX_DEPTH, fatal_at, too_deep};

/// A folder's position in the inventory. A parent's is lower than its children's.
pub(super) type DirIndex = u32;
pub(super) const ROOT: DirIndex = 0;

/// Words why a job is not begun, given the path of the entry that is in its way.
pub(crate) type EntryRefusal = fn(&Path) -> Diagnostic;

pub(crate) fn refuse_if(is_refused: bool, refusal: EntryRefusal) -> Result<(), EntryRefusal> {
    if is_refused { Err(refusal) } else { Ok(()) }
}

/// Looks at each entry, and may refuse the whole job because of it.
type EntryCheck<'a> = &'a mut dyn FnMut(&LayeredDir, &SourceEntry) -> Result<(), EntryRefusal>;

type InventoryWalk<'a> = Walk<(DirIndex, &'a Selection, LayerDirState)>;

#[derive(Default)]
pub(crate) struct Inventory {
    dirs: Vec<InventoryDir>,
    /// The names of the inodes that have several, sorted by inode.
    links: Vec<HardLink>,
    /// Positions in `links`, sorted by folder and name.
    links_by_name: Vec<usize>,
    pub(crate) workload: Workload,
    /// The stored and then the clear name of each folder and hard link, each ended by a NUL.
    names: Vec<u8>,
    /// The entries to copy, for each folder that is not copied whole.
    selected: HashMap<DirIndex, Vec<StoredName>>,
    exclusions: Exclusions,
}

pub(crate) struct InventoryDir {
    pub(super) parent: DirIndex,
    pub(super) depth: u16,
    pub(super) entries: u32,
    pub(super) subdirs: u32,
    pub(crate) metadata: SavedMetadata,
    /// An offset in `Inventory::names`.
    name: usize,
}

struct HardLink {
    identity: Identity,
    dir: DirIndex,
    /// How many names the inode has, in the tree or not.
    count: u32,
    /// A hash of its [`inode_fields`].
    fields: u64,
    name: usize,
}

/// An entry of the source.
pub(crate) struct SourceEntry {
    pub(crate) stored: StoredName,
    /// `None` if its name does not decrypt.
    pub(crate) clear: Option<OsString>,
    pub(crate) status: Status,
}

/// A name in a source folder.
pub(crate) struct SourceName {
    pub(crate) dir: DirIndex,
    pub(crate) stored: StoredName,
    pub(super) clear: OsString,
}

/// What `stat` says alike for all names of one inode.
pub(super) fn inode_fields(status: &Status) -> impl Ord + Hash + use<> {
    let Status { kind, links, size, mode, uid, gid, special_device, birth, modified, changed, .. } = *status;
    let times = [modified, changed].map(|time| (time.tv_sec, time.tv_nsec));
    (kind.as_raw_mode(), links, size, mode, uid, gid, special_device, birth, times)
}

impl Inventory {
    pub(crate) fn take(
        tree: &LayeredTree,
        selection: &Selection,
        reporter: &Reporter<'_>,
        check: EntryCheck<'_>,
    ) -> Result<Self> {
        raise_descriptor_limit();
        let (mut this, mut walk) = (Self::default(), Walk::empty(ListingOrder::Unsorted));
        if let Selection::Except(exclusions) = selection {
            this.exclusions = exclusions.clone();
        }
        let root = &tree.root.lower;
        this.add_dir(ROOT, 0, 0, &Status::of(root).map_err(fatal_at(&tree.path))?);
        this.enter_last(&mut walk, Ok(root.clone()), selection, reporter);
        while let Some(WalkStep { state: (index, selection, state), entry }) = walk.next() {
            let listed = entry.map_err(|error| reporter.report_unread(this.paths(index), error));
            let Ok((lower, DirEntry { name, kind })) = listed else { continue };
            if matches!(selection, Selection::Except(_))
                && !matches!(kind, FileType::Directory | FileType::Unknown)
            {
                if !is_temp_copy(&name)
                    && !this.exclusions.matches(|| this.paths(index).clear, name.as_os_str(), false)
                {
                    this.count(index);
                    reporter.observer.counting(this.workload.entries);
                }
                continue;
            }
            let dir = tree.root.with(lower, state);
            let found = this.examine(tree, index, &dir, name, Dir::fresh_status_of, reporter);
            let Ok(Some(entry)) = found.map_err(|(paths, error)| reporter.report_unread(paths, error)) else {
                continue;
            };
            if entry.status.kind.is_dir() && this.dir(index).depth == MAX_DEPTH {
                return Err(too_deep(&tree.path));
            }
            check(&dir, &entry).map_err(|refusal| {
                let Paths { clear, stored } = this.paths(index).join(&entry.stored, entry.clear.as_deref());
                refusal(&tree.path.join(clear.unwrap_or(stored)))
            })?;
            let SourceEntry { stored, clear: Some(clear), status } = &entry else { continue };
            this.add(index, [stored.as_os_str(), clear], status, data_len(&dir.layer, status));
            reporter.observer.counting(this.workload.entries);
            if status.kind.is_dir() {
                this.enter_last(&mut walk, dir.lower.open_dir(stored), selection.within(stored), reporter);
            }
        }
        Ok(this.with_sorted_links())
    }

    /// The same with the hard links that `found` has been [given](Self::add_link), in place of its own.
    pub(super) fn with_links(mut self, mut found: Self) -> Self {
        found.links.iter_mut().for_each(|link| link.name += self.names.len());
        self.names.extend(found.names);
        Self { links: found.links, ..self }.with_sorted_links()
    }

    fn with_sorted_links(mut self) -> Self {
        self.links.sort_unstable_by_key(|link| (link.identity, link.name));
        let mut links_by_name = Vec::from_iter(0..self.links.len());
        links_by_name.sort_unstable_by_key(|&position| self.link_key(position));
        Self { links_by_name, ..self }
    }

    /// Continues the walk in the folder that was added last.
    fn enter_last<'a>(
        &mut self,
        walk: &mut InventoryWalk<'a>,
        dir: io::Result<Dir>,
        selection: &'a Selection,
        reporter: &Reporter<'_>,
    ) {
        let index = self.dir_count() - 1;
        if let Selection::Only(names) = selection {
            self.selected.insert(index, names.keys().cloned().collect());
        }
        let state = (index, selection, LayerDirState::default());
        match (dir, self.selected.get(&index)) {
            (Ok(dir), None) => walk.enter(dir, state),
            (Ok(dir), Some(names)) => walk.enter_only(dir, state, names.clone()),
            // The copy will report that the folder has changed, and a move will try again.
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {}
            (Err(error), _) => reporter.report_unread(self.paths(index), error),
        }
    }

    fn add(&mut self, parent: DirIndex, names: [&OsStr; 2], status: &Status, data_len: u64) {
        self.count(parent);
        self.workload.bytes += data_len / u64::from(status.links.max(1));
        if status.kind.is_dir() {
            self.dirs[parent as usize].subdirs += 1;
            let name = self.add_names(names);
            self.add_dir(parent, self.dir(parent).depth + 1, name, status);
        } else if status.links > 1 {
            self.add_link(parent, names, status);
        }
    }

    fn count(&mut self, parent: DirIndex) {
        let dir = &mut self.dirs[parent as usize];
        dir.entries = dir.entries.saturating_add(1);
        self.workload.entries += 1;
    }

    /// `names` are the stored and the clear one.
    pub(super) fn add_link(&mut self, dir: DirIndex, names: [&OsStr; 2], status: &Status) {
        let fields = BuildHasherDefault::<DefaultHasher>::new().hash_one(inode_fields(status));
        let name = self.add_names(names);
        self.links.push(HardLink { identity: status.identity, dir, count: status.links, fields, name });
    }

    fn add_names(&mut self, names: [&OsStr; 2]) -> usize {
        let offset = self.names.len();
        self.names.extend(names.iter().flat_map(|name| name.as_bytes().iter().chain(&[0])));
        offset
    }

    fn add_dir(&mut self, parent: DirIndex, depth: u16, name: usize, status: &Status) {
        let metadata = SavedMetadata::of(status);
        self.dirs.push(InventoryDir { parent, depth, entries: 0, subdirs: 0, metadata, name });
    }

    /// The stored names that are to be copied from a folder.
    pub(super) fn list(
        &self,
        index: DirIndex,
        dir: &Dir,
    ) -> io::Result<Box<dyn Iterator<Item = io::Result<StoredName>>>> {
        Ok(match self.selected.get(&index) {
            Some(names) => Box::new(names.clone().into_iter().map(Ok)),
            None => Box::new(dir.names()?),
        })
    }

    /// Finds an entry's clear name and status. Gives `None` if it is gone, no part of the tree, excluded, or done with.
    pub(super) fn examine(
        &self,
        tree: &LayeredTree,
        index: DirIndex,
        dir: &LayeredDir,
        stored: StoredName,
        status_of: fn(&Dir, &StoredName) -> io::Result<Option<Status>>,
        reporter: &Reporter<'_>,
    ) -> Result<Option<SourceEntry>, (Paths, io::Error)> {
        let paths = |clear: Option<&OsStr>| self.paths(index).join(&stored, clear);
        let clear = match tree.classify(dir, &stored).map_err(|error| (paths(None), error))? {
            EntryName::Clear(clear) => Some(clear),
            // An entry that was selected by a stored name which does not decrypt is copied under that name.
            _ if self.selected.contains_key(&index) => Some(stored.as_os_str().into()),
            EntryName::Undecryptable => None,
            EntryName::Foreign => return Ok(None),
        };
        let status = status_of(&dir.lower, &stored);
        // What cannot be examined is most likely a mount point, and excluding that must help.
        let is_dir = !matches!(&status, Ok(Some(status)) if !status.kind.is_dir());
        if clear
            .as_ref()
            .is_some_and(|name| self.exclusions.matches(|| self.paths(index).clear, name, is_dir))
        {
            return Ok(None);
        }
        let status = status.map_err(|error| (paths(clear.as_deref()), error))?;
        let status = status.filter(|_| !reporter.is_kept(|| paths(None)));
        Ok(status.map(|status| SourceEntry { stored, clear, status }))
    }

    /// With the root.
    pub(crate) fn dir_count(&self) -> DirIndex {
        self.dirs.len() as DirIndex
    }

    pub(crate) fn dir(&self, index: DirIndex) -> &InventoryDir {
        &self.dirs[index as usize]
    }

    pub(crate) fn set_metadata(&mut self, index: DirIndex, metadata: SavedMetadata) {
        self.dirs[index as usize].metadata = metadata;
    }

    /// The name of a folder other than the root.
    pub(crate) fn dir_name(&self, index: DirIndex) -> SourceName {
        self.name(self.dir(index).parent, self.dir(index).name)
    }

    fn name(&self, dir: DirIndex, offset: usize) -> SourceName {
        let [stored, clear] = self.names_at(offset);
        SourceName { dir, stored: known_name(stored.as_bytes()), clear: clear.into() }
    }

    pub(super) fn paths_of(&self, name: &SourceName) -> Paths {
        self.paths(name.dir).join(&name.stored, Some(&name.clear))
    }

    /// The folder itself and then those above it, without the root.
    pub(super) fn ancestors(&self, index: DirIndex) -> impl Iterator<Item = DirIndex> {
        std::iter::successors(Some(index), |&index| Some(self.dir(index).parent)).take_while(|&it| it != ROOT)
    }

    pub(super) fn paths(&self, index: DirIndex) -> Paths {
        let names = Vec::from_iter(self.ancestors(index).map(|index| self.names_at(self.dir(index).name)));
        let path = |side: usize| names.iter().rev().map(|names| names[side]).collect();
        Paths { stored: path(0), clear: Some(path(1)) }
    }

    fn names_at(&self, offset: usize) -> [&OsStr; 2] {
        let mut names = self.names[offset..].split(|&byte| byte == 0);
        [(); 2].map(|()| OsStr::from_bytes(names.next().unwrap_or_default()))
    }

    /// The names of each inode that has several, in the order of the walk, so that few folders must be opened again.
    pub(super) fn link_groups(&self) -> impl Iterator<Item = Vec<SourceName>> {
        let mut groups = Vec::from_iter(self.links_by_inode());
        groups.sort_unstable_by_key(|links| links[0].name);
        groups.into_iter().map(|links| links.iter().map(|link| self.name(link.dir, link.name)).collect())
    }

    fn links_by_inode(&self) -> impl Iterator<Item = &[HardLink]> {
        self.links.chunk_by(|one, other| one.identity == other.identity)
    }

    /// Whether the entry is in one of the link groups. Its inode number would not tell, since those can repeat.
    pub(super) fn is_hard_link(&self, name: &SourceName) -> bool {
        let key = (name.dir, name.stored.as_os_str());
        self.links_by_name.binary_search_by_key(&key, |&position| self.link_key(position)).is_ok()
    }

    fn link_key(&self, position: usize) -> (DirIndex, &OsStr) {
        (self.links[position].dir, self.names_at(self.links[position].name)[0])
    }

    /// How many inodes have a further name outside the tree.
    pub(crate) fn count_linked_outside(&self) -> u64 {
        self.links_by_inode().filter(|links| links.len() < links[0].count as usize).count() as u64
    }

    /// The hard links that a copy would split, because the storage gives each name an inode number of its own.
    pub(crate) fn split_links(&self, tree: &LayeredTree) -> Result<Vec<Paths>> {
        let root = tree.root.lower.as_fd();
        if self.links.is_empty() || !storage::numbers_each_name(root).map_err(fatal_at(&tree.path))? {
            return Ok(Vec::new());
        }
        let mut first = HashMap::new();
        let is_split = |link: &&HardLink| *first.entry(link.fields).or_insert(link.identity) != link.identity;
        let paths = |link: &HardLink| self.paths_of(&self.name(link.dir, link.name));
        Ok(self.links.iter().filter(is_split).map(paths).collect())
    }
}

pub(crate) fn other_device(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is another file system or subvolume", escape(path)),
        "unmount it, or move it out of the folder",
    )
}
