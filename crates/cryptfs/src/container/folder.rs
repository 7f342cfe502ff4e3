//! A container's own files, as its outer view shows them: the image, and the state folder beside it.
//!
//! Whoever has the key decides what lies there, and this code may run with more rights than they have. So it follows no
//! link, and opens nothing but regular files and the state folder.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use cryptfs_volume::container::{IMAGE_NAME, STATE_DIR};
use indicatif::HumanBytes;
use lowerfs::paths::proc_path;
use rustix::fs::{self, AtFlags, FallocateFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::{self, paths};
use crate::output::escape;

/// An empty file in the state folder, with room allocated to it. It is deleted when other programs have filled the
/// storage, so that the journal can still be written and replayed, and files can be deleted.
const BALLAST: &str = "ballast";

/// The root of an outer view. It is held open, and so stays within reach when it is covered or detached.
pub struct ContainerFolder {
    root: File,
    /// The path of the lower folder, for messages.
    pub dir: PathBuf,
}

impl ContainerFolder {
    /// Opens the outer view that shows at `view`.
    pub fn open(view: &Path, dir: &Path) -> Result<Self> {
        Ok(Self { root: paths::open_folder(view).or_cannot("open", view)?.into(), dir: dir.into() })
    }

    /// Opens the image, with these further flags.
    pub fn open_image(&self, is_writable: bool, flags: OFlags) -> Result<File> {
        let access = if is_writable { OFlags::RDWR } else { OFlags::RDONLY };
        self.open_file(IMAGE_NAME, access | flags).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Diagnostic::new(
                format!("the container in {} has no image", escape(&self.dir)),
                format!(
                    "if it is being copied or synced, wait for that; else mount it with -o image, \
                     and rename a conflict copy to {IMAGE_NAME}"
                ),
            ),
            _ => Diagnostic::io("open the image in", &self.dir, error),
        })
    }

    /// The status of whatever has the image's name now.
    pub fn image_status(&self) -> io::Result<Metadata> {
        self.open_entry(IMAGE_NAME, OFlags::PATH)?.metadata()
    }

    /// Makes an empty image.
    pub fn create_image(&self) -> io::Result<File> {
        let image = self.open_entry(IMAGE_NAME, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        self.give_to_owner(&image);
        Ok(image)
    }

    pub fn remove_image(&self) -> io::Result<()> {
        Ok(fs::unlinkat(self, IMAGE_NAME, AtFlags::empty())?)
    }

    /// The user and group whose volume this is. A folder that `sudo` has made is meant for whoever typed that.
    pub fn owner(&self) -> io::Result<(u32, u32)> {
        if !os::is_root() {
            return Ok((os::own_user(), rustix::process::getegid().as_raw()));
        }
        let (root, id) = (self.root.metadata()?, |name| std::env::var(name).ok()?.parse().ok());
        let sudoer = id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| root.uid() == 0);
        Ok(sudoer.unwrap_or((root.uid(), root.gid())))
    }

    /// Makes a file in the state folder, and that folder if it is missing.
    pub fn create_state(&self, name: &str) -> io::Result<File> {
        if fs::mkdirat(self, STATE_DIR, Mode::RWXU).is_ok() {
            self.give_to_owner(&self.state_folder()?);
        }
        let file =
            self.open_entry(&format!("{STATE_DIR}/{name}"), OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        self.give_to_owner(&file);
        Ok(file)
    }

    pub fn remove_state(&self, name: &str) -> io::Result<()> {
        Ok(fs::unlinkat(self.state_folder()?, name, AtFlags::empty())?)
    }

    /// The names in the state folder.
    pub fn state_names(&self) -> io::Result<Vec<String>> {
        match self.state_folder() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            folder => {
                let entries = fs::Dir::new(OwnedFd::from(folder?))?;
                entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
            }
        }
    }

    /// The bytes that are free on the storage.
    pub fn free_room(&self) -> io::Result<u64> {
        Ok(fs::fstatvfs(self).map(|space| space.f_bavail.saturating_mul(space.f_frsize))?)
    }

    /// Takes `size` bytes of the storage as ballast, unless that has been done.
    pub fn take_ballast(&self, size: u64) -> io::Result<()> {
        // A copy of the volume has the file, and nothing allocated to it.
        let ballast = self.open_entry(&format!("{STATE_DIR}/{BALLAST}"), OFlags::PATH);
        if ballast.and_then(|it| it.metadata()).is_ok_and(|it| it.blocks() > 0) {
            return Ok(());
        }
        self.drop_ballast();
        Ok(fs::fallocate(self.create_state(BALLAST)?, FallocateFlags::KEEP_SIZE, 0, size)?)
    }

    /// Returns whether there was any.
    pub fn drop_ballast(&self) -> bool {
        self.remove_state(BALLAST).is_ok()
    }

    /// Fails unless the storage has `needed` bytes free, if need be by dropping the ballast. The programs of e2fsprogs go
    /// on after a write has failed, and leave the image damaged.
    pub fn make_room(&self, needed: u64) -> Result<()> {
        let has_room = || self.free_room().is_ok_and(|free| free >= needed);
        // The storage frees a deleted file's blocks in the background.
        let gets_room =
            || (0..50).any(|_| (!has_room()).then(|| thread::sleep(Duration::from_millis(20))).is_none());
        if has_room() || self.drop_ballast() && gets_room() {
            return Ok(());
        }
        Err(Diagnostic::new(
            format!("the storage of {} is full, and the container needs room to work in", escape(&self.dir)),
            format!("free {} there, then run the command again; nothing is lost", HumanBytes(needed)),
        ))
    }

    fn state_folder(&self) -> io::Result<File> {
        self.open_entry(STATE_DIR, OFlags::DIRECTORY)
    }

    /// It looks before it opens, since opening a pipe would wait.
    fn open_file(&self, path: &str, flags: OFlags) -> io::Result<File> {
        let entry = self.open_entry(path, OFlags::PATH)?;
        if !entry.metadata()?.is_file() {
            return Err(Errno::INVAL.into());
        }
        Ok(fs::open(proc_path(&entry), flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    fn open_entry(&self, path: &str, flags: OFlags) -> io::Result<File> {
        let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        Ok(fs::openat2(self, path, flags | OFlags::CLOEXEC, mode, within)?.into())
    }

    /// What root makes here must not stop the backup or the rekey of the folder's owner. Some storage keeps no owners.
    fn give_to_owner(&self, file: &File) {
        if let Some(root) = self.root.metadata().ok().filter(|_| os::is_root()) {
            let _ = std::os::unix::fs::fchown(file, Some(root.uid()), Some(root.gid()));
        }
    }
}

impl AsFd for ContainerFolder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }
}
