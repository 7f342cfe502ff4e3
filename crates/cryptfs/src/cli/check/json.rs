//! The items of `check --json`. Every field and every word here is a lasting promise.

use std::ops::Range;

use cryptfs_tools::check::{FaultKind, Finding, Paths, Remedy};
use cryptfs_tools::repair::Change;
use serde_json::{Value, json};

use super::text;
use crate::actions::check::CheckSummary;
use crate::output::json::set_name;

pub(super) fn finding(paths: &Paths, finding: &Finding) -> Value {
    let (level, kind) = match finding {
        Finding::Fault(fault) => ("fault", text::fault_name(&fault.kind)),
        Finding::Unchecked(_) => ("unchecked", "error"),
        Finding::Changing => ("unchecked", "changing"),
        Finding::NothingOpens => ("unchecked", "nothing-opens"),
        Finding::Unencrypted => ("unchecked", "unencrypted"),
        Finding::RetiredKey => ("unchecked", "retired-key"),
        Finding::InTheWay => ("note", "in-the-way"),
        Finding::ConflictCopy => ("note", "conflict-copy"),
        Finding::HeaderConflict => ("note", "header-conflict"),
        Finding::HeaderBackup => ("note", "header-backup"),
        Finding::OtherHeader => ("note", "other-header"),
        Finding::AllocatedZeros(_) => ("note", "allocated-zeros"),
    };
    let mut item = json!({ "level": level, "kind": kind, "message": text::message(finding) });
    if let Finding::Fault(fault) = finding {
        item["repair"] = remedy(fault.remedy).into();
        if let Some(bytes) = &fault.bytes {
            set_bytes(&mut item, bytes);
        }
        if let Remedy::Resize(size) = fault.remedy {
            item["size"] = size.into();
        }
        if let FaultKind::DamagedAttribute(Some(name)) = &fault.kind {
            set_name(&mut item, "attribute", name);
        }
    }
    with_paths(item, paths)
}

pub(super) fn change(paths: &Paths, change: &Change) -> Value {
    let mut item = json!({ "message": text::change(change).trim() });
    match change {
        Change::Zeroed(bytes) | Change::PutBack(bytes) => set_bytes(&mut item, bytes),
        Change::Kept(path) | Change::MovedOut(path) => set_name(&mut item, "to", path),
        Change::Resized(size) => item["size"] = (*size).into(),
        _ => {}
    }
    let action = match *change {
        Change::Kept(_) => Some("keep"),
        Change::NoRoom { .. } | Change::Failed(_) => Some("failed"),
        Change::Zeroed(_) => remedy(Remedy::Zero),
        Change::PutBack(_) => remedy(Remedy::PutBack),
        Change::MovedOut(_) => remedy(Remedy::MoveOut),
        Change::Resealed => remedy(Remedy::Reseal),
        Change::Resized(size) => remedy(Remedy::Resize(size)),
        Change::Restored => remedy(Remedy::Restore),
        Change::Renamed => remedy(Remedy::Rename),
        Change::LinkReplaced => remedy(Remedy::ReplaceLink),
        Change::AttributeRemoved => remedy(Remedy::RemoveAttribute),
    };
    item["action"] = action.into();
    with_paths(item, paths)
}

pub(super) fn summary(CheckSummary { totals, mounted, remaining, .. }: &CheckSummary) -> Value {
    json!({
        "files": totals.files,
        "folders": totals.folders,
        "bytes": totals.bytes,
        "zero_pages": totals.zero_pages,
        "passed_over": totals.passed_over,
        "kept": totals.kept,
        "mending": totals.mending,
        "faults": totals.faults,
        "remaining": remaining,
        "unchecked": totals.unchecked,
        "unencrypted": totals.unencrypted,
        "retired": totals.retired,
        "mounted": mounted,
    })
}

fn with_paths(mut item: Value, paths: &Paths) -> Value {
    item["path"] = Value::Null;
    if let Some(clear) = &paths.clear {
        set_name(&mut item, "path", clear);
    }
    set_name(&mut item, "stored", &paths.stored);
    item
}

fn set_bytes(item: &mut Value, bytes: &Range<u64>) {
    item["offset"] = bytes.start.into();
    item["length"] = (bytes.end - bytes.start).into();
}

fn remedy(remedy: Remedy) -> Option<&'static str> {
    use Remedy::*;
    Some(match remedy {
        Zero => "zero",
        MoveOut => "move-out",
        PutBack => "put-back",
        Reseal => "reseal",
        Resize(_) => "resize",
        Restore => "restore",
        Rename => "rename",
        ReplaceLink => "replace-link",
        RemoveAttribute => "remove-attribute",
        LeaveUnreadable | LeaveHeader | LeaveFormat => return None,
    })
}
