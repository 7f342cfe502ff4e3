//! `cryptfs key add`, `remove` and `change`.

use cryptfs_volume::keys::{
    Edited, HolderKind, MAX_SLOTS, Member, Placing, Refusal, SlotLabel, put_slot, remove_slot,
};
use cryptfs_volume::{Cap, Error as VolumeError, Volume};

use super::Unlocked;
use super::new_slot::Plan;
use crate::args::VolumeArgs;
use crate::args::key::{Put, Remove};
use crate::error::{Error, Result, failure, usage};
use crate::open::Opening;
use crate::output::{self, escape, some_of};
use crate::secret::Asking;
use crate::words::slots::{self, quoted};

const ONLY_REKEY: &str = "The master key is the same, so a copy of the old header still opens the volume as it did.\n\
                          Only `cryptfs rekey` shuts out someone who has kept one.\n";

pub(super) fn add(args: &Put, opening: &Opening<'_>) -> Result<()> {
    let plan = Plan::of(&args.new, &opening.location)?;
    if let Some(members) = claimed(&args.volume, opening)? {
        if let Some(taken) = members.iter().find(|member| Some(&member.label) == args.label.as_ref()) {
            return Err(refused(opening, Refusal::LabelTaken(taken.label.clone())));
        }
        if members.iter().map(|member| member.holders.len().max(1)).sum::<usize>() + plan.weight() > MAX_SLOTS
        {
            return Err(refused(opening, Refusal::Full(Cap::Slots)));
        }
    }
    let unlocked = Unlocked::of(opening)?;
    // A recovery key opens a volume that has no header to add to.
    Volume::open(&unlocked.reached)?.members(&unlocked.key)?;
    let edited = put(&unlocked, Placing::Last(args.label.as_ref()), &plan)?;
    unlocked.finish(&edited, &format!("Added a slot to {}:\n{}", unlocked.title(), new_member(&edited)));
    Ok(())
}

pub(super) fn remove(args: &Remove, opening: &Opening<'_>) -> Result<()> {
    if let Some(members) = claimed(&args.volume, opening)? {
        labelled(&args.label, &members, opening)?;
        if members.len() == 1 {
            return Err(refused(opening, Refusal::LastSlot(args.label.clone())));
        }
    }
    let unlocked = Unlocked::of(opening)?;
    let members = Volume::open(&unlocked.reached)?.members(&unlocked.key)?;
    let edited = remove_slot(&unlocked.reached, &unlocked.key, labelled(&args.label, &members, opening)?)?;
    let text = format!("Removed the slot {} from {}.\n{ONLY_REKEY}", quoted(&args.label), unlocked.title());
    unlocked.finish(&edited, &text);
    Ok(())
}

pub(super) fn change(args: &Put, opening: &Opening<'_>) -> Result<()> {
    let plan = Plan::of(&args.new, &opening.location)?;
    if let (Some(label), Some(members)) = (&args.label, claimed(&args.volume, opening)?) {
        check_replacement(labelled(label, &members, opening)?, &plan)?;
    }
    let unlocked = Unlocked::of(opening)?;
    let members = Volume::open(&unlocked.reached)?.members(&unlocked.key)?;
    let old = match (&args.label, &unlocked.slot, &members[..]) {
        (Some(label), ..) => labelled(label, &members, opening)?,
        (None, Some(slot), _) | (None, None, [slot]) => slot,
        (None, None, _) => {
            let line = format!("{} has several slots: {}", unlocked.title(), labels(&members));
            return Err(usage(line, "say which one to change with --label"));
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
        output::warn(
            "the only slot now takes a private key, which has not been tried",
            "try it now, with `cryptfs key list --identity FILE`; if that fails, you need `cryptfs key recover`",
        );
    }
    Ok(())
}

/// Asks for the new secrets, and writes their slot.
pub(super) fn put(unlocked: &Unlocked, placing: Placing<'_>, plan: &Plan<'_>) -> Result<Edited> {
    let access = plan.access(&unlocked.place)?;
    // The flags name the secrets of the old slot, which are not a plugin's to have.
    let dialogue = Asking::new(&Default::default()).dialogue();
    Ok(put_slot(&unlocked.reached, &unlocked.key, placing, &access, &dialogue)?)
}

pub(super) fn new_member(edited: &Edited) -> String {
    slots::members(edited.added.as_slice())
}

/// A slot must not become weaker because a flag was left out.
fn check_replacement(old: &Member, plan: &Plan<'_>) -> Result<()> {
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
    Err(usage(line, hint))
}

/// The slots before the key vouches for them. A recovery key can turn out to be another header's.
fn claimed(args: &VolumeArgs, opening: &Opening<'_>) -> Result<Option<Vec<Member>>> {
    if args.secrets.recovery_key {
        return Ok(None);
    }
    Ok(Some(Volume::open(&opening.reached)?.claimed_members()))
}

fn labelled<'a>(label: &SlotLabel, members: &'a [Member], opening: &Opening<'_>) -> Result<&'a Member> {
    members.iter().find(|member| member.label == *label).ok_or_else(|| {
        let subject = escape(opening.location.subject());
        let line = format!("{subject} has no slot {}, only: {}", quoted(label), labels(members));
        failure(line, "`cryptfs key list` shows the slots")
    })
}

fn labels(members: &[Member]) -> String {
    some_of(&Vec::from_iter(members.iter().map(|member| quoted(&member.label))), members.len())
}

fn refused(opening: &Opening<'_>, refusal: Refusal) -> Error {
    VolumeError::Slots { path: opening.location.header_path(), refusal }.into()
}
