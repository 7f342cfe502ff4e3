//! Every way in which a repair changes the disk. The watcher hears of each step beforehand.

use std::ffi::OsStr;
use std::fs::{File, FileTimes, Metadata};
use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cryptfs_format::VolumeKey;
use rustix::fs::RenameFlags;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{Change, Watcher};
use crate::check::Paths;
use crate::disk;
use cryptfs_volume::names::tag_of;

pub(super) struct Steps<'a> {
    watcher: &'a mut dyn Watcher,
    /// The entry that is being mended.
    pub(super) paths: Paths,
    /// Keeps this key's temporary and kept names apart from those of other keys in the same folder.
    pub(super) tag: String,
}

impl<'a> Steps<'a> {
    pub(super) fn new(watcher: &'a mut dyn Watcher, key: &VolumeKey) -> Self {
        Self { watcher, paths: Paths { clear: None, stored: PathBuf::new() }, tag: tag_of(key) }
    }

    pub(super) fn tell(&mut self, change: Change) {
        self.watcher.changed(&self.paths, &change);
    }

    /// A name that the format counts as litter: invisible, and no obstacle to removing its folder.
    pub(super) fn draft_name(&self) -> Vec<u8> {
        format!("._cryptfs-{}", self.tag).into_bytes()
    }

    /// Makes one call that needs write permission on `target`. Its owner may lend that permission for the
    /// length of the call, since a read-only file is as worth mending as any other.
    pub(super) fn change<T>(&mut self, target: &File, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        self.watcher.step()?;
        let refusal = match call() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => error,
            result => return result,
        };
        let mode = Mode::from_raw_mode(target.metadata()?.mode() as _);
        if mode.contains(Mode::WUSR) || fs::fchmod(target, mode | Mode::WUSR).is_err() {
            return Err(refusal);
        }
        let result = call();
        fs::fchmod(target, mode)?;
        result
    }

    pub(super) fn write(&mut self, file: &File, bytes: &[u8], offset: u64) -> Result<()> {
        self.change(file, || file.write_all_at(bytes, offset))
    }

    pub(super) fn set_len(&mut self, file: &File, len: u64) -> Result<()> {
        self.change(file, || file.set_len(len))
    }

    pub(super) fn sync(&mut self, file: &File) -> Result<()> {
        self.watcher.step()?;
        match file.sync_all() {
            // Some storage has no such thing as syncing a folder.
            Err(error) if error.kind() == ErrorKind::InvalidInput && file.metadata()?.is_dir() => Ok(()),
            result => result,
        }
    }

    /// Opens a folder, which is made for the owner of `dir` if it is absent.
    pub(super) fn folder(&mut self, dir: &File, name: &[u8]) -> Result<File> {
        self.folder_for(&dir.metadata()?, dir, name)
    }

    /// Likewise for the owner of another file.
    pub(super) fn folder_for(&mut self, owner: &Metadata, dir: &File, name: &[u8]) -> Result<File> {
        if let Some(folder) = disk::unless_absent(disk::open_folder(dir, name))? {
            return Ok(folder);
        }
        self.change(dir, || Ok(fs::mkdirat(dir, name, Mode::RWXU)?))?;
        let folder = disk::open_folder(dir, name)?;
        adopt(&folder, owner, 0o700);
        self.sync(dir)?;
        Ok(folder)
    }

    /// Makes a synced file with what `fill` writes, in place of an earlier draft. A failure leaves none.
    pub(super) fn draft(
        &mut self,
        dir: &File,
        name: &[u8],
        (owner, mode): (&Metadata, u32),
        fill: impl FnOnce(&mut Self, &File) -> Result<()>,
    ) -> Result<File> {
        self.remove(dir, name)?;
        let file =
            self.change(dir, || disk::open_file(dir, name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL))?;
        adopt(&file, owner, mode);
        let filled = fill(self, &file).and_then(|()| self.sync(&file));
        self.or_remove(filled, dir, name).map(|()| file)
    }

    /// Takes a draft away again if `result` is a failure, which is the one to report.
    pub(super) fn or_remove<T>(&mut self, result: Result<T>, dir: &File, name: &[u8]) -> Result<T> {
        result.inspect_err(|_| drop(self.remove(dir, name)))
    }

    pub(super) fn remove(&mut self, dir: &File, name: &[u8]) -> Result<()> {
        let Some(stat) = disk::unless_absent(disk::stat(dir, name))? else { return Ok(()) };
        let flags = if disk::kind(&stat).is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.change(dir, || Ok(fs::unlinkat(dir, name, flags)?))
    }

    /// Renames durably, over whatever has the new name.
    pub(super) fn replace(&mut self, dir: &File, from: &[u8], to: &[u8]) -> Result<()> {
        self.change(dir, || Ok(fs::renameat(dir, from, dir, to)?))?;
        self.sync(dir)
    }

    /// Renames durably, and never over another entry.
    pub(super) fn rename(&mut self, dir: &File, from: &[u8], to_dir: &File, to: &[u8]) -> Result<()> {
        let (old, new) = ((dir.as_fd(), OsStr::from_bytes(from)), (to_dir.as_fd(), OsStr::from_bytes(to)));
        self.change(dir, || match fs::renameat_with(old.0, old.1, new.0, new.1, RenameFlags::NOREPLACE) {
            // Nothing else changes the volume during a repair, so a look beforehand will do.
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) if !disk::exists(to_dir, to)? => {
                Ok(fs::renameat(dir, from, to_dir, to)?)
            }
            result => Ok(result?),
        })?;
        self.sync(to_dir)
    }

    /// Sets the modification time as close after `old` as a tool that compares whole seconds can tell.
    pub(super) fn set_time_after(&mut self, file: &File, old: SystemTime) -> Result<()> {
        // FAT counts in steps of two seconds.
        for time in [1, 2].into_iter().filter_map(|seconds| old.checked_add(Duration::from_secs(seconds))) {
            self.watcher.step()?;
            // Only the owner may, and for anyone else the time of the repair serves as well.
            let _ = file.set_times(FileTimes::new().set_modified(time));
            if !is_same_second(file.metadata()?.modified()?, old) {
                break;
            }
        }
        Ok(())
    }
}

pub(super) fn is_same_second(a: SystemTime, b: SystemTime) -> bool {
    let second = |time: SystemTime| {
        time.duration_since(UNIX_EPOCH).map(|it| it.as_secs()).map_err(|it| it.duration().as_secs())
    };
    second(a) == second(b)
}

/// Only root can give a file away, and some storage has neither owners nor modes.
fn adopt(file: &File, owner: &Metadata, mode: u32) {
    let _ = fchown(file, Some(owner.uid()), Some(owner.gid()));
    let _ = fs::fchmod(file, Mode::from_raw_mode(mode as _));
}
