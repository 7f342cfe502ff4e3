//! Every way in which a repair changes the disk, and what it reports of that. The observer is called before each step.

use std::io::{self, Result};
use std::ops::Range;
use std::path::PathBuf;

use cryptfs_format::VolumeKey;
use cryptfs_volume::names::tag_of;
use lowerfs::errno::unless_absent;
use lowerfs::{
    Dir, File, FileType, LowerFile, Replace, Status, StoredName, SyncedTempFile, TempFile, inode, known_name,
};
use rustix::fs::Timespec;
use rustix::io::Errno;

use crate::Paths;

/// What a link points at once its own target is lost.
pub const LOST_TARGET: &str = "target-lost-to-damage";

/// Something that a repair has done to an entry.
#[derive(Debug, derive_more::From)]
pub enum RepairAction {
    /// The original is in this file: a path from the lower folder, or beside an outside header.
    Kept(PathBuf),
    /// These clear bytes were lost, and are now zeros.
    Zeroed(Range<u64>),
    /// These clear bytes are back in their place.
    PutBack(Range<u64>),
    /// Another file's pages are now in the file with this clear path.
    MovedOut(PathBuf),
    /// Pages were stored anew, with the same clear bytes.
    Resealed,
    /// The file now has this clear size.
    Resized(u64),
    /// The name, link target or header is as it was written.
    Restored,
    /// The entry has the new name that its clear path ends in.
    Renamed,
    /// The link points at [`LOST_TARGET`].
    LinkReplaced,
    /// A damaged attribute is gone.
    AttributeRemoved,
    /// `e2fsck` has mended the file system in a container's image.
    E2fsck,
    /// There is too little room, so the file's contents are as they were.
    NoRoom {
        /// The free bytes that it takes.
        needed: u64,
    },
    /// The entry could not be mended, or not wholly.
    #[from(io::Error, Errno)]
    Failed(io::Error),
}

/// The error is [`RepairAction::NoRoom`] or [`RepairAction::Failed`].
pub(super) type RepairResult<T = ()> = std::result::Result<T, RepairAction>;

/// Receives a repair's actions as they are taken.
pub trait RepairObserver {
    /// Reports something that has been done, or has failed.
    fn acted(&mut self, paths: &Paths, action: &RepairAction);

    /// Precedes each change to the disk. An error counts as the failure of that change.
    fn before_step(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Steps<'a> {
    observer: &'a mut dyn RepairObserver,
    /// The entry that is being mended.
    pub(super) paths: Paths,
    /// Keeps this key's temporary and kept names apart from those of other keys in the same folder.
    pub(super) tag: String,
}

impl<'a> Steps<'a> {
    pub(super) fn new(observer: &'a mut dyn RepairObserver, key: &VolumeKey) -> Self {
        Self { observer, paths: Paths { clear: None, stored: PathBuf::new() }, tag: tag_of(key) }
    }

    pub(super) fn report(&mut self, action: RepairAction) {
        self.observer.acted(&self.paths, &action);
    }

    /// A name that the format counts as litter: invisible, and no obstacle to removing its folder.
    pub(super) fn temp_name(&self, suffix: &str) -> StoredName {
        known_name(format!("._cryptfs-{}{suffix}", self.tag))
    }

    /// Runs one step.
    pub(super) fn run<T>(&mut self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        self.observer.before_step().and_then(|()| step())
    }

    pub(super) fn write(&mut self, file: &File, bytes: &[u8], offset: u64) -> Result<()> {
        self.run(|| file.write_at(bytes, offset))
    }

    pub(super) fn set_size(&mut self, file: &File, size: u64) -> Result<()> {
        self.run(|| file.set_size(size))
    }

    pub(super) fn sync(&mut self, file: &File) -> Result<()> {
        self.run(|| file.sync(false))
    }

    pub(super) fn sync_dir(&mut self, dir: &Dir) -> Result<()> {
        self.run(|| dir.sync())
    }

    /// Opens a folder, which is made for `owner` if it is absent.
    pub(super) fn open_or_create_dir(&mut self, dir: &Dir, name: &StoredName, owner: &Status) -> Result<Dir> {
        if let Some(inner) = unless_absent(dir.open_dir(name))? {
            return Ok(inner);
        }
        self.run(|| dir.create_dir(name, 0o700))?;
        let inner = dir.open_dir(name)?;
        set_owner_and_mode(owner, &inner.as_file(), 0o700);
        self.sync_dir(dir).map(|()| inner)
    }

    /// Makes a synced file with what `fill` writes, in place of one that an earlier repair has left under that name.
    pub(super) fn temp_file(
        &mut self,
        dir: &Dir,
        name: &StoredName,
        (owner, mode): (&Status, u32),
        fill: impl FnOnce(&mut Self, &File) -> Result<()>,
    ) -> Result<SyncedTempFile> {
        self.remove(dir, name)?;
        let temp = self.run(|| TempFile::create(dir, name.clone()))?;
        set_owner_and_mode(owner, temp.file(), mode);
        fill(self, temp.file())?;
        self.run(|| temp.sync())
    }

    /// Removes a file or an empty folder, if it is there.
    pub(super) fn remove(&mut self, dir: &Dir, name: &StoredName) -> Result<()> {
        match dir.status_of(name)?.map(|status| status.kind) {
            Some(FileType::Directory) => self.run(|| dir.remove_dir(name)),
            Some(_) => self.run(|| dir.remove(name)),
            None => Ok(()),
        }
    }

    /// Renames durably.
    pub(super) fn rename(
        &mut self,
        dir: &Dir,
        from: &StoredName,
        to_dir: &Dir,
        to: &StoredName,
        replace: Replace,
    ) -> Result<()> {
        self.run(|| dir.rename(from, to_dir, to, replace))?;
        self.sync_dir(to_dir)
    }

    /// Sets the mtime as close after `old` as a tool that compares whole seconds can tell.
    pub(super) fn set_mtime_after(&mut self, file: &File, old: Timespec) -> Result<()> {
        // FAT counts in steps of two seconds.
        for tv_sec in [1, 2].into_iter().filter_map(|seconds| old.tv_sec.checked_add(seconds)) {
            // Only the owner may set a time, and for anyone else the time of the repair serves as well.
            let _ = self.run(|| Ok(inode::set_times(file, None, Some(Timespec { tv_sec, ..old }))))?;
            if Status::of(file)?.modified.tv_sec != old.tv_sec {
                break;
            }
        }
        Ok(())
    }
}

/// Errors are ignored: only root can give a file away, and some storage has neither owners nor modes.
fn set_owner_and_mode(owner: &Status, file: &File, mode: u32) {
    let _ = inode::set_owner(file, Some(owner.uid), Some(owner.gid));
    let _ = inode::set_mode(file, mode);
}
