//! The mount namespace that `private` gives a user.
//!
//! Root enters it and has login programs enter it, so no user may have had a hand in it. It is found
//! through a bind mount in a folder of root's, never through a process.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::namespace::{enter_initial, enter_under_same_root, find_pinned, make_pinned};
use crate::os::{self, paths};

/// Holds a file for each user, named by the ID, with their namespace mounted on it.
const PIN_DIR: &str = "/run/pam_cryptfs";

/// Enters the user's namespace, which the first login makes, and returns it.
pub fn enter_or_make(uid: u32) -> Result<OwnedFd> {
    if !os::is_root() {
        return Err(Diagnostic::new(
            "`private` needs a login program that runs as root",
            "leave the option out",
        ));
    }
    enter_initial().map_err(Diagnostic::cannot("enter the machine's mount namespace"))?;
    let pin_dir = Path::new(PIN_DIR);
    match DirBuilder::new().mode(0o700).create(pin_dir) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made.or_cannot("make the folder", pin_dir)?,
    }
    let folder = open_pin_dir()?;
    // Two first logins must come to the same namespace.
    folder.lock().or_cannot("lock", pin_dir)?;
    let namespace = match find_pinned(&pin_path(uid)).or_cannot("open", &pin_path(uid))? {
        Some(namespace) => namespace,
        None => make_pinned(pin_dir, &pin_path(uid))
            .map_err(Diagnostic::cannot("make the user's mount namespace"))?,
    };
    enter_under_same_root(&namespace).map_err(Diagnostic::cannot("enter the user's mount namespace"))?;
    Ok(namespace.into())
}

/// Enters the user's namespace, if there is one and this process is root.
pub fn enter_if_made(uid: u32) -> Result<()> {
    if !os::is_root() || paths::is_absent(&pin_path(uid)) {
        return Ok(());
    }
    enter_initial().map_err(Diagnostic::cannot("enter the machine's mount namespace"))?;
    open_pin_dir()?;
    let namespace = find_pinned(&pin_path(uid)).or_cannot("open", &pin_path(uid))?;
    namespace
        .map_or(Ok(()), enter_under_same_root)
        .map_err(Diagnostic::cannot("enter the user's mount namespace"))
}

fn pin_path(uid: u32) -> PathBuf {
    Path::new(PIN_DIR).join(uid.to_string())
}

fn open_pin_dir() -> Result<File> {
    let path = Path::new(PIN_DIR);
    let status = fs::symlink_metadata(path).or_cannot("examine", path)?;
    if !status.is_dir() || status.uid() != 0 || status.mode() & 0o022 != 0 {
        return Err(Diagnostic::new(
            format!("{PIN_DIR} is not a folder that only root can change"),
            "remove it as root",
        ));
    }
    File::open(path).or_cannot("open", path)
}
