//! The views that a new mount replaces: dead ones, spent ones, and those that never had a key.
//!
//! Until the key has been had they stay, since they keep programs from saving into the folder under them.

use std::path::{Path, PathBuf};

use cryptfs_volume::{KeyName, Location};

use crate::commands::unmount;
use crate::control::client::Daemon;
use crate::control::reach::{Found, Reached};
use crate::error::{Context, Error, Result};
use crate::system::mounts::{self, MountEntry};
use crate::system::{self, fuse, paths};

/// The stale views on a volume's folder and on its new view.
pub struct Stale(Vec<MountEntry>);

/// Stale views that have gone. Unless this is [kept](Self::keep), one that covered its folder comes back dead.
#[must_use]
pub struct Cleared {
    covered: Option<PathBuf>,
    /// Those that their daemons had counted. The key of the new view must go with the last of them.
    pub logins: Vec<i32>,
}

impl Stale {
    /// Refuses a working view that is in the way.
    pub fn find(location: &Location, view: &Path) -> Result<Self> {
        let Location { dir, name, .. } = location;
        let mut stale = Vec::new();
        for point in [dir.as_path()].into_iter().chain((view != dir).then_some(view)) {
            let Some(found) = mounts::view_at(point)? else { continue };
            let daemon = Found::of_view(point).ok();
            let is_this_key = found.is_view_of(dir)
                && daemon
                    .as_ref()
                    .is_none_or(|it| it.volume.name.as_deref() == name.as_ref().map(KeyName::as_str));
            let is_stale = match &daemon {
                Some(it) => is_this_key && is_replaceable(it),
                None => matches!(Daemon::of(&found), Daemon::Dead),
            };
            if is_stale {
                stale.push(found);
            } else if is_this_key {
                return Err(Error::AlreadyMounted { dir: dir.clone(), view: found.point });
            } else if found.is_view_of(dir) && point == dir {
                return Err(Error::Covered(dir.clone()));
            } else if point == view {
                return Err(Error::ViewTaken { view: found.point, dir: found.source });
            }
            // Otherwise the volume is stored within another one.
        }
        Ok(Self(stale))
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one on this folder.
    pub fn at(&self, point: &Path) -> Option<&MountEntry> {
        self.0.iter().find(|view| view.point == point)
    }

    /// Whether the daemon of one has mounted its `--ciphertext` on `point`.
    pub fn shows_ciphertext_at(&self, point: &Path) -> bool {
        let is_theirs = |it: &MountEntry| self.0.iter().any(|view| view.source == it.source);
        mounts::all()
            .is_ok_and(|all| all.iter().any(|it| it.point == point && it.shows_ciphertext() && is_theirs(it)))
    }

    /// The volume, also if a stale view covers it.
    pub fn reach(&self, location: &Location) -> Result<Reached> {
        let Some(cover) = self.at(&location.dir) else { return Ok(Reached::in_sight(location)) };
        if !matches!(Daemon::of(cover), Daemon::Dead) {
            return Reached::of(location);
        }
        // Nothing lets an ordinary user look under a mount, so it goes for the moment of opening the folder.
        while let Some(dead) = dead_view_at(&location.dir)? {
            Daemon::await_death(&dead, || fuse::detach(&dead))?;
        }
        let lower = paths::open_folder(&location.dir).context("open", &location.dir);
        cover_dead(&location.dir)?;
        Reached::through(&lower?, location.clone())
    }

    /// Takes them away.
    pub fn clear(self, dir: &Path) -> Result<Cleared> {
        let mut cleared =
            Cleared { covered: self.at(dir).map(|cover| cover.point.clone()), logins: Vec::new() };
        for MountEntry { point, .. } in &self.0 {
            cleared.logins.extend(Found::of_view(point).into_iter().flat_map(|found| found.volume.logins));
            if let Some(view) = mounts::view_at(point)?
                && let Daemon::Listening(daemon) = Daemon::of(&view)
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

impl Cleared {
    /// Says that the new mount has been made.
    pub fn keep(mut self) {
        self.covered = None;
    }
}

impl Drop for Cleared {
    fn drop(&mut self) {
        if let Some(dir) = self.covered.take().filter(|dir| matches!(mounts::view_at(dir), Ok(None))) {
            // The error that has stopped the mount is the one to tell.
            let _ = cover_dead(&dir);
        }
    }
}

/// It has to be told to go, and the daemon of a `run` ends only with its commands.
fn is_replaceable(Found { volume, owner, pid, .. }: &Found) -> bool {
    (volume.spent || volume.keyless) && *owner == system::own_user() && pid.is_some() && !volume.private
}

fn dead_view_at(point: &Path) -> Result<Option<MountEntry>> {
    Ok(mounts::view_at(point)?.filter(|view| matches!(Daemon::of(view), Daemon::Dead)))
}

/// Mounts a view that has no daemon.
fn cover_dead(dir: &Path) -> Result<()> {
    let mut settings = wrapfs::MountOptions::default();
    (settings.kind, settings.source) = (mounts::KIND.into(), dir.to_string_lossy().into_owned());
    wrapfs::internal::mount_unserved(dir, &settings).map(drop).context("mount on", dir)
}
