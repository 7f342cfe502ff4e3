//! `cryptfs encrypt`, `decrypt` and `rekey`: the steps that they share around the move of the files.

mod checks;
mod decrypt;
mod encrypt;
mod outcome;
mod rekey;

use std::io::ErrorKind;

use cryptfs_tools::convert::{self as moving, Head, Kind, Marker, Move, Order, Phase};
use cryptfs_volume::{Error as VolumeError, Location, ReadKey, RootScan, VolumeKey};

pub use self::decrypt::decrypt;
pub use self::encrypt::encrypt;
pub(super) use self::outcome::LINGERS;
pub use self::rekey::{import_retired, rekey};
use super::offline::progress::CopyProgress;
use super::offline::readable;
use super::offline::writable::{self, ClaimedVolume};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::open::{self, Unlocker, VolumeSpec};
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
    from: Option<ReadKey>,
    to: Option<ReadKey>,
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
        let dir = location.dir();
        open::check_not_covered(&location)?;
        paths::open_folder(dir).or_cannot("open", dir)?;
        let marker = Marker::take(&location)?;
        if let Some(head) = marker.head().filter(|head| !kinds.contains(&head.kind)) {
            return Err(VolumeError::Moving { dir: dir.into(), kind: Some(head.kind) }.into());
        }
        Ok(Self { context, spec, location, marker, options })
    }

    fn has_phase(&self, phase: Phase) -> bool {
        self.marker.head().is_some_and(|head| head.phase == phase)
    }

    /// The key of a volume that has no unfinished move.
    fn unlock(&self, unlocker: &Unlocker<'_>) -> Result<ReadKey> {
        let key = writable::unlock(unlocker)?;
        match key.location().name().filter(|&name| Some(name) != self.location.name()) {
            Some(name) => Err(Diagnostic::new(
                format!("this is the recovery key of another key in {}", escape(self.location.dir())),
                format!("to work on that one, pass --name {}", name.as_str()),
            )),
            None => Ok(key),
        }
    }

    fn unlock_midway(&self, head: &Head, secrets: &NamedSecrets) -> Result<ReadKey> {
        readable::unlock_midway(self.context, &self.location, head, secrets, &self.spec.accept_key)
    }

    /// Both keys of the unfinished move, from the key that [`unlock_midway`](Self::unlock_midway) gave.
    fn keys_midway(&self, head: &Head, lead: ReadKey) -> Result<ConversionKeys> {
        let (kind, other) = (head.kind, moving::other_key(&self.location, head, &lead)?);
        Ok(match kind {
            Kind::Decrypt => ConversionKeys { kind, from: Some(lead), to: None },
            _ => ConversionKeys { kind, from: other, to: Some(lead) },
        })
    }

    /// Makes the move, or goes on with it. `set_header` runs once the marker is written, and before any
    /// file has moved.
    fn run(self, keys: &ConversionKeys, set_header: impl FnOnce(&Order<'_>) -> Result<()>) -> Result<()> {
        let Self { context, location, marker, options, .. } = self;
        let claimed = ClaimedVolume::take(context.console, &location, keys.from.iter().chain(&keys.to))?;
        let write_key = |key: &Option<ReadKey>| match (key, marker.head()) {
            (None, _) => Ok(None),
            (Some(key), None) => claimed.write_key(key).map(Some),
            (Some(key), Some(_)) => claimed.write_key_for_move(key).map(Some),
        };
        let (source, target) = (write_key(&keys.from)?, write_key(&keys.to)?);
        let retired = retired_keys(&claimed.scan, keys.to.iter().chain(&keys.from))?;
        let order = Order {
            kind: keys.kind,
            location: &location,
            source: source.as_ref(),
            target: target.as_ref(),
            retired: &retired,
            force: options.force,
            may_lose_metadata: options.allow_metadata_loss,
        };
        let progress = CopyProgress::new(
            context.console,
            outcome::verbs(keys.kind).0,
            keys.from.as_ref().map(|_| location.dir()),
        );
        let mut planned = Move::plan(marker, &order, &progress)?;
        if let Err(error) =
            planned.begin().map_err(Diagnostic::from).and_then(|()| progress.aside(|| set_header(&order)))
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
fn retired_keys<'a>(scan: &RootScan, mut keys: impl Iterator<Item = &'a ReadKey>) -> Result<Vec<VolumeKey>> {
    let header = match scan.header() {
        Ok(header) => header,
        Err(VolumeError::Io { path, source }) if source.kind() != ErrorKind::PermissionDenied => {
            return Err(VolumeError::Io { path, source }.into());
        }
        // The move needs no header: it has yet to be made, is of gocryptfs, or is lost.
        Err(_) => return Ok(Vec::new()),
    };
    Ok(keys.find_map(|key| header.retired_keys(key.key().native()?).ok()).unwrap_or_default())
}
