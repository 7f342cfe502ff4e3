//! Writes a new header and its spare, and makes the volume's folder. Nothing is replaced.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cryptfs_format::header::{Header, MAX_LEN};
use lowerfs::errno::unless_absent;
use lowerfs::{CreatedDirs, Dir, LowerFile, StoredName, TempFile, inode, known_name, parent_of};

use super::{HeaderFile, unusable};
use crate::diagnostic::{Diagnostic, Result, escape};
use crate::names::TEMP_SUFFIX;
use crate::{HeaderFault, Location};

/// Writes the header and then its spare, whatever else the folder holds. On any failure nothing is changed.
///
/// Of several callers, the one who writes the header has won, and the others get [`volume_exists`]. With an
/// outside header the winner's folder stays empty, so only the winner may make it: a loser would remove it again.
pub(crate) fn publish(location: &Location, header: &Header) -> Result<()> {
    let (mut made, text) = (NewEntries::new(location), header.to_text());
    let is_inside = location.outside_header().is_none();
    if is_inside {
        made.make_root()?;
    }
    // A further key, or one that is kept elsewhere, need not be that of the folder's owner.
    let owner = (is_inside && location.name().is_none()).then(|| owner_to_give_to(location)).flatten();
    made.write(&location.header_path(), text.as_bytes(), owner)?;
    made.write(&location.spare_path(), text.as_bytes(), owner)?;
    if !is_inside {
        made.make_root()?;
    }
    made.keep();
    Ok(())
}

/// Finishes the writing of a new header that was interrupted before it had its spare, or was synced.
pub fn complete_header(location: &Location) -> Result<()> {
    let (header, spare) = (location.header_path(), location.spare_path());
    if location.resolve(&spare).status().is_err() {
        let bytes = location.resolve(&header).read_small(MAX_LEN).map_err(Diagnostic::at(&header))?;
        let mut made = NewEntries::new(location);
        made.write(&spare, &bytes.ok_or_else(|| unusable(&header, HeaderFault::NotAFile))?, None)?;
        made.keep();
    }
    sync_parent(location, &header)
}

/// Syncs the folder that holds `path`.
pub(crate) fn sync_parent(location: &Location, path: &Path) -> Result<()> {
    let parent = parent_of(path);
    location.resolve(parent).open_dir().and_then(|dir| dir.sync_if_readable()).map_err(Diagnostic::at(parent))
}

/// Refuses anything at `path`, a dangling link included.
pub(crate) fn check_absent(location: &Location, path: &Path) -> Result<()> {
    let is_header = || !matches!(HeaderFile::read(location, path.into()).contents(), Ok(Err(_)));
    match unless_absent(location.resolve(path).link_status()).map_err(Diagnostic::at(path))? {
        None => Ok(()),
        Some(_) if location.outside_header().is_none() || is_header() => Err(volume_exists(path)),
        Some(_) => Err(Diagnostic::new(
            format!("{} exists already", escape(path)),
            "give --header the path of a new file",
        )),
    }
}

/// Root gives the header to the owner of the folder, who could not read it otherwise.
fn owner_to_give_to(location: &Location) -> Option<(u32, u32)> {
    let status = location.resolve(location.dir()).status().ok()?;
    (rustix::process::geteuid().is_root() && status.uid != 0).then_some((status.uid, status.gid))
}

/// The entries that have been made so far. Dropping it removes them again.
struct NewEntries<'a> {
    location: &'a Location,
    files: Vec<(Dir, StoredName)>,
    dirs: CreatedDirs,
}

impl<'a> NewEntries<'a> {
    fn new(location: &'a Location) -> Self {
        Self { location, files: Vec::new(), dirs: CreatedDirs::default() }
    }

    /// Makes the volume's folder and its parents, as far as they are absent.
    fn make_root(&mut self) -> Result<()> {
        let created = self.location.resolve(self.location.dir()).create_dirs(0o700);
        self.dirs = created.map_err(|(path, error)| Diagnostic::at(path)(error))?;
        Ok(())
    }

    fn write(&mut self, path: &Path, contents: &[u8], owner: Option<(u32, u32)>) -> Result<()> {
        let lock: PathBuf = path.with_added_extension(format!("claim{TEMP_SUFFIX}"));
        let write = || {
            let (dir, name) = self.location.resolve(path).open_parent()?;
            let temp = TempFile::create(&dir, HeaderFile::temp_name(path))?;
            if let Some((user, group)) = owner {
                // Storage that refuses has one owner for all, or takes root for another user.
                let _ = inode::set_owner(temp.file(), Some(user), Some(group));
            }
            temp.file().write_at(contents, 0)?;
            let lock = known_name(lock.file_name().unwrap_or_default().as_encoded_bytes());
            temp.sync()?.persist_new(&name, &lock)?;
            io::Result::Ok((dir, name))
        };
        match write() {
            Ok(entry) => self.files.push(entry),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                check_absent(self.location, path)?;
                return Err(volume_exists(&lock));
            }
            Err(error) => return Err(Diagnostic::at(path)(error)),
        }
        Ok(())
    }

    fn keep(mut self) {
        self.files.clear();
        self.dirs.keep();
    }
}

impl Drop for NewEntries<'_> {
    /// The error that led here is the one to report.
    fn drop(&mut self) {
        for (dir, name) in self.files.iter().rev() {
            let _ = dir.remove(name);
        }
    }
}

/// A new volume would land on an existing one. `found` is the header, spare or stored name that shows it.
pub fn volume_exists(found: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("there is already a volume here: found {}", escape(found)),
        "open it with `cryptfs mount`, name another folder, or add a key with a new --name",
    )
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn entries_that_are_not_kept_are_removed() {
        let root = tempfile::tempdir().unwrap();
        let location = Location::of(root.path().join("a/b"));
        let mut made = NewEntries::new(&location);
        made.make_root().unwrap();
        made.write(&location.header_path(), b"text", None).unwrap();
        assert!(made.write(&location.header_path(), b"other", None).is_err());
        assert_eq!(fs::read(location.header_path()).unwrap(), b"text");
        drop(made);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}
