//! The items of `check --json`. Every field and every word here is a lasting promise.

use std::ops::Range;

use cryptfs_tools::Paths;
use cryptfs_tools::check::{FaultKind, Finding, Remedy};
use cryptfs_tools::repair::RepairAction;
use serde_json::{Value, json};

use super::describe::describe;
use super::text;
use crate::actions::check::CheckSummary;
use crate::output::json::set_name;

pub(super) fn finding(paths: &Paths, finding: &Finding) -> Value {
    let (kind, message) = describe(finding);
    let level: &str = finding.level().into();
    let mut item = json!({ "level": level, "kind": kind, "message": message });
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
    if let Finding::LongPath(found) = finding {
        item["limit"] = found.limit.into();
        item["count"] = found.count.into();
        item["longest"] = found.longest.into();
    }
    if let Finding::InnerFiles(found) = finding {
        let named = |path| {
            let mut file = json!({});
            set_name(&mut file, "path", path);
            file
        };
        item["files"] = found.paths.iter().map(named).collect();
        item["complete"] = found.is_complete.into();
    }
    with_paths(item, paths)
}

pub(super) fn action(paths: &Paths, action: &RepairAction) -> Value {
    let mut item = json!({ "message": text::action(action).trim() });
    match action {
        RepairAction::Zeroed(bytes) | RepairAction::PutBack(bytes) => set_bytes(&mut item, bytes),
        RepairAction::Kept(path) | RepairAction::MovedOut(path) => set_name(&mut item, "to", path),
        RepairAction::Resized(size) => item["size"] = (*size).into(),
        _ => {}
    }
    let name = match *action {
        RepairAction::Kept(_) => Some("keep"),
        RepairAction::NoRoom { .. } | RepairAction::Failed(_) => Some("failed"),
        RepairAction::Zeroed(_) => remedy(Remedy::Zero),
        RepairAction::PutBack(_) => remedy(Remedy::PutBack),
        RepairAction::MovedOut(_) => remedy(Remedy::MoveOut),
        RepairAction::Resealed => remedy(Remedy::Reseal),
        RepairAction::Resized(size) => remedy(Remedy::Resize(size)),
        RepairAction::Restored => remedy(Remedy::Restore),
        RepairAction::E2fsck => remedy(Remedy::E2fsck),
        RepairAction::Renamed => remedy(Remedy::Rename),
        RepairAction::LinkReplaced => remedy(Remedy::ReplaceLink),
        RepairAction::AttributeRemoved => remedy(Remedy::RemoveAttribute),
    };
    item["action"] = name.into();
    with_paths(item, paths)
}

pub(super) fn summary(CheckSummary { totals, mounted, remaining, .. }: &CheckSummary) -> Value {
    let mut summary = json!(totals);
    summary["remaining"] = (*remaining).into();
    summary["mounted"] = (*mounted).into();
    summary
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
    remedy.mends().then(|| remedy.into())
}
