//! Slots as people read and name them.

use cryptfs_volume::Location;
pub use cryptfs_volume::diagnostic::quoted;
use cryptfs_volume::diagnostic::{Diagnostic, Result};
use cryptfs_volume::keys::{HolderKind, SlotInfo, SlotLabel};

use super::{escape, some_of};

/// A longer public key is shown without its middle. Only RSA and post-quantum keys are longer.
const LONGEST_SHOWN: usize = 100;

/// An indented line for each slot and, beneath it, for each public key and share.
pub fn members(members: &[SlotInfo]) -> String {
    let labels = Vec::from_iter(members.iter().map(|member| escape(member.label.as_str())));
    let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    let mut text = String::new();
    for (member, label) in members.iter().zip(labels) {
        let (kind, shares) = match (member.threshold, &member.holders[..]) {
            (Some(threshold), shares) => (format!("any {threshold} of {} together", shares.len()), shares),
            (None, [only]) => (holder(only), &[][..]),
            (None, _) => (format!("{}, which is newer than this program", escape(&member.kind)), &[][..]),
        };
        text += &format!("  {label:width$}  {kind}\n");
        text.extend(shares.iter().map(|share| format!("  {:width$}    {}\n", "", holder(share))));
    }
    text
}

/// The labels of these slots, for a message.
pub fn labels<'a>(members: impl IntoIterator<Item = &'a SlotInfo>) -> String {
    some_of(&Vec::from_iter(members.into_iter().map(|member| quoted(&member.label))))
}

/// The slot with this `label`. The error lists the labels that there are.
pub fn labelled<'a>(label: &SlotLabel, members: &'a [SlotInfo], location: &Location) -> Result<&'a SlotInfo> {
    members.iter().find(|member| member.label == *label).ok_or_else(|| {
        let subject = escape(location.subject());
        let line = format!("{subject} has no slot {}, only: {}", quoted(label), labels(members));
        Diagnostic::new(line, "`cryptfs key list` shows the slots")
    })
}

fn holder((kind, public_key): &(HolderKind, Option<String>)) -> String {
    let kind = match kind {
        HolderKind::Passphrase => "passphrase",
        HolderKind::KeyFile => "key file",
        HolderKind::PassphraseAndKeyFile => "passphrase and key file",
        HolderKind::Age => "age key",
        HolderKind::Ssh => "SSH key",
        HolderKind::Plugin => "age plugin",
    };
    let Some(key) = public_key else { return kind.into() };
    let key = Vec::from_iter(escape(key).chars());
    let shown = match key.len().checked_sub(LONGEST_SHOWN + 1) {
        None => String::from_iter(key),
        Some(_) => {
            format!("{}...{}", String::from_iter(&key[..40]), String::from_iter(&key[key.len() - 40..]))
        }
    };
    format!("{kind} {shown}")
}
