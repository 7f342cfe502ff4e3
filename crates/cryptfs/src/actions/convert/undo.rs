//! `--undo` of `encrypt`, `decrypt` and `rekey`.

use cryptfs_tools::convert::{self, MarkerHead, MoveKind, Phase};
use cryptfs_tools::read::unfinished;
use cryptfs_volume::keys::{RotationUndo, SlotLabel};
use cryptfs_volume::{Format, HeaderPair, Location, ReadKey, command_of};

use super::{Conversion, outcome};
use crate::checks::sync_tools;
use crate::diagnostic::{Diagnostic, Result, WRONG_KEY};
use crate::open;
use crate::output::slots::quoted;
use crate::output::{command_line, escape, some_of};
use crate::secret::{NamedSecrets, SecretReader, confirm};
use crate::trust::ObservedKey;

impl Conversion<'_> {
    /// Takes back the unfinished move that the command for `kind` has begun. `secrets` open the present header.
    ///
    /// A backup, a sync tool or a former member can put back the marker of a move that has ended. So unless `yes` is
    /// given, this asks before it writes clear text or lets a member back in.
    pub(super) fn undo(self, kind: MoveKind, secrets: &NamedSecrets, yes: bool) -> Result<()> {
        let (context, location) = (self.context, self.location.clone());
        let Some(head) = self.marker.head().cloned() else {
            check_not_finished(kind, &location)?;
            context.console.done(&format!("Nothing has moved in {}.\n", escape(location.dir())));
            return Ok(());
        };
        if convert::is_past_undoing(&head, &location) {
            return Err(too_late(head.kind, &location));
        }
        self.check_no_mounts()?;
        let target = unfinished::target_location(&location, head.kind);
        let has_no_header = || HeaderPair::read(&target).active().is_ok_and(|header| header.is_none());
        let needs_no_key = head.phase == Phase::Begun
            && (kind == MoveKind::Decrypt || (kind == MoveKind::Encrypt && has_no_header()));
        if needs_no_key {
            convert::conclude_undo(self.marker, &location)?;
        } else {
            match self.unlock_during_move(&head, secrets)? {
                old if head.phase == Phase::Begun && old.key().fingerprint() == head.other => {
                    self.conclude_with_old_key(&old)?
                }
                lead => self.move_back(&head, lead, yes)?,
            }
        }
        let verb = command_of(kind);
        context.console.done(&format!("Undid `cryptfs {verb}` in {}.\n", escape(location.dir())));
        if kind != MoveKind::Decrypt {
            context.console.done("The recovery key that it showed is void.\n");
        }
        if let Some(header) = target.outside_header().filter(|it| kind == MoveKind::Encrypt && it.exists()) {
            let header = escape(header);
            context
                .console
                .done(&format!("Delete {header} and its spare, unless a copy of the folder needs them.\n"));
        }
        Ok(())
    }

    /// Ends a rekey whose header was never replaced, or has been put back.
    fn conclude_with_old_key(self, old: &ReadKey) -> Result<()> {
        let (location, old) = (&self.location, old.native()?);
        if matches!(HeaderPair::read(location).active(), Ok(Some(header)) if header.verify(old).is_err()) {
            let line = format!("the header of {} has the new key already", escape(location.dir()));
            let hint = "open it with a slot, or with the recovery key that was shown last";
            return Err(Diagnostic::new(line, hint).with_code(WRONG_KEY));
        }
        self.context.trust.adopt_expected_key(&ObservedKey::read(location, old));
        convert::conclude_undo(self.marker, location)
    }

    fn move_back(self, head: &MarkerHead, lead: ReadKey, yes: bool) -> Result<()> {
        let (context, keys) = (self.context, self.resumed_keys(head, lead)?);
        let rotation = match (head.kind, &keys.from, &keys.to) {
            (MoveKind::Rekey, Some(old), Some(new)) => {
                let saved = self.marker.old_header(new.native()?)?;
                let ui = SecretReader::new(&context.input, &self.args.volume.secrets);
                let rotation = RotationUndo::prepare(old, new, saved.as_deref(), &ui)?;
                if !yes {
                    confirm_return(&rotation.returning(old, new)?, &self.location)?;
                }
                Some(rotation)
            }
            _ => None,
        };
        match head.kind {
            MoveKind::Decrypt => self.check_unused()?,
            MoveKind::Encrypt => {
                sync_tools::check_unsynced(self.location.dir(), self.args.force)?;
                let question = format!(
                    "This stores every file in {} as clear text. Go on?",
                    escape(self.location.dir())
                );
                if !yes && confirm(&question) == Some(false) {
                    return Err(Diagnostic::new(
                        "nothing was undone",
                        "run `cryptfs encrypt` to finish the move",
                    ));
                }
            }
            _ => {}
        }
        self.claimed(&keys, "undoing", |mut marker, request, progress| {
            let location = request.location;
            let outcome = convert::move_back(&mut marker, request, progress)?;
            let totals = progress.end("Moved back");
            outcome::check_finished(request, &outcome)?;
            if let (Some(rotation), Some(old), Some(new)) = (rotation, request.source, request.target) {
                context.trust.expect_key(location, new.native()?, old.native()?);
                rotation.write(old, new)?;
                context.trust.adopt_expected_key(&ObservedKey::read(location, old.native()?));
            } else if head.kind != MoveKind::Decrypt {
                context.trust.forget_location(&unfinished::target_location(location, head.kind));
            }
            convert::conclude_undo(marker, location)?;
            outcome::report_kept(request, &outcome, &totals)
        })
    }
}

/// Asks before the `returning` slots, which the rekey has removed, open every file again. Refuses without a terminal.
fn confirm_return(returning: &[SlotLabel], location: &Location) -> Result<()> {
    let labels = some_of(&Vec::from_iter(returning.iter().map(quoted)));
    let what = format!(
        "an undo lets {labels} back into {}, with every file that it has now",
        escape(location.dir())
    );
    if returning.is_empty() || confirm(&format!("Note that {what}. Go on?")) == Some(true) {
        return Ok(());
    }
    Err(Diagnostic::new(what, "pass --yes if that is meant"))
}

/// Without a marker, an undo succeeds only if the folder shows that no such move was finished. So it can be repeated
/// even if it was cut off just as it ended.
fn check_not_finished(kind: MoveKind, location: &Location) -> Result<()> {
    let volume = open::peek(location);
    let hint = match (kind, &volume) {
        (MoveKind::Encrypt, Ok(volume)) if volume.format() == Format::Native => {
            format!("to remove its encryption, run `{}`", command_line("decrypt", location))
        }
        (MoveKind::Decrypt, Err(_)) => format!("to encrypt it, run `{}`", command_line("encrypt", location)),
        (MoveKind::Rekey, Err(error)) => return Err(error.clone()),
        (MoveKind::Rekey, Ok(_))
            if HeaderPair::read(location).lineage().is_some_and(|it| it.generation > 1) =>
        {
            "a finished rekey stays; to let a member back in, run `cryptfs key add`".into()
        }
        _ => return Ok(()),
    };
    let verb = command_of(kind);
    Err(Diagnostic::new(
        format!("{} has no unfinished `cryptfs {verb}` to undo", escape(location.dir())),
        hint,
    ))
}

fn too_late(kind: MoveKind, location: &Location) -> Diagnostic {
    let finish = command_line(command_of(kind), location);
    let afterwards =
        if kind == MoveKind::Decrypt { "; `cryptfs encrypt` then makes a new volume" } else { "" };
    Diagnostic::new(
        format!("every file in {} has moved, and the old key is being deleted", escape(location.dir())),
        format!("it is too late for --undo: run `{finish}` to end the move{afterwards}"),
    )
}
