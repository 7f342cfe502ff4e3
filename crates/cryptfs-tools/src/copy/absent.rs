//! Works out the paths of an entry that is not there, so that it can be found in a backup.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs::name::FOLDER_IV_FILE;
use cryptfs_format::name::{looks_like_conflict, looks_made_up};
use cryptfs_layers::{NameResolver, Resolved};
use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use lowerfs::{Durability, LowerEntry, LowerFolder, MAX_NAME_LEN, StoredName};
use rustix::io::Errno;
use wrapfs::Layer;

use crate::layered::{LayerDirState, LayeredDir};
use crate::read::{VolumeReader, components, fatal_at};

/// Where an entry would be.
#[derive(Default)]
pub struct AbsentEntry {
    /// Its clear path.
    pub clear: PathBuf,
    /// Its stored path.
    pub stored: PathBuf,
    /// How many names at the front of these lead to folders that are there.
    pub present: usize,
}

impl AbsentEntry {
    /// Whether a missing name is shaped like those that a view gives to conflict copies and nameless entries. These hold
    /// only a hash of the stored name.
    pub fn may_have_shown_name(&self) -> bool {
        let mut missing = self.clear.iter().skip(self.present).map(OsStr::as_bytes);
        missing.any(|name| looks_like_conflict(name) || looks_made_up(name))
    }
}

impl VolumeReader {
    /// The stored path that the entry with this clear path would get now.
    ///
    /// That is the one it had, unless its folder's names were sealed under another ID or IV. The entries of a native
    /// folder keep their ID when it is renamed, and nothing records that ID once the last of them has gone.
    pub fn absent_by_clear(&self, path: &Path) -> Result<AbsentEntry> {
        let layer = &self.tree.root.layer;
        self.follow(path, |state, below, name| {
            if name.len() > MAX_NAME_LEN {
                return Err(Errno::NAMETOOLONG.into());
            }
            Ok((name.into(), layer.stored_name(state, below, name)?))
        })
    }

    /// The clear path of this stored one, or `None` if its first name is not one of this volume's.
    pub fn absent_by_stored(&self, path: &Path) -> Result<Option<AbsentEntry>> {
        let root = &self.tree.root;
        let Some(first) = components(path)?.first().and_then(|name| StoredName::new(name.as_bytes()).ok())
        else {
            return Ok(None);
        };
        let open = |state: &LayerDirState, below: &dyn LowerFolder, stored: &StoredName| {
            io::Result::Ok(match root.layer.resolve(state, below, stored)? {
                // A name that is made up for an entry which is not there would be of no use.
                Resolved::Nameless(_) if !below.contains(stored)? => None,
                resolved => resolved.shown(),
            })
        };
        if root.layer.side_file(&first).is_none()
            && !matches!(open(&root.state, &root.lower, &first), Ok(Some(_)))
        {
            return Ok(None);
        }
        let found = self.follow(path, |state, below, name| {
            let stored = StoredName::new(name.as_bytes())?;
            match (open(state, below, &stored)?, root.layer.side_file(&stored)) {
                (Some(clear), _) => Ok((clear, stored)),
                (None, Some(side)) if !below.contains(&side)? => Err(Obstacle::Needs(side)),
                (None, _) => Err(Obstacle::Undecryptable),
            }
        });
        found.map(Some)
    }

    /// The side files that hold the long names in a stored path.
    pub fn side_files(&self, stored: &Path) -> Vec<PathBuf> {
        let side_file = |path: &Path| {
            let side =
                self.tree.root.layer.side_file(&StoredName::new(path.file_name()?.as_bytes()).ok()?)?;
            Some(path.with_file_name(side.as_os_str()))
        };
        let mut all = Vec::from_iter(stored.ancestors().filter_map(side_file));
        all.reverse();
        all
    }

    /// Goes down `path`, and on through empty stand-ins for the folders that are not there. `both_names` gives the clear
    /// and the stored name for one of its names.
    fn follow(
        &self,
        path: &Path,
        both_names: impl Fn(&LayerDirState, &dyn LowerFolder, &OsStr) -> Result<(OsString, StoredName), Obstacle>,
    ) -> Result<AbsentEntry> {
        let (mut entry, mut folder) = (AbsentEntry::default(), Folder::Present(self.tree.root.clone()));
        for name in components(path)? {
            let names = match &folder {
                Folder::Present(dir) => both_names(&dir.state, &dir.lower, name),
                Folder::Absent(absent) => both_names(&LayerDirState::default(), absent, name),
            };
            let (clear, stored) = names.map_err(|obstacle| self.explain(obstacle, path, &entry))?;
            entry.clear.push(clear);
            entry.stored.push(stored.as_os_str());
            folder = match folder {
                Folder::Present(dir) if dir.lower.contains(&stored).map_err(fatal_at(path))? => {
                    entry.present += 1;
                    Folder::Present(dir.open_dir(&stored).map_err(fatal_at(&entry.clear))?)
                }
                _ => Folder::Absent(AbsentFolder(stored)),
            };
        }
        Ok(entry)
    }

    /// `folder` is as far as `path` could be followed.
    fn explain(&self, obstacle: Obstacle, path: &Path, folder: &AbsentEntry) -> Diagnostic {
        let needed = match obstacle {
            Obstacle::Needs(side) => folder.stored.join(side.as_os_str()),
            // Only the lack of a gocryptfs folder's IV gives this.
            Obstacle::Failed(error) if error.kind() == ErrorKind::InvalidData => {
                folder.stored.join(FOLDER_IV_FILE)
            }
            Obstacle::Failed(error) => return fatal_at(path)(error),
            Obstacle::Undecryptable => return no_clear_path(path),
        };
        let files = Vec::from_iter(self.side_files(&folder.stored).iter().chain([&needed]).map(escape));
        Diagnostic::new(
            format!(
                "the volume has no {}, and lacks a file that it takes to work out its names",
                escape(path)
            ),
            format!("restore this from a backup first, and run the command again: {}", files.join(" and ")),
        )
    }
}

/// The error for a stored path with a name that does not decrypt.
pub fn no_clear_path(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} has no clear path, as a name in it does not decrypt", escape(path)),
        "it is damaged, another key's, or no part of the volume; `cryptfs check` tells which",
    )
}

/// Why one name could not be worked out from the other.
#[derive(derive_more::From)]
enum Obstacle {
    /// This side file is not there.
    Needs(StoredName),
    Undecryptable,
    #[from(io::Error, Errno)]
    Failed(io::Error),
}

enum Folder {
    Present(LayeredDir),
    Absent(AbsentFolder),
}

/// An empty folder with this stored name.
struct AbsentFolder(StoredName);

impl LowerFolder for AbsentFolder {
    fn name_on_disk(&self) -> Option<StoredName> {
        Some(self.0.clone())
    }

    fn for_each(&self, _: &mut dyn FnMut(&StoredName) -> io::Result<()>) -> io::Result<()> {
        Ok(())
    }

    fn contains(&self, _: &StoredName) -> io::Result<bool> {
        Ok(false)
    }

    fn read_side_file(&self, _: &StoredName, _: usize) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn write_side_file(&self, _: &StoredName, _: &[u8], _: Durability) -> io::Result<()> {
        Err(Errno::NOENT.into())
    }

    fn remove_side_file(&self, _: &StoredName, _: Durability) -> io::Result<()> {
        Ok(())
    }

    fn open_entry(&self, _: &StoredName) -> io::Result<Option<LowerEntry>> {
        Ok(None)
    }
}
