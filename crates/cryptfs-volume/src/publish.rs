//! Making files and folders appear whole, durably, and never over something else.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use cryptfs_format::random;
use rustix::fs::CWD;
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use crate::Error;
use crate::entries::UNFINISHED;
use crate::location::{parent_of, with_suffix};

/// What has been made so far. Dropping it takes all of that away again.
#[derive(Default)]
pub struct Changes {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    /// The user and group that new files are given to.
    owner: Option<(u32, u32)>,
}

impl Changes {
    /// Has root give the files to the owner of `folder`, who could not read them otherwise.
    pub fn give_to_owner_of(&mut self, folder: &Path) {
        let status = fs::metadata(folder).ok().filter(|_| rustix::process::geteuid().is_root());
        self.owner = status.filter(|it| it.uid() != 0).map(|it| (it.uid(), it.gid()));
    }

    /// Makes `path` and its parents, as far as they are absent.
    pub fn make_folder(&mut self, path: &Path) -> Result<(), Error> {
        let absent: Vec<_> = path
            .ancestors()
            .take_while(|folder| !folder.as_os_str().is_empty() && !folder.is_dir())
            .collect();
        for folder in absent.into_iter().rev() {
            match DirBuilder::new().mode(0o700).create(folder) {
                Ok(()) => self.folders.push(folder.into()),
                Err(_) if folder.is_dir() => {}
                Err(error) => return Err(Error::at(folder)(error)),
            }
            sync_folder(parent_of(folder))?;
        }
        Ok(())
    }

    /// Of several callers with one `path`, all but one get [`Error::VolumeExists`].
    pub fn publish(&mut self, path: &Path, contents: &[u8]) -> Result<(), Error> {
        let draft = draft_of(path);
        let mut file = create_new(&draft).map_err(Error::at(path))?;
        if let Some((user, group)) = self.owner {
            // Storage that refuses has one owner for all, or takes root for another user.
            let _ = fchown(&file, Some(user), Some(group));
        }
        let written = file.write_all(contents).and_then(|()| file.sync_all());
        // Network file systems may refuse to rename a file that is open.
        drop(file);
        let placed = written.map_err(Error::at(path)).and_then(|()| place(&draft, path));
        // After a rename there is nothing to remove, and a draft that stays does no harm.
        let _ = fs::remove_file(&draft);
        placed?;
        self.files.push(path.into());
        sync_folder(parent_of(path))
    }

    pub fn keep(mut self) {
        self.files.clear();
        self.folders.clear();
    }
}

impl Drop for Changes {
    /// The error that led here is the one to report. A folder that another has filled stays.
    fn drop(&mut self) {
        for file in self.files.iter().rev() {
            let _ = fs::remove_file(file);
        }
        for folder in self.folders.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// A name of its own for a file that is to become `path`.
pub fn draft_of(path: &Path) -> PathBuf {
    with_suffix(path, &format!(".{:08x}{UNFINISHED}", u32::from_le_bytes(random::public())))
}

/// Whether [`draft_of`] could have given this name, in the folder of `path`.
pub fn is_draft_of(name: &[u8], path: &Path) -> bool {
    let added = name.strip_prefix(path.file_name().unwrap_or_default().as_encoded_bytes());
    let unique = added.and_then(|added| added.strip_prefix(b".")?.strip_suffix(UNFINISHED.as_bytes()));
    unique.is_some_and(|unique| unique.len() == 8 && unique.iter().all(u8::is_ascii_hexdigit))
}

pub fn create_new(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// File systems have no common error for what they lack, so any failure leads to the next way.
fn place(draft: &Path, path: &Path) -> Result<(), Error> {
    let placed = match rustix::fs::renameat_with(CWD, draft, CWD, path, RenameFlags::NOREPLACE) {
        Err(errno) if errno != Errno::EXIST => rustix::fs::link(draft, path),
        settled => settled,
    };
    match placed {
        Ok(()) => Ok(()),
        Err(Errno::EXIST) => Err(Error::VolumeExists { found: path.into() }),
        Err(_) => place_under_claim(draft, path),
    }
}

/// A plain rename replaces, so the look and the rename happen under a file that only one caller
/// can create. Unlike a lock, that also holds between machines.
fn place_under_claim(draft: &Path, path: &Path) -> Result<(), Error> {
    let claim = with_suffix(path, &format!(".claim{UNFINISHED}"));
    match create_new(&claim) {
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Error::VolumeExists { found: claim });
        }
        Err(error) => return Err(Error::at(path)(error)),
    }
    let placed = check_absent(path).and_then(|()| fs::rename(draft, path).map_err(Error::at(path)));
    let _ = fs::remove_file(&claim);
    placed
}

/// Refuses anything at `path`, a dangling link included.
pub fn check_absent(path: &Path) -> Result<(), Error> {
    match fs::symlink_metadata(path) {
        Ok(_) => Err(Error::VolumeExists { found: path.into() }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(Error::at(path)(error)),
    }
}

pub fn sync_folder(path: &Path) -> Result<(), Error> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(path).and_then(|folder| folder.sync_all()) {
        // Some file systems cannot sync a folder, and one that we may not read cannot be opened.
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported | PermissionDenied) => Ok(()),
        synced => synced.map_err(Error::at(path)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn changes_that_are_not_kept_are_undone() {
        let root = tempfile::tempdir().unwrap();
        let mut changes = Changes::default();
        changes.make_folder(&root.path().join("a/b")).unwrap();
        changes.publish(&root.path().join("a/b/header"), b"text").unwrap();
        assert!(changes.publish(&root.path().join("a/b/header"), b"other").is_err());
        assert_eq!(fs::read(root.path().join("a/b/header")).unwrap(), b"text");
        drop(changes);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }

    #[test]
    fn with_plain_renames_only_one_of_many_wins() {
        let root = tempfile::tempdir().unwrap();
        let (path, start) = (root.path().join("header"), Barrier::new(8));
        let attempt = |number: u8| {
            let draft = root.path().join(number.to_string());
            fs::write(&draft, [number]).unwrap();
            start.wait();
            match place_under_claim(&draft, &path) {
                Ok(()) => Some(number),
                Err(Error::VolumeExists { .. }) => None,
                Err(other) => panic!("{other}"),
            }
        };
        let winners: Vec<u8> = thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|number| scope.spawn(move || attempt(number))).collect();
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(fs::read(&path).unwrap(), winners);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 8, "the header and seven drafts");
    }
}
