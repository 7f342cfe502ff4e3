//! Finds a running daemon, sends it requests, and gets from it a lower folder that its view covers.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cryptfs_volume::{Key, KeyName, Location};
use lowerfs::{Dir, Widening};

use super::client::{Connection, DaemonState};
use super::{Request, UnlockPurpose, ViewInfo, VolumeFacts, errors};
use crate::diagnostic::{Diagnostic, Result};
use crate::os::mounts::{self, MountEntry};
use crate::os::{self, paths};
use crate::output::escape;

/// The mount of the view that a person has named.
pub fn named_view(path: &Path) -> Result<MountEntry> {
    let point = paths::resolve(path)?;
    if let Some(view) = mounts::view_at(&point)? {
        return Ok(view);
    }
    if mounts::is_gocryptfs_view(&point)? {
        return Err(Diagnostic::new(
            format!("{} is not a Cryptfs view: gocryptfs has mounted it", escape(point)),
            "to unmount it, run `fusermount3 -u` on it",
        ));
    }
    Err(errors::not_a_view(&point))
}

/// A daemon that has answered.
pub struct DaemonHandle {
    pub volume: ViewInfo,
    /// The path by which messages name the view.
    pub view: PathBuf,
    pub owner: u32,
    pub pid: Option<i32>,
    /// The lower folder, which only the owner and root are given.
    lower: Option<Dir>,
    /// The namespaces of a private view.
    pub namespaces: Vec<OwnedFd>,
}

impl ViewInfo {
    /// The volume's location, by the paths that it was mounted with.
    pub fn location(&self) -> Location {
        let name = self.name.as_deref().and_then(KeyName::new);
        Location::new(&self.dir, self.header.clone().map(Into::into), name)
    }

    /// Whether it is locked, or is about to be unless someone shows the key.
    pub fn needs_key(&self) -> bool {
        self.locked || self.holders_left
    }
}

impl DaemonHandle {
    /// Asks the daemon at the other end what it serves.
    pub fn at(connection: Connection) -> Option<Self> {
        let (owner, pid) = (connection.uid, connection.pid());
        let (volume, descriptors) = connection.describe().ok()?;
        let mut descriptors = descriptors.into_iter();
        let view = volume.view.clone().into();
        let lower = descriptors.next().map(|fd| Dir::new(fd, None, Widening::Never));
        Some(Self { volume, view, owner, pid, lower, namespaces: descriptors.collect() })
    }

    /// The daemon of the view that a person has named.
    pub fn of_view(view: &Path) -> Result<Self> {
        let entry = named_view(view)?;
        let view = entry.point.clone();
        if let Some(owner) = entry.owner.filter(|&owner| !os::may_act_as(owner) && !entry.has("allow_other"))
        {
            return Err(errors::others_view(&view, owner));
        }
        match DaemonState::of(&entry) {
            DaemonState::Dead => Err(Diagnostic::new(
                format!("the daemon of {} has ended", escape(view)),
                errors::REPLACE_DEAD_VIEW,
            )),
            DaemonState::Unreachable => Err(errors::daemon_elsewhere(&view)),
            DaemonState::Listening(connection) => match (connection.pid(), Self::at(connection)) {
                (_, Some(daemon)) => Ok(Self { view, ..daemon }),
                (pid, None) => Err(errors::daemon_silent(&view, pid)),
            },
        }
    }

    /// This user's daemon for the volume, wherever its view is. One that has had the key comes first, and one that is
    /// obsolete does not count.
    pub fn serving(location: &Location) -> Result<Option<Self>> {
        Self::find(location, false)
    }

    /// The same, but root also finds the daemons of other users.
    pub fn serving_anyone(location: &Location) -> Result<Option<Self>> {
        Self::find(location, os::is_root())
    }

    fn find(location: &Location, of_others: bool) -> Result<Option<Self>> {
        let cover = mounts::view_at(location.dir())?.filter(|view| view.is_view_of(location.dir()));
        // On a view, `stat` would wait for the daemon.
        let lower = if cover.is_some() { None } else { paths::identity(location.dir()) };
        let header = location.outside_header().map(std::path::absolute).transpose().ok().flatten();
        let is_it = |Self { volume, .. }: &Self| {
            (cover.as_ref().is_some_and(|cover| cover.is_view_of(volume.dir.as_ref()))
                || lower == Some(volume.identity))
                && volume.name.as_deref() == location.name().map(KeyName::as_str)
                && match (&volume.header, &header) {
                    (Some(one), Some(other)) => other == one || paths::is_same(one.as_ref(), other),
                    (one, other) => one.is_none() && other.is_none(),
                }
        };
        let all =
            Connection::to_all(of_others).filter_map(Self::at).filter(|it| is_it(it) && !it.volume.obsolete);
        Ok(all.min_by_key(|it| it.volume.keyless))
    }

    /// The volume as the daemon has it open. `header` stands in for the one that it was mounted with.
    pub fn open_location(&self, header: Option<&Path>) -> Result<Location> {
        let mounted = self.volume.location();
        let location = mounted.with_header(header.or(mounted.outside_header()).map(Into::into));
        match &self.lower {
            Some(lower) => Ok(location.with_root(lower)),
            None if self.volume.dir == self.volume.view => Err(Diagnostic::new(
                format!(
                    "{} covers the volume's header, which only its owner and root can reach now",
                    escape(&self.view)
                ),
                "ask its owner for `cryptfs grant`, or to mount it on a separate VIEW",
            )),
            None => Ok(location),
        }
    }

    /// Asks for a change, and waits for it.
    pub fn request(&self, request: &Request) -> Result<()> {
        self.request_with(request, &[])
    }

    /// Shows the daemon the key.
    pub fn unlock(&self, purpose: UnlockPurpose, key: &Key) -> Result<()> {
        self.request_with(&Request::Unlock(purpose), &key.to_bytes())
    }

    /// Shows a keyless daemon its first key.
    pub fn unlock_first(&self, purpose: UnlockPurpose, key: &Key, volume_facts: VolumeFacts) -> Result<()> {
        self.request_with(&Request::FirstUnlock(purpose, volume_facts), &key.to_bytes())
    }

    fn request_with(&self, request: &Request, key: &[u8]) -> Result<()> {
        // A later view can have the same device number.
        let connection =
            Connection::to_device(self.volume.device, self.owner).filter(|it| it.pid() == self.pid);
        let outcome = connection.and_then(|it| it.submit(request, key).and_then(|it| it.outcome(None)).ok());
        outcome
            .ok_or_else(|| errors::daemon_gone(&self.view))?
            .map_err(|refusal| errors::refused(&self.view, refusal))
    }
}

/// `location`, with the lower folder held open if the volume's own view covers it. The daemon hands that over.
pub fn beneath_view(location: &Location) -> Result<Location> {
    if mounts::is_covered(location.dir())?
        && let Some(lower) = DaemonHandle::of_view(location.dir())?.lower
    {
        return Ok(location.with_root(&lower));
    }
    Ok(location.clone())
}
