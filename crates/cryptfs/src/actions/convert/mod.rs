//! `cryptfs encrypt`, `decrypt` and `rekey`: the steps that they share around the move of the files.

mod checks;
mod decrypt;
mod encrypt;
mod outcome;
mod rekey;

use std::io::ErrorKind;

use cryptfs_tools::convert::{self as moving, Head, Kind, Marker, Move, Order, Phase};
use cryptfs_volume::{Error as VolumeError, Key, Location, Volume, VolumeKey};

pub use self::decrypt::decrypt;
pub use self::encrypt::encrypt;
pub(super) use self::outcome::LINGERS;
pub use self::rekey::{import_retired, rekey};
use super::offline::progress::CopyProgress;
use super::offline::{readable, writable};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::open::{self, Opening, VolumeSpec};
use crate::os::paths;
use crate::output::escape;
use crate::secret::NamedSecrets;

/// What a conversion may put up with.
#[derive(Clone, Copy)]
pub struct ConvertOptions {
    /// Whether to go ahead despite the refusals whose hint offers this.
    pub force: bool,
    /// Whether to move a file even if its owner or xattrs cannot be kept.
    pub allow_metadata_loss: bool,
}

/// A folder that is being converted. It holds the marker, which keeps other conversions out.
struct Conversion<'a> {
    context: &'a Context,
    spec: &'a VolumeSpec,
    location: Location,
    marker: Marker,
    options: ConvertOptions,
}

/// The keys before and after a move. `None` stands for clear files.
struct ConversionKeys {
    kind: Kind,
    from: Option<Key>,
    to: Option<VolumeKey>,
}

impl<'a> Conversion<'a> {
    /// Refuses a folder in which a move of other `kinds` is unfinished.
    fn enter(
        context: &'a Context,
        spec: &'a VolumeSpec,
        kinds: &[Kind],
        options: ConvertOptions,
    ) -> Result<Self> {
        let location = spec.location()?;
        let dir = &location.dir;
        open::check_in_sight(&location)?;
        paths::open_folder(dir).or_cannot("open", dir)?;
        let marker = Marker::take(&location)?;
        if let Some(head) = marker.head().filter(|head| !kinds.contains(&head.kind)) {
            return Err(VolumeError::Moving { dir: dir.clone(), kind: Some(head.kind) }.into());
        }
        Ok(Self { context, spec, location, marker, options })
    }

    fn has_phase(&self, phase: Phase) -> bool {
        self.marker.head().is_some_and(|head| head.phase == phase)
    }

    /// The key of a volume that has no unfinished move.
    fn unlock(&self, opening: &Opening<'_>) -> Result<Key> {
        let opened = writable::unlock(opening)?;
        match opened.location.name.filter(|name| Some(name) != self.location.name.as_ref()) {
            Some(name) => Err(Diagnostic::new(
                format!("this is the recovery key of another key in {}", escape(&self.location.dir)),
                format!("to work on that one, pass --name {}", name.as_str()),
            )),
            None => Ok(opened.key),
        }
    }

    fn unlock_midway(&self, head: &Head, secrets: &NamedSecrets) -> Result<Key> {
        readable::unlock_midway(self.context, &self.location, head, secrets, &self.spec.accept_key)
    }

    /// Both keys of the unfinished move, from the key that [`unlock_midway`](Self::unlock_midway) gave.
    fn keys_midway(&self, head: &Head, lead: Key) -> Result<ConversionKeys> {
        let (kind, other) = (head.kind, moving::other_key(&self.location, head, &lead)?);
        Ok(match lead {
            Key::Native(lead) if kind != Kind::Decrypt => {
                ConversionKeys { kind, from: other, to: Some(lead) }
            }
            lead => ConversionKeys { kind, from: Some(lead), to: None },
        })
    }

    /// Makes the move, or goes on with it. `set_header` runs once the marker is written, and before any
    /// file has moved.
    fn run(self, keys: &ConversionKeys, set_header: impl FnOnce() -> Result<()>) -> Result<()> {
        let Self { context, spec, location, marker, options } = self;
        let (is_new, to) = (marker.head().is_none(), keys.to.clone().map(Key::Native));
        let _claim = writable::claim(context.console, &location, keys.from.iter().chain(&to))?;
        if let Some(key) =
            if keys.kind == Kind::Retired { &to } else { &keys.from }.as_ref().filter(|_| is_new)
        {
            open::confirm(&location, key, spec)?;
        }
        let retired = retired_keys(&location, to.iter().chain(&keys.from))?;
        let order = Order {
            kind: keys.kind,
            location: &location,
            from: keys.from.as_ref(),
            to: keys.to.as_ref(),
            retired: &retired,
            force: options.force,
            may_lose_metadata: options.allow_metadata_loss,
        };
        let progress = CopyProgress::new(
            context.console,
            outcome::verbs(keys.kind).0,
            keys.from.as_ref().map(|_| &*location.dir),
        );
        let mut planned = Move::plan(marker, &order, &progress)?;
        if let Err(error) =
            planned.begin().map_err(Diagnostic::from).and_then(|()| progress.aside(set_header))
        {
            planned.abandon();
            return Err(error);
        }
        let outcome = planned.finish()?;
        outcome::report(context.console, &order, &outcome, &progress)
    }
}

/// The retired keys in the header, if one of `keys` opens it. Without them, files under a retired key would
/// pass for strays.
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
