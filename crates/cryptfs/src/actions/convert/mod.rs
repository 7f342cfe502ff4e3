//! `cryptfs encrypt`, `decrypt` and `rekey`: the steps that they share around the move of the files.

mod checks;
mod decrypt;
mod encrypt;
mod outcome;
mod rekey;
mod removal;
mod undo;

use std::io::ErrorKind;

use clap::Args;
use cryptfs_tools::convert::{MarkerHead, MoveKind, MoveMarker, MoveRequest, Phase, PlannedMove};
use cryptfs_tools::read::unfinished;
use cryptfs_volume::{Location, MoveState, ReadKey, RootScan, VolumeKey, unfinished_move, ways_out};

pub use self::decrypt::{DecryptArgs, decrypt};
pub use self::encrypt::{EncryptArgs, encrypt};
pub(super) use self::outcome::REMANENCE_NOTE;
pub use self::rekey::{RekeyArgs, import_retired, rekey};
use super::files::progress::CopyProgress;
use super::files::readable;
use super::files::writable::{self, ClaimedVolume};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::open::{self, Unlocker, VolumeSpec};
use crate::os::paths;
use crate::output::escape;
use crate::secret::NamedSecrets;

/// What `encrypt`, `decrypt` and `rekey` have in common.
#[derive(Args)]
pub struct ConvertArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// Go ahead despite what a refusal has named, where its hint offers this
    #[arg(long)]
    pub force: bool,
    /// Move a file even if its owner or attributes cannot be kept
    #[arg(long)]
    pub allow_metadata_loss: bool,
}

/// A folder that is being converted. It holds the marker, which keeps other conversions out.
struct Conversion<'a> {
    context: &'a Context,
    location: Location,
    marker: MoveMarker,
    args: &'a ConvertArgs,
}

/// The keys before and after a move. `None` stands for clear files.
struct ConversionKeys {
    kind: MoveKind,
    from: Option<ReadKey>,
    to: Option<ReadKey>,
}

impl<'a> Conversion<'a> {
    /// Takes the marker. Refuses a folder whose unfinished move is not one of `kinds`.
    fn enter(context: &'a Context, args: &'a ConvertArgs, kinds: &[MoveKind]) -> Result<Self> {
        let location = args.volume.location()?;
        let dir = location.dir();
        open::check_not_covered(&location)?;
        paths::open_folder(dir).or_cannot("open", dir)?;
        let marker = MoveMarker::take(&location)?;
        if let Some(head) = marker.head().filter(|head| !kinds.contains(&head.kind)) {
            return Err(unfinished_move(dir, Some(head.kind)));
        }
        Ok(Self { context, location, marker, args })
    }

    fn has_phase(&self, phase: Phase) -> bool {
        self.marker.head().is_some_and(|head| head.phase == phase)
    }

    /// What to say before a new recovery key, if an interrupted run has shown another.
    fn void_key_note(&self) -> &'static str {
        if self.has_phase(Phase::Begun) { "The one that the interrupted run showed is void.\n" } else { "" }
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

    fn unlock_during_move(&self, head: &MarkerHead, secrets: &NamedSecrets) -> Result<ReadKey> {
        readable::unlock_during_move(
            self.context,
            &self.location,
            head,
            secrets,
            &self.args.volume.accept_key,
        )
    }

    /// Both keys of the unfinished move, from the key that [`unlock_during_move`](Self::unlock_during_move) gave.
    fn resumed_keys(&self, head: &MarkerHead, lead: ReadKey) -> Result<ConversionKeys> {
        let (kind, other) = (head.kind, unfinished::source_key(&self.location, head, &lead)?);
        Ok(match kind {
            MoveKind::Decrypt => ConversionKeys { kind, from: Some(lead), to: None },
            _ => ConversionKeys { kind, from: other, to: Some(lead) },
        })
    }

    /// Begins or resumes the move. `set_header` runs once the marker is written, and before any
    /// file has moved.
    fn run(
        self,
        keys: &ConversionKeys,
        set_header: impl FnOnce(&MoveRequest<'_>) -> Result<()>,
    ) -> Result<()> {
        let (console, (doing, done)) = (self.context.console, outcome::verbs(keys.kind));
        self.claimed(keys, doing, |marker, request, progress| {
            let mut planned = PlannedMove::plan(marker, request, progress)?;
            if let Err(error) = planned.begin().and_then(|()| progress.suspend(|| set_header(request))) {
                planned.abandon();
                return Err(error);
            }
            let outcome = planned.finish()?;
            outcome::report(console, request, &outcome, &progress.end(done))
        })
    }

    /// Runs `work` while mounts and other commands are kept off both keys. `doing` is the verb of its progress line.
    fn claimed(
        self,
        keys: &ConversionKeys,
        doing: &'static str,
        work: impl FnOnce(MoveMarker, &MoveRequest<'_>, &CopyProgress) -> Result<()>,
    ) -> Result<()> {
        let Self { context, location, marker, args, .. } = self;
        let claimed = ClaimedVolume::take(context.console, &location, keys.from.iter().chain(&keys.to))?;
        let write_key = |key: &Option<ReadKey>| match (key, marker.head()) {
            (None, _) => Ok(None),
            (Some(key), None) => claimed.write_key(key).map(Some),
            (Some(key), Some(_)) => Ok(Some(claimed.mend(key.for_unfinished_move(&claimed.scan)?))),
        };
        let (source, target) = (write_key(&keys.from)?, write_key(&keys.to)?);
        let retired = retired_keys(&claimed.scan, keys.to.iter().chain(&keys.from))?;
        let request = MoveRequest {
            kind: keys.kind,
            location: &location,
            source: source.as_ref(),
            target: target.as_ref(),
            retired: &retired,
            force: args.force,
            allow_metadata_loss: args.allow_metadata_loss,
        };
        let progress = CopyProgress::new(context.console, doing, source.as_ref().map(|_| location.dir()));
        work(marker, &request, &progress)
    }
}

/// Whatever has gone wrong, an error that leaves a move unfinished says how to end it.
fn with_ways_out(args: &ConvertArgs, result: Result<()>) -> Result<()> {
    result.map_err(|error| {
        let head = args
            .volume
            .location()
            .and_then(|location| MoveState::read(&location))
            .ok()
            .and_then(MoveState::head);
        match head.filter(|head| head.kind != MoveKind::Retired && !error.hint.contains("--undo")) {
            Some(head) => Diagnostic { hint: format!("{}; {}", error.hint, ways_out(head.kind)), ..error },
            None => error,
        }
    })
}

/// The retired keys in the header, if one of `keys` opens it. Without them, files under a retired key would
/// pass for strays.
fn retired_keys<'a>(scan: &RootScan, mut keys: impl Iterator<Item = &'a ReadKey>) -> Result<Vec<VolumeKey>> {
    let header = match scan.header() {
        Ok(header) => header,
        Err(error) if error.io_kind().is_some_and(|kind| kind != ErrorKind::PermissionDenied) => {
            return Err(error);
        }
        // The move needs no header: it has yet to be made, is of gocryptfs, or is lost.
        Err(_) => return Ok(Vec::new()),
    };
    Ok(keys.find_map(|key| header.retired_keys(key.key().native()?).ok()).unwrap_or_default())
}
