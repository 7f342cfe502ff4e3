//! The bare folder of a view: the one that it is mounted on, and that shows again however the view ends.
//!
//! What is saved there is not encrypted, so it is left without write permission. `fusermount3` mounts only on a folder
//! that its caller may write to, so the permission is back for the moment of mounting.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, StatVfsMountFlags, fchmod, fstat, fstatvfs, fsync};

use super::paths;

const WRITE: Mode = Mode::WUSR.union(Mode::WGRP).union(Mode::WOTH);

/// A folder that is ready to be mounted on. Dropping it puts its mode back.
pub struct BareFolder {
    folder: OwnedFd,
    /// As it was found, until that no longer matters.
    mode: Option<Mode>,
}

impl BareFolder {
    /// Lets its owner write to it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = paths::open_folder(path)?;
        let mode = mode_of(&folder)?;
        // If this is another user's folder, the mount will tell whether it matters.
        let _ = fchmod(&folder, mode | Mode::WUSR);
        Ok(Self { folder, mode: Some(mode) })
    }

    /// Takes all write permission away, also through a power cut. Returns whether ordinary users are refused now.
    pub fn write_protect(mut self) -> bool {
        if let Some(mode) = self.mode.take() {
            let _ = fchmod(&self.folder, mode - WRITE).and_then(|()| fsync(&self.folder));
        }
        // Some storage keeps no modes, and says nothing.
        mode_of(&self.folder).is_ok_and(|mode| !mode.intersects(WRITE))
            || fstatvfs(&self.folder).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
    }

    /// Leaves it fit for another program to mount on.
    pub fn leave_writable(mut self) {
        self.mode = None;
    }
}

impl Drop for BareFolder {
    fn drop(&mut self) {
        if let Some(mode) = self.mode {
            let _ = fchmod(&self.folder, mode);
        }
    }
}

fn mode_of(folder: &OwnedFd) -> io::Result<Mode> {
    Ok(Mode::from_raw_mode(fstat(folder)?.st_mode))
}
