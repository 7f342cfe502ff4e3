//! `cryptfs encrypt`, `decrypt` and `rekey`: what the three do alike, around the move itself.

mod checks;
pub mod decrypt;
pub mod encrypt;
mod ending;
pub mod rekey;

use std::io::ErrorKind;

use cryptfs_tools::convert::{self as moving, Head, Kind, Marker, Move, Order, Phase};
use cryptfs_volume::{Error as VolumeError, Key, Location, Volume, VolumeKey};

pub(super) use self::ending::LINGERS;
use super::offline::progress::Progress;
use super::offline::{readable, writable};
use crate::args::{SecretArgs, VolumeArgs};
use crate::error::{Context, Error, Result, failure};
use crate::open::{self, Opening};
use crate::output::escape;
use crate::system::paths;

/// A volume's folder, with the marker in hand.
struct Site<'a> {
    args: &'a VolumeArgs,
    location: Location,
    marker: Marker,
    force: bool,
    may_lose_metadata: bool,
}

/// Both ends of a move. `None` stands for clear files.
struct Ends {
    kind: Kind,
    from: Option<Key>,
    to: Option<VolumeKey>,
}

impl<'a> Site<'a> {
    /// Refuses a folder in which a move of other `kinds` is unfinished.
    fn enter(args: &'a VolumeArgs, kinds: &[Kind], force: bool, may_lose_metadata: bool) -> Result<Self> {
        let location = args.location()?;
        let dir = &location.dir;
        open::check_in_sight(&location)?;
        paths::open_folder(dir).context("open", dir)?;
        let marker = Marker::take(&location)?;
        if let Some(head) = marker.head().filter(|head| !kinds.contains(&head.kind)) {
            return Err(VolumeError::Moving { dir: dir.clone(), kind: Some(head.kind) }.into());
        }
        Ok(Self { args, location, marker, force, may_lose_metadata })
    }

    fn has_phase(&self, phase: Phase) -> bool {
        self.marker.head().is_some_and(|head| head.phase == phase)
    }

    /// The key of a volume that has no unfinished move.
    fn unlock(&self, opening: &Opening<'_>) -> Result<Key> {
        let opened = writable::unlock(opening, self.args)?;
        match opened.location.name.filter(|name| Some(name) != self.location.name.as_ref()) {
            Some(name) => Err(failure(
                format!("this is the recovery key of another key in {}", escape(&self.location.dir)),
                format!("to work on that one, pass --name {}", name.as_str()),
            )),
            None => Ok(opened.key),
        }
    }

    fn unlock_midway(&self, head: &Head, secrets: &SecretArgs) -> Result<Key> {
        readable::unlock_midway(&self.location, head, secrets, &self.args.accept_key)
    }

    /// The ends of the unfinished move, from the key that [`unlock_midway`](Self::unlock_midway) gave.
    fn ends_midway(&self, head: &Head, lead: Key) -> Result<Ends> {
        let (kind, other) = (head.kind, moving::other_key(&self.location, head, &lead)?);
        Ok(match lead {
            Key::Native(lead) if kind != Kind::Decrypt => Ends { kind, from: other, to: Some(lead) },
            lead => Ends { kind, from: Some(lead), to: None },
        })
    }

    /// Makes the move, or goes on with it. `set_header` runs once the marker is written, and before any
    /// file has moved.
    fn run(self, ends: &Ends, set_header: impl FnOnce() -> Result<()>) -> Result<()> {
        let Self { args, location, marker, force, may_lose_metadata } = self;
        let (is_new, to) = (marker.head().is_none(), ends.to.clone().map(Key::Native));
        let _claim = writable::claim(&location, ends.from.iter().chain(&to))?;
        if let Some(key) =
            if ends.kind == Kind::Retired { &to } else { &ends.from }.as_ref().filter(|_| is_new)
        {
            open::confirm(&location, key, args)?;
        }
        let retired = retired_keys(&location, to.iter().chain(&ends.from))?;
        let order = Order {
            kind: ends.kind,
            location: &location,
            from: ends.from.as_ref(),
            to: ends.to.as_ref(),
            retired: &retired,
            force,
            may_lose_metadata,
        };
        let progress = Progress::new(ending::verbs(ends.kind).0, ends.from.as_ref().map(|_| &*location.dir));
        let mut planned = Move::plan(marker, &order, &progress)?;
        if let Err(error) = planned.begin().map_err(Error::from).and_then(|()| progress.aside(set_header)) {
            planned.abandon();
            return Err(error);
        }
        let outcome = planned.finish()?;
        ending::tell(&order, &outcome, &progress)
    }
}

/// Those in the header, if it is one of `keys`'. Without them, files under a retired key would pass for strays.
fn retired_keys<'a>(location: &Location, mut keys: impl Iterator<Item = &'a Key>) -> Result<Vec<VolumeKey>> {
    let volume = match Volume::open(location) {
        Ok(volume) => volume,
        Err(VolumeError::Io { path, source }) if source.kind() != ErrorKind::PermissionDenied => {
            return Err(VolumeError::Io { path, source }.into());
        }
        // The move needs no header: it has yet to be made, is of gocryptfs, or is lost.
        Err(_) => return Ok(Vec::new()),
    };
    let retired = keys.find_map(|key| match key {
        Key::Native(key) => volume.retired_keys(key).ok(),
        Key::Gocryptfs(_) => None,
    });
    Ok(retired.unwrap_or_default())
}
