//! `cryptfs key list`.

use cryptfs_volume::Volume;
use cryptfs_volume::keys::{HolderKind, Member};
use serde_json::{Value, json};

use super::Unlocked;
use crate::args::key::List;
use crate::commands::init;
use crate::error::{Result, unless_reader_left};
use crate::open::Opening;
use crate::output;
use crate::trust::Fingerprint;
use crate::warning::Warning;
use crate::words::slots;

/// Needs no secret, unless it is to verify the list or one is named.
pub(super) fn run(args: &List, opening: &Opening<'_>) -> Result<()> {
    let wants_key = args.verify || args.volume.secrets.names_any() || !args.volume.accept_key.is_empty();
    let unlocked = wants_key.then(|| Unlocked::of(opening)).transpose()?;
    let volume = Volume::open(unlocked.as_ref().map_or(&opening.reached, |it| &it.reached))?;
    let members = match &unlocked {
        Some(unlocked) => volume.members(&unlocked.key)?,
        None => {
            volume.spare_in_use().map(Warning::SpareHeader).inspect(Warning::show);
            volume.claimed_members()
        }
    };
    let (lineage, fingerprint) = (volume.lineage(), unlocked.as_ref().map(|it| Fingerprint::of(&it.key)));
    let text = if args.json {
        output::ascii_json(&json!({
            "volume_id": Fingerprint(lineage.volume_id),
            "generation": lineage.generation,
            "fingerprint": fingerprint,
            "slots": Vec::from_iter(members.iter().map(slot)),
        }))
    } else {
        let title = unlocked.as_ref().map_or_else(|| init::title(&opening.location), Unlocked::title);
        let last = match fingerprint {
            Some(fingerprint) => format!("The master key's fingerprint is {fingerprint}.\n"),
            None if output::is_quiet() => String::new(),
            None => "Nothing vouches for this list: --verify does, and shows the public keys.\n".into(),
        };
        format!(
            "The slots of {title}, in generation {}:\n{}{last}",
            lineage.generation,
            slots::members(&members)
        )
    };
    output::print(&text).or_else(unless_reader_left)
}

fn slot(member: &Member) -> Value {
    let share = |(kind, key): &(HolderKind, Option<String>)| json!({ "kind": kind.name(), "recipient": key });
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
