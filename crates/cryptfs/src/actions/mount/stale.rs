//! The views that a new mount replaces: dead ones, those locked for good, and those that never had a key.
//!
//! They stay until the new mount has its key, since they keep programs from saving into the folder under them.

use std::path::{Path, PathBuf};

use cryptfs_volume::{KeyName, Location};

use crate::actions::unmount;
use crate::control::client::DaemonState;
use crate::control::handle::{self, DaemonHandle};
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::mounts::{self, MountEntry};
use crate::os::{self, fuse, view_link};
use crate::output::escape;
use crate::{open, volume_lock};

/// The stale views on a volume's folder and on its new view.
pub struct StaleViews(Vec<MountEntry>);

/// Stale views that have gone. Unless this is [kept](Self::keep), one that covered its folder comes back dead.
#[must_use]
pub struct ClearedViews {
    /// The volume's folder, if one of them covered it.
    covered: Option<PathBuf>,
    /// The logins that their daemons had counted. The new view must lock when the last of those ends.
    pub logins: Vec<i32>,
}

impl StaleViews {
    /// Refuses a working view that is in the way.
    pub fn find(location: &Location, view: &Path) -> Result<Self> {
        let (dir, name) = (location.dir(), location.name());
        let mut stale = Vec::new();
        for point in [dir].into_iter().chain((view != dir).then_some(view)) {
            // A crash of the machine leaves such a link.
            view_link::remove(point);
            let Some(mount) = mounts::view_at(point)? else { continue };
            let daemon = DaemonHandle::of_view(point).ok();
            let is_this_key = mount.is_view_of(dir)
                && daemon.as_ref().is_none_or(|it| it.volume.name.as_deref() == name.map(KeyName::as_str));
            let is_stale = match &daemon {
                Some(it) => is_this_key && is_replaceable(it),
                None => DaemonState::is_dead(&mount),
            };
            if is_stale {
                stale.push(mount);
            } else if mounts::view_at(point)?.is_none() {
                // Its daemon has just taken it away, as a container's does after `umount`.
            } else if is_this_key {
                return Err(volume_lock::already_mounted(dir, mount.point));
            } else if mount.is_view_of(dir) && point == dir {
                return Err(open::covered(dir));
            } else if point == view {
                return Err(Diagnostic::new(
                    format!("{} already shows the volume in {}", escape(mount.point), escape(mount.source)),
                    "name another VIEW, or run `cryptfs unmount` on this one first",
                ));
            }
            // Otherwise the volume is stored within another one.
        }
        Ok(Self(stale))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The stale view that is mounted on `point`.
    pub fn at(&self, point: &Path) -> Option<&MountEntry> {
        self.0.iter().find(|view| view.point == point)
    }

    /// Whether the daemon of one has mounted its `--ciphertext` on `point`.
    pub fn shows_ciphertext_at(&self, point: &Path) -> bool {
        let is_theirs = |it: &MountEntry| self.0.iter().any(|view| view.source == it.source);
        mounts::ciphertext_mounts().is_ok_and(|all| all.iter().any(|it| it.point == point && is_theirs(it)))
    }

    /// `location`, with the lower folder held open if a stale view covers it.
    pub fn open_location(&self, location: &Location) -> Result<Location> {
        let Some(cover) = self.at(location.dir()) else { return Ok(location.clone()) };
        if !DaemonState::is_dead(cover) {
            return handle::beneath_view(location);
        }
        // An ordinary user cannot look under a mount. So detach the dead view, open the folder, and cover it again.
        while let Some(dead) = dead_view_at(location.dir())? {
            DaemonState::await_death(&dead, || fuse::detach(&dead))?;
        }
        let opened = open::open_for_locking(location);
        cover_dead(location.dir())?;
        Ok(opened?.1)
    }

    /// Takes them away.
    pub fn clear(self, dir: &Path) -> Result<ClearedViews> {
        let mut cleared =
            ClearedViews { covered: self.at(dir).map(|cover| cover.point.clone()), logins: Vec::new() };
        for MountEntry { point, .. } in &self.0 {
            cleared.logins.extend(DaemonHandle::of_view(point).into_iter().flat_map(|it| it.volume.logins));
            if let Some(view) = mounts::view_at(point)?
                && let DaemonState::Listening(daemon) = DaemonState::of(&view)
            {
                unmount::evict(&view, daemon)?;
            }
            while let Some(dead) = dead_view_at(point)? {
                unmount::clear(&dead)?;
            }
        }
        Ok(cleared)
    }
}

impl ClearedViews {
    /// Says that the new mount has been made.
    pub fn keep(mut self) {
        self.covered = None;
    }
}

impl Drop for ClearedViews {
    fn drop(&mut self) {
        if let Some(dir) = self.covered.take().filter(|dir| matches!(mounts::view_at(dir), Ok(None))) {
            // The error that has stopped the mount is the one to report.
            let _ = cover_dead(&dir);
        }
    }
}

/// We must be able to signal the daemon, so it has to be this user's and in our PID namespace. The daemon of a `run`
/// ends only with its commands.
fn is_replaceable(DaemonHandle { volume, owner, pid, .. }: &DaemonHandle) -> bool {
    (volume.obsolete || volume.keyless) && *owner == os::own_user() && pid.is_some() && !volume.private
}

fn dead_view_at(point: &Path) -> Result<Option<MountEntry>> {
    Ok(mounts::view_at(point)?.filter(DaemonState::is_dead))
}

/// Mounts a view that has no daemon, so that every access to the folder fails.
fn cover_dead(dir: &Path) -> Result<()> {
    let settings = mounts::labelled(wrapfs::MountOptions::default(), mounts::VIEW_SUBTYPE, dir);
    wrapfs::internal::mount_unserved(dir, &settings).map(drop).or_cannot_mount(dir)
}
