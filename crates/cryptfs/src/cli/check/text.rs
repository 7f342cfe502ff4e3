//! A check's findings and a repair's changes, as people read them.

use std::io::ErrorKind;
use std::ops::Range;

use cryptfs_tools::check::{Fault, FaultKind, Finding, Paths, Remedy, Totals};
use cryptfs_tools::repair::{Change, LOST_TARGET};
use indicatif::HumanBytes;

use crate::actions::check::CheckSummary;
use crate::diagnostic::reason;
use crate::open;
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
    let message = message(finding);
    match finding {
        Finding::Fault(fault) => {
            let place = fault.bytes.as_ref().map(|bytes| format!(", {}", range(bytes))).unwrap_or_default();
            let hint = if may_be_arriving(&fault.kind) { ARRIVING } else { "" };
            format!("  {}{place}: {message}{hint}\n    repair: {}\n", fault_name(&fault.kind), remedy(fault))
        }
        Finding::Unchecked(_) | Finding::Changing | Finding::NothingOpens => {
            format!("  not checked: {message}\n")
        }
        Finding::Unencrypted => format!("  unencrypted: {message}\n"),
        Finding::RetiredKey => format!("  retired-key: {message}\n"),
        Finding::InTheWay
        | Finding::ConflictCopy
        | Finding::HeaderConflict
        | Finding::HeaderBackup
        | Finding::OtherHeader
        | Finding::AllocatedZeros(_) => {
            format!("  note: {message}\n")
        }
    }
}

/// The name of a kind of fault, in the text and in the JSON. Each is a lasting promise.
pub(super) fn fault_name(kind: &FaultKind) -> &'static str {
    use FaultKind::*;
    match kind {
        DamagedPage => "damaged-page",
        ForeignPage => "foreign-page",
        MisplacedPage => "misplaced-page",
        UnreadablePage => "unreadable-page",
        ZeroPage => "zero-page",
        ShortFile => "short-file",
        InterruptedWrite => "interrupted-write",
        CutShort => "cut-short",
        Lengthened => "lengthened",
        UnclearEnding => "unclear-ending",
        DamagedLink => "damaged-link",
        DamagedAttribute(_) => "damaged-attribute",
        DamagedName => "damaged-name",
        ConflictCopy(_) => "conflict-copy",
        MissingSideFile => "missing-side-file",
        DamagedSideFile => "damaged-side-file",
        DamagedFileHeader => "damaged-file-header",
        MissingFolderIv => "missing-folder-iv",
        DamagedFolderIv => "damaged-folder-iv",
        MissingHeader => "missing-header",
        DamagedHeader => "damaged-header",
    }
}

pub(super) fn message(finding: &Finding) -> String {
    use FaultKind::*;
    let fault = match finding {
        Finding::Fault(fault) => fault,
        Finding::Unchecked(error) if error.kind() == ErrorKind::Unsupported => {
            return "it needs a newer version of Cryptfs".into();
        }
        Finding::Unchecked(error) => return reason(error),
        Finding::Changing => return "it changed while it was read".into(),
        Finding::NothingOpens => {
            return "the key opens none of the stored names, so the header may be another volume's; \
                    restore it from a backup, or pass --recovery-key"
                .into();
        }
        Finding::Unencrypted => {
            return "it lies on the storage in clear, and no view shows it; `cryptfs adopt` takes it in"
                .into();
        }
        Finding::RetiredKey => {
            return "it is under a retired key, so no view shows it; `cryptfs import --retired` brings it back".into();
        }
        Finding::InTheWay => {
            return "this is not known to be this key's, so the view hides it and cannot remove its folder; \
                    if no sync tool needs it, move the stored path out of the encrypted folder"
                .into();
        }
        Finding::ConflictCopy => {
            return "a conflict copy: compare it with the other version in the view, then rename or delete it".into();
        }
        Finding::HeaderConflict => {
            return "a conflict copy of the header, which may have other slots: run `cryptfs key merge`"
                .into();
        }
        Finding::HeaderBackup => {
            return "a copy of the header, which still opens with the slots that it has, removed ones too"
                .into();
        }
        Finding::OtherHeader => {
            return format!("another volume's header; {}", open::OTHER_HEADER);
        }
        Finding::AllocatedZeros(pages) => {
            let pages = count(*pages, "zero page");
            return format!(
                "{pages} stored as data, not as a hole: a copy that filled holes, or zeroed data"
            );
        }
    };
    let is_gocryptfs = fault.remedy == Remedy::LeaveFormat;
    match &fault.kind {
        UnclearEnding if is_gocryptfs => "only the file's header is left; if it had contents, they are lost",
        MissingHeader if is_gocryptfs => "the config is missing",
        DamagedHeader if is_gocryptfs => "the config is damaged, or does not fit the stored files",
        DamagedPage => "the stored data does not authenticate",
        ForeignPage => "the stored data is authentic, but of another file than the rest (on a tie, the earlier part stays)",
        MisplacedPage => "the stored data belongs elsewhere in this file",
        UnreadablePage => "the storage cannot read the data",
        ZeroPage => "zeros where there must be sealed data",
        ShortFile => "the stored file was cut to less than one page",
        InterruptedWrite => "a write was interrupted; nothing that was synced is lost",
        CutShort => "the stored file was cut short, and the rest of it is not here",
        Lengthened => "something was added to the stored file after its end",
        UnclearEnding => {
            "the file does not end as it was sealed; whether a write was interrupted (then nothing that was \
             synced is lost) or the stored file was changed cannot be told"
        }
        DamagedLink => "the link's target does not authenticate",
        DamagedAttribute(Some(name)) => {
            return format!("the attribute {} does not authenticate", escape(name));
        }
        DamagedAttribute(None) => "an attribute's name does not authenticate",
        DamagedName => "the name does not open with the key, so the view shows this entry under a made-up one, or not at all",
        ConflictCopy(name) => {
            return format!("a sync tool's copy of {}, which gocryptfs hides; it may hold other changes", escape(name));
        }
        MissingSideFile => "the long name's .name file is missing, so the view has no true name for this entry",
        DamagedSideFile => "the long name or its .name file is damaged, so the view has no true name for this entry",
        DamagedFileHeader => "the stored file does not begin with a sound header, so none of it can be read",
        MissingFolderIv => "the folder's gocryptfs.diriv is missing, so the names in it cannot be read",
        DamagedFolderIv => "the folder's gocryptfs.diriv is damaged, so the names in it cannot be read",
        MissingHeader => "this copy of the header is missing",
        DamagedHeader => "this copy of the header is damaged, or not this key's",
    }
    .into()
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
            FaultKind::ConflictCopy(_) | FaultKind::DamagedName | FaultKind::MissingSideFile | FaultKind::DamagedSideFile,
        ) => return format!("none; keep it: {HIDDEN}"),
        (Remedy::LeaveFormat, _) => "none in a gocryptfs volume",
        (Remedy::LeaveHeader, _) => {
            "none, as no copy is known to be this volume's; restore it from a backup, or name it with --header; \
             or rebuild it with `cryptfs key recover`; until then, mount with --recovery-key"
        }
    }
    .into()
}

pub(super) fn change(change: &Change) -> String {
    let line = match change {
        Change::Kept(path) => format!("kept the original as {}", escape(path)),
        Change::Zeroed(bytes) => format!("{} are now zeros", range(bytes)),
        Change::PutBack(bytes) => format!("put the pages of {} back in place", range(bytes)),
        Change::MovedOut(path) => format!("moved another file's data to {}", escape(path)),
        Change::Resealed => "sealed as it reads now; whatever was zeroed or cut off stays lost".into(),
        Change::Resized(size) => format!("the file now has {}", count(*size, "byte")),
        Change::Restored => "restored".into(),
        Change::Renamed => "given this new name".into(),
        Change::LinkReplaced => format!("the link now points at {LOST_TARGET}"),
        Change::AttributeRemoved => "removed a damaged attribute".into(),
        Change::NoRoom { needed } => {
            format!("left as it is: keeping the original and repairing it needs {} free", HumanBytes(*needed))
        }
        Change::Failed(error) if error.kind() == ErrorKind::UnexpectedEof => {
            "not repaired: it has changed since it was checked".into()
        }
        Change::Failed(error) => format!("not repaired: {}", reason(error)),
    };
    format!("  {line}\n")
}

pub(super) fn totals(totals: &Totals, kept: &str) -> String {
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
