//! Moving the host into the user's mount namespace, which only the host itself can do.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::{env, fs, io};

use nix::sched::{CloneFlags, setns, unshare};

/// A namespace that `cryptfs login` handed over while it was root.
pub struct Namespace(OwnedFd);

impl Namespace {
    pub fn new(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }

    /// Moves the calling thread, and so the programs that it will start. The kernel puts it in `/`, and
    /// it goes back to its working folder unless that might hang.
    pub fn enter(self, storage_answers: bool) -> io::Result<()> {
        let identity = || fs::metadata(".").ok().map(|folder| (folder.dev(), folder.ino()));
        let before =
            storage_answers.then(|| env::current_dir().ok().map(|path| (path, identity()))).flatten();
        // A thread that shares its working folder with others cannot change its namespace.
        unshare(CloneFlags::CLONE_FS)?;
        setns(&self.0, CloneFlags::CLONE_NEWNS)?;
        // The path is followed as root, and a user may have turned it towards a folder that is closed to them.
        if let Some((path, was)) = before
            && env::set_current_dir(path).is_ok()
            && (was.is_none() || identity() != was)
        {
            env::set_current_dir("/")?;
        }
        Ok(())
    }
}
