//! Searches a lower folder for strays.

use std::ffi::OsString;
use std::io::Result;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cryptfs_format::VolumeKey;
use cryptfs_format::name::{FolderId, NameCipher};
use lowerfs::{Dir, DirEntry, FileType, ListingOrder, StoredName, Walk};
use serde::{Deserialize, Serialize};

use super::EntryClass;
use crate::container::ContainerNames;
use crate::names::{ROOT_SAMPLE_LEN, is_stored_entry};
use crate::{Format, Location, Naming};

/// How many entries of the root are opened where names are plain, and so tell nothing.
const PLAIN_SAMPLE_LEN: usize = 1000;

/// A quick search ends after this many entries.
pub const QUICK_ENTRIES: usize = 100_000;
/// It also ends after this long.
pub const QUICK_TIME: Duration = Duration::from_secs(2);

/// What a search must know of a volume. None of it is secret, so a daemon can hand it out.
#[derive(Clone, Debug)]
#[cfg_attr(target_os = "linux", derive(Serialize, Deserialize))]
pub struct VolumeLayout {
    /// What its stored names look like.
    pub naming: Naming,
    /// The entries of the root that are the header or hold it. They are no strays: if they were adopted, the key would be
    /// locked in its own volume.
    pub header_entries: Vec<OsString>,
    /// The folder IDs that the names of its retired keys begin with in the root.
    pub retired_roots: Vec<[u8; 9]>,
    /// For a container, the entries that belong in its root.
    #[cfg_attr(target_os = "linux", serde(default, skip_serializing_if = "Option::is_none"))]
    pub container: Option<ContainerNames>,
}

/// What a search has found.
#[derive(Debug, Default)]
pub struct Strays {
    /// Paths from the lower folder, sorted. What lies in an unencrypted folder is not listed.
    pub unencrypted: Vec<PathBuf>,
    /// The stored names in the root that are a retired key's.
    pub retired: Vec<StoredName>,
    /// Whether a quick search has reached its limit.
    pub is_cut_short: bool,
}

impl VolumeLayout {
    /// Without the `retired` keys, a search finds only what is unencrypted.
    pub fn new(location: &Location, naming: Naming, retired: &[VolumeKey]) -> Self {
        let retired_roots =
            retired.iter().map(|key| NameCipher::new(&key.master, key.name_limit).root_id().0);
        Self {
            naming,
            header_entries: header_entries(location, naming),
            retired_roots: retired_roots.collect(),
            container: None,
        }
    }

    /// Lists every stored folder that this user can.
    pub fn search(&self, root: &Dir) -> Result<Strays> {
        self.search_while(root, |_| true)
    }

    /// The same within [`QUICK_ENTRIES`] and [`QUICK_TIME`]. The first entries of the root are looked at in any case.
    pub fn search_quickly(&self, root: &Dir) -> Result<Strays> {
        let began = Instant::now();
        let mut strays =
            self.search_while(root, |seen| seen < QUICK_ENTRIES && began.elapsed() < QUICK_TIME)?;
        if strays.is_cut_short {
            let first: Vec<_> = root.names()?.take(ROOT_SAMPLE_LEN).collect::<Result<_>>()?;
            strays.unencrypted.extend(self.unencrypted_among(root, &first));
            strays.unencrypted.sort();
            strays.unencrypted.dedup();
        }
        Ok(strays)
    }

    /// The unencrypted entries beneath a folder that is not the root.
    pub fn unencrypted_beneath(&self, dir: &Dir) -> Vec<PathBuf> {
        self.walk(dir, false, |_| true).unencrypted
    }

    /// As [`EntryClass::of`], but the header and the folder that holds it are not unencrypted.
    pub fn class_of(&self, dir: &Dir, name: &StoredName, is_in_root: bool) -> EntryClass {
        match EntryClass::of(dir, name, self.naming) {
            EntryClass::Unencrypted
                if is_in_root && self.header_entries.iter().any(|it| it == name.as_os_str()) =>
            {
                EntryClass::Other
            }
            class => class,
        }
    }

    /// Whether one entry of the root is unencrypted. For a stored or temporary name, this makes no system call.
    pub fn is_unencrypted_in_root(&self, root: &Dir, name: &StoredName) -> bool {
        EntryClass::by_name(name).is_none() && self.class_of(root, name, true) == EntryClass::Unencrypted
    }

    /// Whether a name in the root is an entry of a retired key. A rekey changes every name, so whatever another machine
    /// writes afterwards, however deep, arrives under such an entry.
    pub fn is_retired(&self, name: &StoredName) -> bool {
        FolderId::claimed_by(name.as_bytes()).is_some_and(|id| self.retired_roots.contains(&id.0))
            && is_stored_entry(name)
    }

    /// Those of the root's `first` names that are unencrypted, sorted.
    pub(crate) fn unencrypted_among(&self, root: &Dir, first: &[StoredName]) -> Vec<PathBuf> {
        let sample =
            first.iter().take(if self.naming == Naming::Plain { PLAIN_SAMPLE_LEN } else { ROOT_SAMPLE_LEN });
        let unencrypted = sample.filter(|name| self.class_of(root, name, true) == EntryClass::Unencrypted);
        let mut paths = Vec::from_iter(unencrypted.map(|name| PathBuf::from(name.as_os_str())));
        paths.sort();
        paths
    }

    /// `goes_on` gets the number of entries seen so far.
    fn search_while(&self, root: &Dir, goes_on: impl Fn(usize) -> bool) -> Result<Strays> {
        // Unlike a folder within it, a root that cannot be listed is an error.
        let names = root.names()?;
        let mut strays = self.walk(root, true, goes_on);
        if !self.retired_roots.is_empty() {
            let retired = names.filter(|name| name.as_ref().map_or(true, |name| self.is_retired(name)));
            strays.retired = retired.collect::<Result<_>>()?;
            strays.retired.sort();
        }
        Ok(strays)
    }

    fn walk(&self, top: &Dir, is_root: bool, goes_on: impl Fn(usize) -> bool) -> Strays {
        let (mut walk, mut strays, mut seen) =
            (Walk::new(top.clone(), (), ListingOrder::Sorted), Strays::default(), 0);
        while let Some(step) = walk.next() {
            if !goes_on(seen) {
                strays.is_cut_short = true;
                break;
            }
            seen += 1;
            // `check` reports the folders that cannot be listed.
            let Ok((dir, DirEntry { name, kind })) = step.entry else { continue };
            match self.class_of(&dir, &name, is_root && walk.depth() == 0) {
                EntryClass::Unencrypted => strays.unencrypted.push(walk.path_to(&name)),
                EntryClass::Stored if matches!(kind, FileType::Directory | FileType::Unknown) => {
                    if let Ok(inner) = dir.open_dir(&name) {
                        walk.enter(inner, ());
                    }
                }
                EntryClass::Stored | EntryClass::Other => {}
            }
        }
        strays
    }
}

fn header_entries(location: &Location, naming: Naming) -> Vec<OsString> {
    let format = if naming == Naming::Native { Format::Native } else { Format::Gocryptfs };
    let given = location.header_files(format).into_iter();
    // If the header is a symbolic link, both the link and its target count.
    let ways = given.flat_map(|path| [std::path::absolute(&path), path.canonicalize()]).flatten();
    let identity = |path: &Path| location.resolve(path).status().ok().map(|status| status.identity);
    let Some(top) = identity(location.dir()) else { return Vec::new() };
    let entry_towards = |path: PathBuf| {
        let entry = path.ancestors().find(|it| it.parent().and_then(identity) == Some(top))?;
        entry.file_name().map(OsString::from)
    };
    let mut entries = Vec::from_iter(ways.filter_map(entry_towards));
    entries.dedup();
    entries
}
