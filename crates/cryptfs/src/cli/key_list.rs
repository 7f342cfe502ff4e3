//! Prints the result of `cryptfs key list`, as text or as JSON. Every field of the JSON is a lasting promise.

use cryptfs_volume::keys::{HolderKind, SlotInfo};
use serde_json::{Value, json};

use crate::actions::key::SlotList;
use crate::diagnostic::{Result, unless_reader_left};
use crate::output::json::ascii_json;
use crate::output::{self, Console, slots, volume_title};
use crate::trust::Fingerprint;

pub(super) fn print(console: Console, list: &SlotList, as_json: bool) -> Result<()> {
    let SlotList { location, lineage, members, fingerprint } = list;
    let text = if as_json {
        ascii_json(&json!({
            "volume_id": Fingerprint(lineage.volume_id),
            "generation": lineage.generation,
            "fingerprint": fingerprint,
            "slots": Vec::from_iter(members.iter().map(slot)),
        }))
    } else {
        let title = volume_title(location);
        let last = match fingerprint {
            Some(fingerprint) => format!("The master key's fingerprint is {fingerprint}.\n"),
            None if console.quiet => String::new(),
            None => "Nothing vouches for this list: --verify does, and shows the public keys.\n".into(),
        };
        format!(
            "The slots of {title}, in generation {}:\n{}{last}",
            lineage.generation,
            slots::members(members)
        )
    };
    output::print(&text).or_else(unless_reader_left)
}

fn slot(member: &SlotInfo) -> Value {
    let share =
        |(kind, key): &(HolderKind, Option<String>)| json!({ "kind": kind.to_string(), "recipient": key });
    let recipient =
        member.holders.first().filter(|_| member.threshold.is_none()).and_then(|it| it.1.as_ref());
    json!({
        "label": member.label.as_str(),
        "kind": member.kind,
        "fingerprint": Fingerprint::of_slot(member),
        "recipient": recipient,
        "threshold": member.threshold,
        "shares": member.threshold.map(|_| Vec::from_iter(member.holders.iter().map(share))),
    })
}
