//! Makes a file appear whole and durably, or not at all.
//!
//! The `tempfile` crate goes by paths and chooses the names. These files are made in an open folder, which a view may
//! cover, under names that the format fixes, so that a later run can sweep up what a crash has left.

use std::io::Result;

use rustix::fs::{self, AtFlags, RenameFlags};
use rustix::io::Errno;

use crate::{Dir, File, LowerFile, Replace, StoredName, entry};

/// A temporary name for an entry of any kind but a folder. Dropping it removes whatever has that name.
///
/// It syncs nothing, so it suits a caller that syncs many entries at once.
pub struct TempEntry {
    dir: Dir,
    name: StoredName,
    is_renamed: bool,
}

/// A new file under a temporary name. Dropping it removes it.
pub struct TempFile {
    /// This is dropped first: network file systems keep a file that is removed while it is open.
    file: File,
    entry: TempEntry,
}

/// A [`TempFile`] that is synced and closed. Dropping it removes it.
pub struct SyncedTempFile(TempEntry);

impl TempEntry {
    /// The caller creates the entry. No other process may use the name.
    pub fn new(dir: &Dir, name: StoredName) -> Self {
        Self { dir: dir.clone(), name, is_renamed: false }
    }

    /// The temporary name.
    pub fn name(&self) -> &StoredName {
        &self.name
    }

    /// Gives the entry the name `to` in its folder. After an error it still has the temporary one.
    pub fn rename(&mut self, to: &StoredName, replace: Replace) -> Result<()> {
        self.dir.rename(&self.name, &self.dir, to, replace)?;
        self.is_renamed = true;
        Ok(())
    }
}

impl Drop for TempEntry {
    fn drop(&mut self) {
        if !self.is_renamed {
            // The error that led here is the one to report, and a later run removes what stays.
            let _ = self.dir.remove(&self.name);
        }
    }
}

impl TempFile {
    /// Makes an empty file that only its owner can open. The name must be free.
    pub fn create(dir: &Dir, name: StoredName) -> Result<Self> {
        Ok(Self { file: dir.create_file(&name, 0o600)?, entry: TempEntry::new(dir, name) })
    }

    /// Replaces the file `name` with one that holds `bytes`, in one step. No other process may use `temp_name`.
    pub fn replace(dir: &Dir, name: &StoredName, temp_name: StoredName, bytes: &[u8]) -> Result<()> {
        // A killed process may have left it.
        dir.remove(&temp_name)?;
        let temp = Self::create(dir, temp_name)?;
        temp.file.write_at(bytes, 0)?;
        temp.sync()?.persist(name)
    }

    /// The file, for the caller to fill.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Syncs and closes it. Network file systems may refuse to rename a file that is open.
    pub fn sync(self) -> Result<SyncedTempFile> {
        self.file.sync(false)?;
        Ok(SyncedTempFile(self.entry))
    }
}

impl SyncedTempFile {
    /// Gives it the name `to` in its folder, in place of whatever has that name, and syncs the folder.
    pub fn persist(mut self, to: &StoredName) -> Result<()> {
        self.0.rename(to, Replace::Yes)?;
        self.0.dir.sync_if_readable()
    }

    /// The same, but of several processes or machines that want the name `to`, all but one get `AlreadyExists`.
    /// After any error the file is gone.
    ///
    /// On storage that has neither `RENAME_NOREPLACE` nor hard links, they exclude each other through a file named `lock`.
    pub fn persist_new(mut self, to: &StoredName, lock: &StoredName) -> Result<()> {
        let (dir, from) = (&self.0.dir.clone(), self.0.name());
        // File systems have no common error for what they lack, so any failure leads to the next way.
        match dir.change(|| entry::rename((dir, from), (dir, to), RenameFlags::NOREPLACE)) {
            Ok(()) => {}
            Err(Errno::EXIST) => return Err(Errno::EXIST.into()),
            Err(_) => match dir
                .change(|| fs::linkat(dir, from.as_os_str(), dir, to.as_os_str(), AtFlags::empty()))
            {
                // A temporary name that stays does no harm.
                Ok(()) => drop(dir.remove(from)),
                Err(Errno::EXIST) => return Err(Errno::EXIST.into()),
                Err(_) => self.rename_under_lock(to, lock)?,
            },
        }
        self.0.is_renamed = true;
        dir.sync_if_readable().inspect_err(|_| drop(dir.remove(to)))
    }

    /// A plain rename replaces, so the check and the rename happen under a file that only one caller
    /// can create. Unlike a record lock, that also holds between machines.
    fn rename_under_lock(&mut self, to: &StoredName, lock: &StoredName) -> Result<()> {
        let _lock = TempFile::create(&self.0.dir, lock.clone())?;
        if self.0.dir.status_of(to)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        self.0.rename(to, Replace::Yes)
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;
    use std::sync::Barrier;
    use std::thread;

    use super::*;
    use crate::{Widening, known_name};

    fn temp_file(dir: &Dir, number: u8) -> SyncedTempFile {
        let temp = TempFile::create(dir, known_name(number.to_string())).unwrap();
        temp.file().write_at(&[number], 0).unwrap();
        temp.sync().unwrap()
    }

    #[test]
    fn only_a_persisted_file_stays() {
        let root = tempfile::tempdir().unwrap();
        let (dir, to, lock) =
            (Dir::open(root.path(), Widening::Never).unwrap(), known_name("to"), known_name("lock"));
        drop(temp_file(&dir, 0));
        temp_file(&dir, 1).persist_new(&to, &lock).unwrap();
        assert_eq!(temp_file(&dir, 2).persist_new(&to, &lock).unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert_eq!(dir.read_small(&to, 1).unwrap().unwrap(), [1]);
        temp_file(&dir, 3).persist(&to).unwrap();
        assert_eq!(dir.read_small(&to, 1).unwrap().unwrap(), [3]);
        assert_eq!(dir.names().unwrap().count(), 1);
    }

    #[test]
    fn with_plain_renames_only_one_of_many_wins() {
        let root = tempfile::tempdir().unwrap();
        let (dir, to, start) =
            (Dir::open(root.path(), Widening::Never).unwrap(), known_name("to"), Barrier::new(8));
        let attempt = |number: u8| {
            let mut temp = temp_file(&dir, number);
            start.wait();
            let renamed = temp.rename_under_lock(&to, &known_name("lock"));
            renamed
                .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::AlreadyExists))
                .ok()
                .map(|()| number)
        };
        let winners: Vec<u8> = thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|number| scope.spawn(move || attempt(number))).collect();
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(dir.read_small(&to, 8).unwrap().unwrap(), winners);
        assert_eq!(dir.names().unwrap().count(), 1);
    }
}
