//! A view that is a symbolic link, for a container that udisks mounts on a folder of its own choice.
//!
//! The view's folder moves aside to a hidden name, and gets the outer view. The link leads to the inner file system while
//! that is mounted, and otherwise to the hidden folder. To the rest of Cryptfs the view is mounted on the link's path:
//! `paths::resolve` stops there, and the mount table of `mounts` says so.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

/// Ends the hidden folder's name. The package's udev rule looks for it too.
const SUFFIX: &str = ".cryptfs-view";

/// Whether `view` is such a link. `readlink` asks nothing of a daemon, and fails with `EINVAL` on a folder.
pub fn is_link(view: &Path) -> bool {
    fs::read_link(view).is_ok()
        && fs::read_link(hidden(view)).is_err_and(|error| error.kind() == ErrorKind::InvalidInput)
}

/// The folder on which the kernel has the FUSE mount of `view`.
pub fn mount_point(view: &Path) -> PathBuf {
    if is_link(view) { hidden(view) } else { view.into() }
}

/// The link of `owner` whose hidden folder is `point`.
pub fn of_mount_point(point: &Path, owner: u32) -> Option<PathBuf> {
    let name = point.file_name()?.as_bytes().strip_prefix(b".")?.strip_suffix(SUFFIX.as_bytes())?;
    let view = point.with_file_name(OsStr::from_bytes(name));
    fs::symlink_metadata(&view).is_ok_and(|it| it.is_symlink() && it.uid() == owner).then_some(view)
}

/// Moves the folder `view` aside, and leaves a link to it.
pub fn create(view: &Path) -> Result<()> {
    fs::rename(view, hidden(view))?;
    symlink(hidden_name(view), view).inspect_err(|_| _ = fs::rename(hidden(view), view))
}

/// Makes the link lead to `target`, or else to the hidden folder. At no moment is its name free for a new folder.
pub fn point_at(view: &Path, target: Option<&Path>) -> Result<()> {
    if !is_link(view) {
        return Err(Errno::NOENT.into());
    }
    let (folder, new) = (hidden_name(view), hidden(view).with_added_extension("new"));
    let _ = fs::remove_file(&new);
    symlink(target.unwrap_or(folder.as_ref()), &new)?;
    fs::rename(new, view)
}

/// Puts the folder back in the link's place. The kernel refuses that while a view is mounted on it.
pub fn remove(view: &Path) {
    if !is_link(view) {
        return;
    }
    let _ = match renameat_with(CWD, hidden(view), CWD, view, RenameFlags::EXCHANGE) {
        Ok(()) => fs::remove_file(hidden(view)),
        // Network storage cannot exchange two names.
        Err(Errno::INVAL) => fs::remove_file(view).and_then(|()| fs::rename(hidden(view), view)),
        Err(_) => Ok(()),
    };
}

fn hidden(view: &Path) -> PathBuf {
    view.with_file_name(hidden_name(view))
}

fn hidden_name(view: &Path) -> OsString {
    OsString::from_iter([".".as_ref(), view.file_name().unwrap_or_default(), SUFFIX.as_ref()])
}
