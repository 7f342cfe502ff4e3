//! Moves the host into the user's mount namespace, which only the host itself can do.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::{env, fs, io};

use nix::sched::{CloneFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Moves the calling thread, and so the programs that it will start, into a `namespace` that `cryptfs login` handed over
/// while it was root. `setns` sets the working folder to `/`. This goes back to the old one, unless that might hang.
pub fn enter(namespace: OwnedFd, storage_answers: bool) -> io::Result<()> {
    let identity = || fs::metadata(".").ok().map(|folder| (folder.dev(), folder.ino()));
    let before = storage_answers.then(|| env::current_dir().ok().map(|path| (path, identity()))).flatten();
    // A thread that shares its working folder with others cannot change its namespace.
    unshare(CloneFlags::CLONE_FS)?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
    // The path is followed as root, and a user may have turned it towards a folder that is closed to them.
    if let Some((path, was)) = before
        && env::set_current_dir(path).is_ok()
        && (was.is_none() || identity() != was)
    {
        env::set_current_dir("/")?;
    }
    Ok(())
}
