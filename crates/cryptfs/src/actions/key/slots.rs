//! `cryptfs key add`, `remove` and `change`.

use cryptfs_volume::keys::{
    Edited, HolderKind, MAX_SLOTS, Member, Placing, Refusal, SlotLabel, put_slot, remove_slot,
};
use cryptfs_volume::{Cap, Error as VolumeError, Volume};

use super::new_slot::{NewSlot, SlotPlan};
use super::{UnlockedVolume, with_volume};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result};
use crate::open::{Opening, VolumeSpec};
use crate::output::slots::{self, quoted};
use crate::output::{escape, some_of};
use crate::secret::{NamedSecrets, SecretReader};

const ONLY_REKEY: &str = "The master key is the same, so a copy of the old header still opens the volume as it did.\n\
                          Only `cryptfs rekey` shuts out someone who has kept one.\n";

/// Adds a slot. Without a `label`, it is named for its kind.
pub fn add(context: &Context, spec: &VolumeSpec, label: Option<&SlotLabel>, new: &NewSlot) -> Result<()> {
    with_volume(context, spec, |opening| add_to(opening, label, new))
}

/// Removes a slot, unless it is the last.
pub fn remove(context: &Context, spec: &VolumeSpec, label: &SlotLabel) -> Result<()> {
    with_volume(context, spec, |opening| remove_from(opening, label))
}

/// Replaces the slot with this `label`, or else the one that opens.
pub fn change(context: &Context, spec: &VolumeSpec, label: Option<&SlotLabel>, new: &NewSlot) -> Result<()> {
    with_volume(context, spec, |opening| change_in(opening, label, new))
}

fn add_to(opening: &Opening<'_>, label: Option<&SlotLabel>, new: &NewSlot) -> Result<()> {
    let plan = SlotPlan::of(new, opening)?;
    if let Some(members) = claimed(opening)? {
        if let Some(taken) = members.iter().find(|member| Some(&member.label) == label) {
            return Err(refused(opening, Refusal::LabelTaken(taken.label.clone())));
        }
        if members.iter().map(|member| member.holders.len().max(1)).sum::<usize>() + plan.weight() > MAX_SLOTS
        {
            return Err(refused(opening, Refusal::Full(Cap::Slots)));
        }
    }
    let unlocked = UnlockedVolume::of(opening)?;
    // A recovery key opens a volume that has no header to add to.
    Volume::open(&unlocked.reached)?.members(&unlocked.key)?;
    let edited = put(&unlocked, Placing::Last(label), &plan)?;
    unlocked.finish(&edited, &format!("Added a slot to {}:\n{}", unlocked.title(), new_member(&edited)));
    Ok(())
}

fn remove_from(opening: &Opening<'_>, label: &SlotLabel) -> Result<()> {
    if let Some(members) = claimed(opening)? {
        labelled(label, &members, opening)?;
        if members.len() == 1 {
            return Err(refused(opening, Refusal::LastSlot(label.clone())));
        }
    }
    let unlocked = UnlockedVolume::of(opening)?;
    let members = Volume::open(&unlocked.reached)?.members(&unlocked.key)?;
    let edited = remove_slot(&unlocked.reached, &unlocked.key, labelled(label, &members, opening)?)?;
    let text = format!("Removed the slot {} from {}.\n{ONLY_REKEY}", quoted(label), unlocked.title());
    unlocked.finish(&edited, &text);
    Ok(())
}

fn change_in(opening: &Opening<'_>, label: Option<&SlotLabel>, new: &NewSlot) -> Result<()> {
    let plan = SlotPlan::of(new, opening)?;
    if let (Some(label), Some(members)) = (label, claimed(opening)?) {
        check_replacement(labelled(label, &members, opening)?, &plan)?;
    }
    let unlocked = UnlockedVolume::of(opening)?;
    let members = Volume::open(&unlocked.reached)?.members(&unlocked.key)?;
    let old = match (label, &unlocked.slot, &members[..]) {
        (Some(label), ..) => labelled(label, &members, opening)?,
        (None, Some(slot), _) | (None, None, [slot]) => slot,
        (None, None, _) => {
            let line = format!("{} has several slots: {}", unlocked.title(), labels(&members));
            return Err(Diagnostic::usage(line, "say which one to change with --label"));
        }
    };
    check_replacement(old, &plan)?;
    let edited = put(&unlocked, Placing::Over(old), &plan)?;
    let mut text = format!("Changed a slot of {}:\n{}{ONLY_REKEY}", unlocked.title(), new_member(&edited));
    let has_passphrase =
        |member: &Member| member.holders.iter().any(|(kind, _)| *kind == HolderKind::Passphrase);
    let others =
        Vec::from_iter(members.iter().filter(|member| *member != old && has_passphrase(member)).cloned());
    if has_passphrase(old) && !others.is_empty() {
        text += &format!(
            "If another slot has the old passphrase too, change that as well: {}.\n",
            labels(&others)
        );
    }
    unlocked.finish(&edited, &text);
    if members.len() == 1 && plan.has_public_key() {
        Diagnostic::new(
            "the only slot now takes a private key, which has not been tried",
            "try it now, with `cryptfs key list --identity FILE`; if that fails, you need `cryptfs key recover`",
        ).warn();
    }
    Ok(())
}

/// Asks for the new secrets, and writes their slot.
pub(super) fn put(
    unlocked: &UnlockedVolume<'_>,
    placing: Placing<'_>,
    plan: &SlotPlan<'_>,
) -> Result<Edited> {
    let access = plan.access(&unlocked.place)?;
    // The passphrase files hold the secrets of the old slot, so a plugin's question must not read them.
    let dialogue = SecretReader::new(&unlocked.context.input, &NamedSecrets::default()).dialogue();
    Ok(put_slot(&unlocked.reached, &unlocked.key, placing, &access, &dialogue)?)
}

pub(super) fn new_member(edited: &Edited) -> String {
    slots::members(edited.added.as_slice())
}

/// A slot must not become weaker because a flag was left out.
fn check_replacement(old: &Member, plan: &SlotPlan<'_>) -> Result<()> {
    let label = quoted(&old.label);
    let (line, hint) = match old.holders[..] {
        [(HolderKind::Passphrase, _)] => return Ok(()),
        [(HolderKind::Both, _)] if plan.has_one_factor() => (
            format!("the slot {label} takes a passphrase and a key file"),
            "name both, also if one stays: --new-key-file with --new-passphrase or --new-passphrase-file",
        ),
        _ if old.threshold.is_some() && !plan.is_split() => (
            format!("the slot {label} takes several members together, and is replaced as a whole"),
            "name all of them again, with --threshold; for a slot of another kind, use `key add` and `key remove`",
        ),
        _ if plan.is_default => (
            format!("the slot {label} is not a passphrase's"),
            "say what is to open it, with --recipient, --new-key-file or --new-passphrase",
        ),
        _ => return Ok(()),
    };
    Err(Diagnostic::usage(line, hint))
}

/// The slots as the header lists them, not yet authenticated. `None` with a recovery key, which may be another header's.
fn claimed(opening: &Opening<'_>) -> Result<Option<Vec<Member>>> {
    if opening.spec.secrets.recovery_key {
        return Ok(None);
    }
    Ok(Some(Volume::open(&opening.reached)?.claimed_members()))
}

fn labelled<'a>(label: &SlotLabel, members: &'a [Member], opening: &Opening<'_>) -> Result<&'a Member> {
    members.iter().find(|member| member.label == *label).ok_or_else(|| {
        let subject = escape(opening.location.subject());
        let line = format!("{subject} has no slot {}, only: {}", quoted(label), labels(members));
        Diagnostic::new(line, "`cryptfs key list` shows the slots")
    })
}

fn labels(members: &[Member]) -> String {
    some_of(&Vec::from_iter(members.iter().map(|member| quoted(&member.label))), members.len())
}

fn refused(opening: &Opening<'_>, refusal: Refusal) -> Diagnostic {
    VolumeError::Slots { path: opening.location.header_path(), refusal }.into()
}
