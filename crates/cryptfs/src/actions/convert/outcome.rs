//! The warnings and the final error of a conversion.

use cryptfs_tools::convert::{MoveKind, MoveOutcome, MoveRequest};
use cryptfs_tools::read::unfinished::target_location;
use cryptfs_volume::{RootScan, ways_out};

use crate::actions::files::totals::CopyTotals;
use crate::checks::clear_files::warn_of_clear_files;
use crate::checks::sync_tools;
use crate::diagnostic::{DAMAGE, Diagnostic, Result, warn};
use crate::output::{self, Console, escape, some_paths};

pub const REMANENCE_NOTE: &str = "\nThe clear files are deleted, but their text may linger on the device: in free\n\
    space, snapshots, backups and an SSD's spare blocks. Only wiping it all removes that.\n";

/// The verb for the progress line, and the one for the summary.
pub(super) fn verbs(kind: MoveKind) -> (&'static str, &'static str) {
    match kind {
        MoveKind::Encrypt => ("encrypting", "Encrypted"),
        MoveKind::Migrate => ("migrating", "Migrated"),
        MoveKind::Decrypt => ("decrypting", "Decrypted"),
        MoveKind::Rekey => ("rekeying", "Rekeyed"),
        MoveKind::Retired => ("importing", "Imported"),
    }
}

pub(super) fn check_finished(request: &MoveRequest<'_>, outcome: &MoveOutcome) -> Result<()> {
    if outcome.is_finished {
        return Ok(());
    }
    Err(Diagnostic::new(
        format!("not all files in {} could be moved, so it stays shut", escape(request.location.dir())),
        format!(
            "nothing is lost: mend the causes named above, stop what writes there, and {}",
            ways_out(request.kind)
        ),
    ))
}

pub(super) fn report(
    console: Console,
    request: &MoveRequest<'_>,
    outcome: &MoveOutcome,
    totals: &CopyTotals,
) -> Result<()> {
    check_finished(request, outcome)?;
    if request.kind == MoveKind::Encrypt {
        console.done(REMANENCE_NOTE);
    }
    warn_of_what_stays(request, outcome);
    report_kept(request, outcome, totals)
}

/// Tells of what was set aside, and fails if anything was damaged.
pub(super) fn report_kept(
    request: &MoveRequest<'_>,
    outcome: &MoveOutcome,
    totals: &CopyTotals,
) -> Result<()> {
    let dir = escape(request.location.dir());
    if let Some(kept) = outcome.kept.as_ref().filter(|_| totals.unencrypted > 0) {
        warn(
            format!(
                "the unencrypted files named above came during the move, and are now in {}",
                escape(kept)
            ),
            "move them into a view, or delete them",
        );
    }
    match (&outcome.kept, totals.damaged) {
        (kept, faults @ 1..) => {
            let hint = match kept {
                Some(kept) => format!(
                    "the originals are in {}, under the old key; delete it when you no longer need them",
                    escape(kept)
                ),
                None => "restore what is named above from a backup".into(),
            };
            let line = format!(
                "all that could be read has been moved, but {dir} had {}",
                output::count(faults, "fault")
            );
            return Err(Diagnostic::new(line, hint).with_code(DAMAGE));
        }
        (Some(kept), 0) => warn(
            format!("{dir} has something that only the old key opens"),
            format!(
                "keep {} as long as you need that: it has the old header, or what was set aside",
                escape(kept)
            ),
        ),
        (None, 0) => {}
    }
    Ok(())
}

fn warn_of_what_stays(request: &MoveRequest<'_>, outcome: &MoveOutcome) {
    if let (MoveKind::Rekey | MoveKind::Migrate, Some(key)) = (request.kind, request.target)
        && let Ok(scan) = RootScan::new(&target_location(request.location, request.kind))
    {
        warn_of_clear_files(&scan, &scan.layout(key.key()));
    }
    let state = if request.kind == MoveKind::Encrypt { "unencrypted" } else { "under the old key" };
    if !outcome.staying.is_empty() && request.kind != MoveKind::Retired {
        let hint = match request.kind {
            MoveKind::Encrypt => {
                "such names are other programs', or the volume's own: delete what tells of your files"
            }
            MoveKind::Rekey => {
                "delete it, or take in files that arrived late with `cryptfs import --retired`"
            }
            _ => "it is no entry of the volume; `cryptfs cat` reads one stored file with the old header",
        };
        warn(format!("this stays {state}: {}", some_paths(&outcome.staying)), hint);
    }
    if !matches!(request.kind, MoveKind::Encrypt | MoveKind::Rekey) {
        return;
    }
    if outcome.linked_outside > 0 {
        let verb = if outcome.linked_outside == 1 { "has" } else { "have" };
        warn(
            format!(
                "{} {verb} a further name outside the folder, which stays {state}",
                output::count(outcome.linked_outside, "file")
            ),
            "delete those hard links, which a backup tool or `cp -l` may have made",
        );
    }
    if let Some((tool, _)) = sync_tools::watching(request.location.dir()) {
        warn(
            format!("{tool} syncs this folder, so copies that are {state} may remain elsewhere"),
            "delete the old versions and the trash there, and let other machines catch up before they write",
        );
    }
}
