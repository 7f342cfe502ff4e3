//! Resolves and compares paths, and creates mount points.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use cryptfs_volume::diagnostic::{Diagnostic, Result};
use lowerfs::{CreatedDirs, GivenPath, Status};
use rustix::fs::Access;
use rustix::io::Errno;

use super::view_link;

/// The kernel's own limit on links in one path.
const MAX_LINKS: u32 = 40;

/// The absolute path without links, `.` or `..`.
///
/// Unlike `canonicalize`, this works where the path does not exist yet, and where it ends in a view
/// that is dead or another user's: `readlink` on a mount point asks nothing of its daemon. If the path ends in a
/// [view that is a link](view_link), that link stays.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    std::path::absolute(path)
        .and_then(|absolute| follow(&mut resolved, &absolute, true, &mut 0))
        .map_err(|error| Diagnostic::io("resolve", path, error))?;
    Ok(resolved)
}

fn follow(resolved: &mut PathBuf, path: &Path, is_end: bool, links: &mut u32) -> io::Result<()> {
    let mut components = path.components().peekable();
    while let Some(component) = components.next() {
        let is_end = is_end && components.peek().is_none();
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            _ => {
                resolved.push(component);
                if let Ok(target) = fs::read_link(&resolved)
                    && !(is_end && view_link::is_link(resolved))
                {
                    *links += 1;
                    if *links > MAX_LINKS {
                        return Err(Errno::LOOP.into());
                    }
                    resolved.pop();
                    follow(resolved, &target, is_end, links)?;
                }
            }
        }
    }
    Ok(())
}

/// Opens a folder for reading.
pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    GivenPath::new(path).open_dir_for_reading()
}

/// Opens a file for reading. If it is a pipe, this does not wait for a writer.
pub fn open_at_once(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Whether both paths lead to one inode. A bind mount gives a folder a second path.
pub fn is_same(one: &Path, other: &Path) -> bool {
    let [Ok(one), Ok(other)] = [one, other].map(|path| GivenPath::new(path).open_path()) else {
        return false;
    };
    let identity = |file| Status::of(file).ok().map(|status| status.identity);
    // Inode numbers can repeat, so the file handles must not differ either.
    identity(&one).is_some_and(|one| identity(&other) == Some(one))
        && lowerfs::is_one_inode(one.as_fd(), other.as_fd()) != Some(false)
}

/// A pair that tells the inode at `path` from every other that is open.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    lowerfs::unique_identity(GivenPath::new(path).open_path().ok()?.as_fd()).ok()
}

/// The name of the entry of `dir` that `path` is, or leads through.
pub fn entry_towards<'a>(path: &'a Path, dir: &Path) -> Option<&'a OsStr> {
    path.ancestors().find(|it| it.parent().is_some_and(|parent| is_same(parent, dir)))?.file_name()
}

/// The executable file `name` in one of the absolute folders on `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&search)
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
}

/// Whether nothing at all has this path.
pub fn is_absent(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// Makes the mount point `path` and any missing parents, open to their owner only.
pub fn create_dirs(path: &Path) -> Result<CreatedDirs> {
    GivenPath::new(path)
        .create_dirs(0o700)
        .map_err(|(folder, error)| Diagnostic::io("make the folder", folder, error))
}
