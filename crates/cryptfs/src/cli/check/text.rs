//! A check's findings and a repair's changes, as people read them.

use std::io::ErrorKind;
use std::ops::Range;

use cryptfs_tools::Paths;
use cryptfs_tools::check::{CheckTotals, Fault, FaultKind, Finding, Level, Remedy};
use cryptfs_tools::repair::{LOST_TARGET, RepairAction};
use indicatif::HumanBytes;

use super::describe::describe;
use crate::actions::check::CheckSummary;
use crate::diagnostic::reason;
use crate::output::{count, escape};

const HIDDEN: &str =
    "its contents may be sound (see \"Getting hidden files back\" in the manual's gocryptfs.md)";

const ARRIVING: &str =
    "\n    if the stored file is being copied or synced, let the transfer finish before you repair";

/// Whether a transfer that is under way or was interrupted leaves this.
fn may_be_arriving(kind: &FaultKind) -> bool {
    use FaultKind::*;
    matches!(kind, ZeroPage | ShortFile | InterruptedWrite | CutShort | UnclearEnding)
}

pub(super) fn heading(Paths { clear, stored }: &Paths) -> String {
    match clear {
        Some(clear) => format!("{}\n  stored as {}\n", escape(clear), escape(stored)),
        None => escape(stored) + "\n",
    }
}

pub(super) fn finding(finding: &Finding) -> String {
    let (kind, message) = describe(finding);
    match finding {
        Finding::Fault(fault) => {
            let bytes = fault.bytes.as_ref().map(|bytes| format!(", {}", range(bytes))).unwrap_or_default();
            let hint = if may_be_arriving(&fault.kind) { ARRIVING } else { "" };
            format!("  {kind}{bytes}: {message}{hint}\n    repair: {}\n", remedy(fault))
        }
        Finding::Unencrypted | Finding::RetiredKey => format!("  {kind}: {message}\n"),
        _ if finding.level() == Level::Unchecked => format!("  not checked: {message}\n"),
        _ => format!("  note: {message}\n"),
    }
}

fn remedy(fault: &Fault) -> String {
    match (fault.remedy, &fault.kind) {
        (Remedy::Zero, _) => "replace these bytes with zeros",
        (Remedy::MoveOut, _) => "move these bytes to a new file beside this one, and leave zeros",
        (Remedy::PutBack, _) => "put the data back, leave zeros where none fits, and end the file as sealed",
        (Remedy::Reseal, _) => "seal the file as it reads now; whatever was zeroed or cut off stays lost",
        (Remedy::Resize(size), _) => {
            let grows = fault.bytes.as_ref().is_some_and(|bytes| bytes.end == size);
            let effect = if grows { "give back these authentic bytes" } else { "trim these bytes, none of them authentic" };
            return format!("{effect}, so that the file has {}", count(size, "byte"));
        }
        (Remedy::Restore, FaultKind::MissingHeader | FaultKind::DamagedHeader) => "restore it from the other copy",
        (Remedy::Restore, FaultKind::DamagedLink) => "restore its true target",
        (Remedy::Restore, _) => "restore its true name, shown above",
        (Remedy::Rename, _) => "give it the new name shown above",
        (Remedy::ReplaceLink, _) => return format!("point the link at {LOST_TARGET}"),
        (Remedy::RemoveAttribute, _) => "remove the attribute",
        (Remedy::E2fsck, _) => "let e2fsck mend it, which puts files that have lost their names into lost+found",
        (Remedy::LeaveUnreadable, _) => {
            "none, as unreadable data may be sound; copy the folder to sound storage (ddrescue), and repair that"
        }
        (Remedy::LeaveFormat, FaultKind::MissingHeader | FaultKind::DamagedHeader) => {
            "none; restore it from a backup, or mount with --recovery-key and copy the files out"
        }
        (Remedy::LeaveFormat, FaultKind::MissingFolderIv | FaultKind::DamagedFolderIv) => {
            return format!("none; restore that file from a backup, and keep the folder: {HIDDEN}");
        }
        (
            Remedy::LeaveFormat,
            FaultKind::HiddenConflictCopy(_) | FaultKind::DamagedName | FaultKind::MissingSideFile | FaultKind::DamagedSideFile,
        ) => return format!("none; keep it: {HIDDEN}"),
        (Remedy::LeaveFormat, _) => "none in a gocryptfs volume",
        (Remedy::LeaveHeader, _) => {
            "none, as no copy is known to be this volume's; restore it from a backup, or name it with --header; \
             or rebuild it with `cryptfs key recover`; until then, mount with --recovery-key"
        }
    }
    .into()
}

pub(super) fn action(action: &RepairAction) -> String {
    let line = match action {
        RepairAction::Kept(path) => format!("kept the original as {}", escape(path)),
        RepairAction::Zeroed(bytes) => format!("{} are now zeros", range(bytes)),
        RepairAction::PutBack(bytes) => format!("put the pages of {} back in place", range(bytes)),
        RepairAction::MovedOut(path) => format!("moved another file's data to {}", escape(path)),
        RepairAction::Resealed => "sealed as it reads now; whatever was zeroed or cut off stays lost".into(),
        RepairAction::Resized(size) => format!("the file now has {}", count(*size, "byte")),
        RepairAction::Restored => "restored".into(),
        RepairAction::Renamed => "given this new name".into(),
        RepairAction::LinkReplaced => format!("the link now points at {LOST_TARGET}"),
        RepairAction::AttributeRemoved => "removed a damaged attribute".into(),
        RepairAction::E2fsck => "e2fsck has mended the file system in it".into(),
        RepairAction::NoRoom { needed } => {
            format!("left as it is: keeping the original and repairing it needs {} free", HumanBytes(*needed))
        }
        RepairAction::Failed(error) if error.kind() == ErrorKind::UnexpectedEof => {
            "not repaired: it has changed since it was checked".into()
        }
        RepairAction::Failed(error) => format!("not repaired: {}", reason(error)),
    };
    format!("  {line}\n")
}

pub(super) fn totals(totals: &CheckTotals, kept: &str) -> String {
    let mut text = format!(
        "Checked {} and {} ({}, {}): {}.\n",
        count(totals.files, "file"),
        count(totals.folders, "folder"),
        HumanBytes(totals.bytes),
        count(totals.zero_pages, "zero page"),
        count(totals.faults, "fault"),
    );
    if totals.passed_over > 0 {
        let names = count(totals.passed_over, "name");
        text += &format!("Passed over {names} of other keys, sync tools or other programs.\n");
    }
    if totals.kept > 0 && totals.mending == 0 {
        let originals = count(totals.kept, "damaged original");
        text += &format!("{kept} holds {originals} from earlier repairs, to delete when no longer needed.\n");
    }
    if totals.mending > 0 {
        text += &format!("A repair is unfinished and needs {kept}: keep that until --repair has ended.\n");
    }
    text
}

pub(super) fn conclusion(summary: &CheckSummary) -> String {
    match summary.totals.faults {
        0 => String::new(),
        faults if summary.repaired => {
            format!("Repaired {} of {}.\n", faults - summary.remaining, count(faults, "fault"))
        }
        _ if summary.mounted => {
            "The volume is in use, so a write under way may look like a fault: unmount it and check again.\n"
                .into()
        }
        _ => String::new(),
    }
}

/// The first and the last byte, counted from zero.
fn range(bytes: &Range<u64>) -> String {
    format!("bytes {}-{}", bytes.start, bytes.end - 1)
}
