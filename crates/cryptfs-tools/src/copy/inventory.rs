//! What must be known of a source before it is copied: its folders, its hard links and its size.
//!
//! Other entries are only counted, so that they cost no memory. What cannot be read is reported as a failure, even if
//! the copy can read it later: a folder or a hard link that is missing here would be missing from the copy.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use lowerfs::{Identity, Status};
use rustix::fs::FileType;
use wrapfs::StoredName;

use super::links::outline;
use super::metadata::Look;
use super::report::Reporter;
use super::resources;
use super::tree::{Folder, Seen, Tree};
use super::{Amount, Error, Refusal, room};
use crate::check::Paths;

/// The deepest nesting of folders. No path that the kernel takes whole is deeper.
pub const MAX_DEPTH: u16 = 2048;

/// A folder's place in the inventory. A parent's is lower than its children's.
pub(crate) type Index = u32;
pub(crate) const ROOT: Index = 0;

/// Which entries of a folder are wanted.
pub(crate) enum Choice {
    All,
    Only(BTreeMap<StoredName, Choice>),
}

impl Choice {
    /// The entries with these stored paths, and with `all_within` whatever they hold.
    pub(super) fn of(paths: &[PathBuf], all_within: bool) -> io::Result<Self> {
        let mut root = Self::Only(BTreeMap::new());
        for path in paths {
            let mut choice = &mut root;
            for name in path {
                let name = StoredName::new(name.as_bytes())?;
                if let Self::Only(chosen) = choice {
                    choice = chosen.entry(name).or_insert(Self::Only(BTreeMap::new()));
                }
            }
            if all_within {
                *choice = Self::All;
            }
        }
        Ok(root)
    }
}

pub(crate) struct Inventory {
    pub(crate) folders: Vec<Node>,
    /// The names of inodes that have several, sorted by inode.
    pub(crate) links: Vec<Link>,
    /// Positions in `links`, sorted by folder and name.
    links_by_place: Vec<usize>,
    pub(crate) amount: Amount,
    /// Every name here, each ended by a NUL. A clear name follows its stored one.
    names: Vec<u8>,
    chosen: HashMap<Index, Vec<StoredName>>,
}

pub(crate) struct Node {
    pub(crate) parent: Index,
    pub(crate) depth: u16,
    pub(super) entries: u32,
    pub(super) subfolders: u32,
    pub(crate) look: Look,
    name: usize,
}

pub(crate) struct Link {
    pub(crate) identity: Identity,
    pub(super) folder: Index,
    /// How many names the inode has, in the tree or not.
    pub(crate) count: u32,
    /// A hash of what `stat` says alike for all names of one file.
    outline: u64,
    name: usize,
}

/// An entry that the inventory has come to.
pub(crate) struct Sight<'a> {
    pub(crate) folder: &'a Folder,
    pub(crate) stored: &'a StoredName,
    pub(crate) is_in_root: bool,
    /// `None` if its name does not open.
    pub(crate) clear: Option<&'a OsStr>,
    pub(crate) status: &'a Status,
}

impl Inventory {
    /// `judge` may refuse the whole job for the sake of one entry.
    pub(crate) fn take(
        tree: &Tree,
        choice: &Choice,
        reporter: &Reporter<'_>,
        judge: &mut dyn FnMut(&Sight<'_>) -> Result<(), Refusal>,
    ) -> Result<Self, Error> {
        resources::allow_descriptors();
        let mut this = Self {
            folders: Vec::new(),
            links: Vec::new(),
            links_by_place: Vec::new(),
            amount: Amount::default(),
            names: Vec::new(),
            chosen: HashMap::new(),
        };
        let status = tree.root.entry().status().map_err(Error::at(&tree.path))?;
        this.add_folder(ROOT, 0, &status, [b"", b""]);
        let mut pending = vec![(ROOT, Arc::clone(&tree.root), choice)];
        while let Some((index, parent, choice)) = pending.pop() {
            let folder =
                if index == ROOT { Ok(parent) } else { parent.folder(&this.stored(index)).map(Arc::new) };
            if let Choice::Only(chosen) = choice {
                this.chosen.insert(index, chosen.keys().cloned().collect());
            }
            // The copy reports that it has changed, and a move tries again.
            if folder.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                continue;
            }
            let Some(folder) = reporter.unless_unread(folder, || this.paths(index)) else { continue };
            let first = this.folders.len() as Index;
            this.read(tree, index, &folder, reporter, judge)?;
            pending.extend((first..this.folders.len() as Index).rev().map(|child| {
                let choice =
                    if let Choice::Only(chosen) = choice { &chosen[&this.stored(child)] } else { choice };
                (child, Arc::clone(&folder), choice)
            }));
        }
        this.links.sort_unstable_by_key(|link| (link.identity, link.name));
        let mut by_place = Vec::from_iter(0..this.links.len());
        by_place.sort_unstable_by_key(|&at| this.place_of_link(at));
        this.links_by_place = by_place;
        Ok(this)
    }

    fn read(
        &mut self,
        tree: &Tree,
        index: Index,
        folder: &Folder,
        reporter: &Reporter<'_>,
        judge: &mut dyn FnMut(&Sight<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Error> {
        let depth = self.node(index).depth + 1;
        let Some(names) = reporter.unless_unread(self.stored_names(index, folder), || self.paths(index))
        else {
            return Ok(());
        };
        for stored in names {
            let Some(stored) = reporter.unless_unread(stored, || self.paths(index)) else { break };
            let seen = self.see(tree, index, folder, &stored);
            let clear = match reporter.unless_unread(seen, || self.paths_in(index, &stored, None)) {
                Some(Seen::Entry(clear)) => Some(clear),
                Some(Seen::Unreadable) => None,
                Some(Seen::Other) | None => continue,
            };
            let paths = || self.paths_in(index, &stored, clear.as_deref());
            let Some(Some(status)) = reporter.unless_unread(folder.fresh_status_of(&stored), paths) else {
                continue;
            };
            if reporter.is_settled(|| self.paths_in(index, &stored, None)) {
                continue;
            }
            let clear = clear.as_deref();
            let is_folder = status.kind == FileType::Directory;
            if is_folder && depth > MAX_DEPTH {
                return Err(Refusal::TooDeep.at(&tree.path));
            }
            judge(&Sight { folder, stored: &stored, is_in_root: index == ROOT, clear, status: &status })
                .map_err(|refusal| {
                    let Paths { clear, stored } = self.paths_in(index, &stored, clear);
                    refusal.at(tree.path.join(clear.unwrap_or(stored)))
                })?;
            let Some(clear) = clear else { continue };
            let node = &mut self.folders[index as usize];
            node.entries = node.entries.saturating_add(1);
            node.subfolders += u32::from(is_folder);
            self.amount.entries += 1;
            if is_folder {
                self.add_folder(index, depth, &status, [stored.as_bytes(), clear.as_bytes()]);
            } else {
                self.amount.bytes +=
                    room::data_len(folder.entry().layer(), &status) / u64::from(status.links.max(1));
                if status.links > 1 {
                    let [name, _] = [stored.as_bytes(), clear.as_bytes()].map(|name| self.add_name(name));
                    self.links.push(Link {
                        identity: status.identity,
                        folder: index,
                        count: status.links,
                        outline: BuildHasherDefault::<DefaultHasher>::new().hash_one(outline(&status)),
                        name,
                    });
                }
            }
            reporter.observer.counting(self.amount.entries);
        }
        Ok(())
    }

    fn add_folder(&mut self, parent: Index, depth: u16, status: &Status, names: [&[u8]; 2]) {
        let [name, _] = names.map(|name| self.add_name(name));
        self.folders.push(Node { parent, depth, entries: 0, subfolders: 0, look: Look::of(status), name });
    }

    fn add_name(&mut self, name: &[u8]) -> usize {
        let start = self.names.len();
        self.names.extend_from_slice(name);
        self.names.push(0);
        start
    }

    fn name_at(&self, start: usize, nth: usize) -> &[u8] {
        self.names[start..].split(|&byte| byte == 0).nth(nth).unwrap_or_default()
    }

    pub(crate) fn node(&self, index: Index) -> &Node {
        &self.folders[index as usize]
    }

    /// The stored name of a folder other than the root.
    pub(crate) fn stored(&self, index: Index) -> StoredName {
        StoredName::new(self.name_at(self.node(index).name, 0)).expect("it was read from a folder")
    }

    pub(super) fn clear(&self, index: Index) -> &OsStr {
        OsStr::from_bytes(self.name_at(self.node(index).name, 1))
    }

    pub(super) fn name_of(&self, link: &Link) -> StoredName {
        StoredName::new(self.name_at(link.name, 0)).expect("it was read from a folder")
    }

    /// The names of each inode that has several, in the order of the folders. That of the inodes can leap about.
    pub(crate) fn groups(&self) -> Vec<&[Link]> {
        let mut groups = Vec::from_iter(self.links.chunk_by(|one, other| one.identity == other.identity));
        groups.sort_unstable_by_key(|links| links[0].name);
        groups
    }

    /// The further names of files whose names the storage numbers apart, and which a copy would split.
    pub(crate) fn split_links(&self, tree: &Tree) -> Result<Vec<Paths>, Error> {
        if self.links.is_empty() || !tree.root.numbers_each_name().map_err(Error::at(&tree.path))? {
            return Ok(Vec::new());
        }
        let mut first = HashMap::new();
        let is_split = |link: &&Link| *first.entry(link.outline).or_insert(link.identity) != link.identity;
        let paths = |link: &Link| {
            let stored = self.name_of(link);
            self.paths_in(link.folder, &stored, Some(OsStr::from_bytes(self.name_at(link.name, 1))))
        };
        Ok(self.links.iter().filter(is_split).map(paths).collect())
    }

    /// Whether the entry is in one of the [groups](Self::groups). Its number would not tell, as those can repeat.
    pub(super) fn is_in_group(&self, folder: Index, stored: &StoredName) -> bool {
        self.links_by_place
            .binary_search_by_key(&(folder, stored.as_bytes()), |&at| self.place_of_link(at))
            .is_ok()
    }

    fn place_of_link(&self, at: usize) -> (Index, &[u8]) {
        (self.links[at].folder, self.name_at(self.links[at].name, 0))
    }

    /// Those that are wanted.
    pub(super) fn stored_names(
        &self,
        index: Index,
        folder: &Folder,
    ) -> io::Result<Box<dyn Iterator<Item = io::Result<StoredName>>>> {
        Ok(match self.chosen.get(&index) {
            Some(chosen) => Box::new(chosen.clone().into_iter().map(Ok)),
            None => Box::new(folder.stored_names()?),
        })
    }

    /// An entry that was asked for by a stored name that does not open is copied under that name.
    pub(super) fn see(
        &self,
        tree: &Tree,
        index: Index,
        folder: &Folder,
        stored: &StoredName,
    ) -> io::Result<Seen> {
        Ok(match tree.see(folder, stored)? {
            Seen::Unreadable | Seen::Other if self.chosen.contains_key(&index) => {
                Seen::Entry(OsStr::from_bytes(stored.as_bytes()).into())
            }
            seen => seen,
        })
    }

    pub(super) fn paths(&self, index: Index) -> Paths {
        let up = std::iter::successors(Some(index), |&index| Some(self.node(index).parent));
        let chain = Vec::from_iter(up.take_while(|&index| index != ROOT));
        let path = |nth| -> PathBuf {
            chain
                .iter()
                .rev()
                .map(|&index| OsStr::from_bytes(self.name_at(self.node(index).name, nth)))
                .collect()
        };
        Paths { clear: Some(path(1)), stored: path(0) }
    }

    pub(super) fn paths_in(&self, index: Index, stored: &StoredName, clear: Option<&OsStr>) -> Paths {
        self.paths(index).join(stored, clear)
    }
}
