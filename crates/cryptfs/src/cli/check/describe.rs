//! The message for each kind of finding, for the text and the JSON.

use std::io::ErrorKind;

use cryptfs_tools::check::{Fault, FaultKind, Finding, InnerFiles, LongPaths, Remedy};
use cryptfs_volume::names::NameKind;

use crate::container::e2fs;
use crate::diagnostic::reason;
use crate::open;
use crate::output::{count, escape};

/// The kind's name, and the message.
pub(super) fn describe(finding: &Finding) -> (&'static str, String) {
    let message: &str = match finding {
        Finding::Fault(fault) => return describe_fault(fault),
        Finding::Unchecked(error) if error.kind() == ErrorKind::Unsupported => {
            "it needs a newer version of Cryptfs; if no such version has used this volume, \
             move it out of the folder and repair again"
        }
        Finding::Unchecked(error) => &reason(error),
        Finding::Changing => "it changed while it was read",
        Finding::NothingOpens => {
            "the key opens none of the stored names, so the header may be another volume's; \
             restore it from a backup, or pass --recovery-key"
        }
        Finding::Unencrypted => {
            "it lies on the storage in clear, and no view shows it; `cryptfs adopt` takes it in"
        }
        Finding::RetiredKey => {
            "it is under a retired key, so no view shows it; `cryptfs import --retired` brings it back"
        }
        Finding::BlocksRmdir(kind) => {
            let (what, when) = match kind {
                NameKind::InTransit => (
                    "an unfinished transfer, or a deleted file that is still open",
                    "if it outlasts the program,",
                ),
                NameKind::Housekeeping => ("another program's own entry", "if that does not need it,"),
                NameKind::Header => ("a header, which some volume may need", "keep it, but"),
                NameKind::Stored | NameKind::Clear => {
                    ("not known to be this key's, and may be someone's only copy", "keep it, but")
                }
            };
            &format!(
                "this is {what}; the view hides it, so its folder can look empty and cannot be removed; \
                 {when} move the stored path out of the encrypted folder"
            )
        }
        Finding::LongPath(LongPaths { tool, limit, unit, count: paths, longest }) => &format!(
            "{tool} takes paths of {limit} {unit}, and this volume has {}, of which this is the longest with \
             {longest}; if you use {tool} on it, move deep folders up or shorten their names",
            count(*paths, "longer stored path")
        ),
        Finding::ConflictCopy => {
            "a conflict copy: compare it with the other version in the view, then rename or delete it"
        }
        Finding::HeaderConflict => {
            "a conflict copy of the header, which may have other slots: run `cryptfs key merge`"
        }
        Finding::HeaderBackup => {
            "a copy of the header, which still opens with the slots that it has, removed ones too"
        }
        Finding::OtherHeader => &format!("another volume's header; {}", open::OTHER_HEADER),
        Finding::InnerFiles(InnerFiles { paths, is_complete }) => &match (&paths[..], is_complete) {
            ([], true) => "the damaged bytes are in none of the container's files or folders".into(),
            ([], false) => "which of the container's files the damaged bytes are in cannot be told".into(),
            _ => format!(
                "the damaged bytes are in these of the container's files and folders{}; restore them from a backup: {}",
                if *is_complete { "" } else { ", and perhaps in more" },
                Vec::from_iter(paths.iter().map(escape)).join(", ")
            ),
        },
        Finding::AllocatedZeros(pages) => &format!(
            "{} stored as data, not as a hole: a copy that filled holes, or zeroed data",
            count(*pages, "zero page")
        ),
    };
    (finding.into(), message.into())
}

fn describe_fault(fault: &Fault) -> (&'static str, String) {
    use FaultKind::*;
    let is_gocryptfs = fault.remedy == Remedy::LeaveFormat;
    let message: &str = match &fault.kind {
        UnclearEnding if is_gocryptfs => "only the file's header is left; if it had contents, they are lost",
        MissingHeader if is_gocryptfs => "the config is missing",
        DamagedHeader if is_gocryptfs => "the config is damaged, or does not fit the stored files",
        DamagedPage => "the stored data does not authenticate",
        ForeignPage => {
            "the stored data is authentic, but of another file than the rest (on a tie, the earlier part stays)"
        }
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
        DamagedAttribute(Some(name)) => &format!("the attribute {} does not authenticate", escape(name)),
        DamagedAttribute(None) => "an attribute's name does not authenticate",
        DamagedName => {
            "the name does not open with the key, so the view shows this entry under a made-up one, or not at all"
        }
        HiddenConflictCopy(name) => &format!(
            "a sync tool's copy of {}, which gocryptfs hides; it may hold other changes",
            escape(name)
        ),
        MissingSideFile => {
            "the long name's .name file is missing, so the view has no true name for this entry"
        }
        DamagedSideFile => {
            "the long name or its .name file is damaged, so the view has no true name for this entry"
        }
        DamagedFileHeader => "the stored file does not begin with a sound header, so none of it can be read",
        MissingFolderIv => "the folder's gocryptfs.diriv is missing, so the names in it cannot be read",
        DamagedFolderIv => "the folder's gocryptfs.diriv is damaged, so the names in it cannot be read",
        MissingHeader => "this copy of the header is missing",
        DamagedHeader => "this copy of the header is damaged, or not this key's",
        InnerFileSystem(lines) => {
            &format!("e2fsck finds the file system in it damaged: {}", e2fs::summary(lines))
        }
    };
    ((&fault.kind).into(), message.into())
}
