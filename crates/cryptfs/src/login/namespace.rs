//! The mount namespace that `private` gives a user.
//!
//! Root enters it and has login programs enter it, so no user may have had a hand in it. It is found
//! through a bind mount in a folder of root's, never through a process.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result, failure};
use crate::system::namespace::{enter_machines, enter_under_same_root, find_pinned, make_pinned};
use crate::system::{self, paths};

/// Holds a file for each user, named by the ID, with their namespace mounted on it.
const RECORDS: &str = "/run/pam_cryptfs";

/// Enters the user's namespace, which the first login makes, and returns it.
pub fn enter_or_make(uid: u32) -> Result<OwnedFd> {
    if !system::is_root() {
        return Err(failure("`private` needs a login program that runs as root", "leave the option out"));
    }
    enter_machines().map_err(Error::system("enter the machine's mount namespace"))?;
    let records = Path::new(RECORDS);
    match DirBuilder::new().mode(0o700).create(records) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made.context("make the folder", records)?,
    }
    let turn = open_records()?;
    // Two first logins must come to the same namespace.
    turn.lock().context("lock", records)?;
    let namespace = match find_pinned(&record(uid)).context("open", &record(uid))? {
        Some(namespace) => namespace,
        None => {
            make_pinned(records, &record(uid)).map_err(Error::system("make the user's mount namespace"))?
        }
    };
    enter_under_same_root(&namespace).map_err(Error::system("enter the user's mount namespace"))?;
    Ok(namespace.into())
}

/// Enters the user's namespace, if there is one and this process is root.
pub fn enter_if_made(uid: u32) -> Result<()> {
    if !system::is_root() || paths::is_absent(&record(uid)) {
        return Ok(());
    }
    enter_machines().map_err(Error::system("enter the machine's mount namespace"))?;
    open_records()?;
    let namespace = find_pinned(&record(uid)).context("open", &record(uid))?;
    namespace.map_or(Ok(()), enter_under_same_root).map_err(Error::system("enter the user's mount namespace"))
}

fn record(uid: u32) -> PathBuf {
    Path::new(RECORDS).join(uid.to_string())
}

fn open_records() -> Result<File> {
    let path = Path::new(RECORDS);
    let status = fs::symlink_metadata(path).context("examine", path)?;
    if !status.is_dir() || status.uid() != 0 || status.mode() & 0o022 != 0 {
        return Err(failure(
            format!("{RECORDS} is not a folder that only root can change"),
            "remove it as root",
        ));
    }
    File::open(path).context("open", path)
}
