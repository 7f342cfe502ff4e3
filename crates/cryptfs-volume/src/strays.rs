//! Searches a lower folder, without a key, for what no view shows: unencrypted entries, and files under a retired key.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cryptfs_format::name::FolderId;
use lowerfs::{Dir, DirEntry, FileType, ListingOrder, Walk, Widening};
use serde::{Deserialize, Serialize};

use crate::clear_files::{Class, clear_files};
use crate::entries::Kind;
use crate::survey::is_stored_entry;
use crate::{Format, Key, Location, Naming, Retired, disk};

/// A quick search ends after this many entries.
pub const QUICK_ENTRIES: usize = 100_000;
/// Or after this long.
pub const QUICK_TIME: Duration = Duration::from_secs(2);

/// What a search must know of a volume. None of it is secret, so a daemon can hand it out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landmarks {
    /// What its stored names look like.
    pub naming: Naming,
    /// The entries at the top that are the header or hold it. In the view, the key would be locked in its own volume.
    pub header_entries: Vec<OsString>,
    /// The folder IDs that the top names of its retired keys begin with.
    pub retired_roots: Vec<[u8; 9]>,
}

/// What a search has found.
#[derive(Debug, Default)]
pub struct Strays {
    /// Paths from the lower folder, sorted. What lies in an unencrypted folder is not listed.
    pub unencrypted: Vec<PathBuf>,
    /// The stored names at the top that are a retired key's.
    pub retired: Vec<OsString>,
    /// Whether a quick search has reached its limit.
    pub is_cut_short: bool,
}

impl Landmarks {
    /// Those of the volume that `key` opens.
    pub fn of(location: &Location, key: &Key) -> Self {
        Self { retired_roots: Retired::of(location, key).roots(), ..Self::keyless(location, key.naming()) }
    }

    /// Enough to find what is unencrypted.
    pub fn keyless(location: &Location, naming: Naming) -> Self {
        Self { naming, header_entries: header_entries(location, naming), retired_roots: Vec::new() }
    }

    /// Lists every stored folder that this user can. `dir` may be an `O_PATH` descriptor.
    pub fn search(&self, dir: BorrowedFd<'_>) -> Result<Strays> {
        self.search_while(dir, |_| true)
    }

    /// The same within [`QUICK_ENTRIES`] and [`QUICK_TIME`]. The top is looked at in any case.
    pub fn search_quickly(&self, dir: BorrowedFd<'_>) -> Result<Strays> {
        let began = Instant::now();
        let mut strays =
            self.search_while(dir, |seen| seen < QUICK_ENTRIES && began.elapsed() < QUICK_TIME)?;
        if strays.is_cut_short {
            strays.unencrypted.extend(self.unencrypted_at_top(dir)?);
            strays.unencrypted.sort();
            strays.unencrypted.dedup();
        }
        Ok(strays)
    }

    /// Those among the first entries at the top, as [`clear_files`] limits them.
    pub fn unencrypted_at_top(&self, dir: BorrowedFd<'_>) -> Result<Vec<PathBuf>> {
        let names = clear_files(dir, self.naming)?.into_iter();
        Ok(names.filter(|name| !self.header_entries.contains(name)).map(PathBuf::from).collect())
    }

    /// Whether one entry of the lower folder `dir` is. A stored name takes no call to tell.
    pub fn is_unencrypted_at_top(&self, dir: &Path, name: &OsStr) -> bool {
        Class::by_name(name.as_bytes()).is_none()
            && disk::open_root(dir)
                .is_ok_and(|dir| self.class_of(&dir, name.as_bytes(), true) == Class::Unencrypted)
    }

    /// `goes_on` gets the number of entries seen so far.
    fn search_while(&self, dir: BorrowedFd<'_>, goes_on: impl Fn(usize) -> bool) -> Result<Strays> {
        let root = disk::open_folder(dir, b".")?;
        let mut strays = self.search_in(&root, true, goes_on)?;
        if !self.retired_roots.is_empty() {
            for name in disk::names(&root)? {
                strays
                    .retired
                    .extend(Some(name?).filter(|name| self.is_retired(name)).map(OsString::from_vec));
            }
            strays.retired.sort();
        }
        Ok(strays)
    }

    /// The unencrypted entries beneath `folder`.
    pub fn search_in(&self, folder: &File, is_top: bool, goes_on: impl Fn(usize) -> bool) -> Result<Strays> {
        let root = Dir::new(folder.as_fd().try_clone_to_owned()?, None, Widening::Never);
        let (mut walk, mut strays, mut seen) =
            (Walk::new(root, (), ListingOrder::Sorted), Strays::default(), 0);
        while let Some(step) = walk.next() {
            if !goes_on(seen) {
                strays.is_cut_short = true;
                break;
            }
            seen += 1;
            // `check` reports the folders that cannot be listed.
            let Ok((dir, DirEntry { name, kind })) = step.entry else { continue };
            let file = File::from(dir.as_fd().try_clone_to_owned()?);
            match self.class_of(&file, name.as_bytes(), is_top && walk.depth() == 0) {
                Class::Unencrypted => strays.unencrypted.push(walk.path_to(&name)),
                Class::Stored if matches!(kind, FileType::Directory | FileType::Unknown) => {
                    if let Ok(inner) = dir.open_dir(&name) {
                        walk.enter(inner, ());
                    }
                }
                Class::Stored | Class::Other => {}
            }
        }
        Ok(strays)
    }

    pub fn class_of(&self, dir: &File, name: &[u8], is_at_top: bool) -> Class {
        match Class::of(dir, name, self.naming) {
            Class::Unencrypted if is_at_top && self.header_entries.iter().any(|it| it.as_bytes() == name) => {
                Class::Other
            }
            class => class,
        }
    }

    /// Whether a name at the top is an entry of a retired key. A rekey changes every name, so whatever another machine
    /// writes afterwards, however deep, arrives under such an entry.
    pub fn is_retired(&self, name: &[u8]) -> bool {
        FolderId::claimed_by(name).is_some_and(|id| self.retired_roots.contains(&id.0))
            && is_stored_entry(Kind::of(name), OsStr::from_bytes(name))
    }
}

fn header_entries(location: &Location, naming: Naming) -> Vec<OsString> {
    let format = if naming == Naming::Native { Format::Native } else { Format::Gocryptfs };
    let spare = (format == Format::Native).then(|| location.spare_path());
    let given = [location.header_path_in(format)].into_iter().chain(spare);
    // A link and its target are both needed.
    let ways = given.flat_map(|path| [std::path::absolute(&path), path.canonicalize()]).flatten();
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let Some(top) = identity(&location.dir) else { return Vec::new() };
    let entry_towards = |path: PathBuf| {
        let entry = path.ancestors().find(|it| it.parent().and_then(identity) == Some(top))?;
        entry.file_name().map(OsString::from)
    };
    let mut entries = Vec::from_iter(ways.filter_map(entry_towards));
    entries.dedup();
    entries
}
