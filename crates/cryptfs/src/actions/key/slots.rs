//! `cryptfs key list`, `add`, `remove` and `change`.

use clap::Args;
use cryptfs_volume::keys::{
    HolderKind, Lineage, MAX_SLOTS, SlotAccess, SlotChange, SlotInfo, SlotLabel, SlotPosition, header_full,
    label_taken, last_slot, put_slot, remove_slot,
};
use cryptfs_volume::{HeaderCap, Location, ReadKey, VerifiedHeader, VolumeHeader};

use super::new_slot::{SlotPlan, SlotRequest};
use super::{finish, open_native, verified_header, write_key};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, warn};
use crate::open::{self, Unlocker, VolumeSpec};
use crate::output::slots::{self, labelled, labels, quoted};
use crate::output::{command_line, volume_title};
use crate::secret::{NamedSecrets, SecretReader, confirm};
use crate::trust::Fingerprint;
use crate::values;

const ONLY_REKEY: &str = "The master key is the same, so a copy of the old header still opens the volume as it did.\n\
                          Only `cryptfs rekey` shuts out someone who has kept one.\n";

#[derive(Args)]
pub struct PutSlotArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// The slot's label [default: for add, the public key's comment, else its kind; for change, the slot that opens]
    #[arg(long, value_parser = values::label)]
    pub label: Option<SlotLabel>,
    #[command(flatten)]
    pub new: SlotRequest,
}

#[derive(Args)]
pub struct RemoveSlotArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// The slot's label
    #[arg(long, value_parser = values::label)]
    pub label: SlotLabel,
    /// Do not ask at the terminal before removing the slot that has unlocked the volume
    #[arg(long)]
    pub yes: bool,
}

/// The slots of a volume.
pub struct SlotList {
    pub location: Location,
    pub lineage: Lineage,
    pub members: Vec<SlotInfo>,
    /// The master key's fingerprint. It is there if the volume was unlocked, and then the list is authenticated.
    pub fingerprint: Option<Fingerprint>,
}

/// Needs no secret, unless it is to `verify` the list or one is named.
pub fn list(context: &Context, spec: &VolumeSpec, verify: bool) -> Result<SlotList> {
    let unlocker = open_native(context, spec)?;
    let wants_key = verify || spec.secrets.names_any() || !spec.accept_key.is_empty();
    if let Some(header) = unlocker.volume.header().filter(|_| !wants_key) {
        open::warn_of_spare(header.spare_in_use.as_ref());
        let (lineage, members) = (header.lineage(), header.claimed_members());
        return Ok(SlotList { location: unlocker.location().clone(), lineage, members, fingerprint: None });
    }
    let key = unlocker.unlock()?;
    let VerifiedHeader { lineage, members } = verified_header(&key)?;
    let fingerprint = Some(Fingerprint::of(key.native()?));
    Ok(SlotList { location: key.location().clone(), lineage, members, fingerprint })
}

/// Adds a slot. Without a `label`, it is named for its public key's comment, or else for its kind.
pub fn add(context: &Context, PutSlotArgs { volume, label, new }: &PutSlotArgs) -> Result<()> {
    let (unlocker, label) = (&open_native(context, volume)?, label.as_ref());
    let plan = SlotPlan::of(new, unlocker)?;
    if let Some(members) = claimed(unlocker) {
        if let Some(taken) = members.iter().find(|member| Some(&member.label) == label) {
            return Err(label_taken(&unlocker.location().header_path(), &taken.label));
        }
        if members.iter().map(|member| member.holders.len().max(1)).sum::<usize>() + plan.envelope_count()
            > MAX_SLOTS
        {
            return Err(header_full(&unlocker.location().header_path(), HeaderCap::Slots));
        }
    }
    let key = unlocker.unlock()?;
    let title = volume_title(key.location());
    // A recovery key opens a volume that has no header to add to.
    verified_header(&key)?;
    let position = match (label, &plan.comment) {
        (None, Some(comment)) => SlotPosition::LastLike(comment),
        _ => SlotPosition::Last(label),
    };
    let change = put(context, &key, position, &plan)?;
    let mut text = format!("Added a slot to {title}:\n{}", slots::members(&change.added));
    if new.threshold.is_none() && !new.recipient.is_empty() {
        let command = command_line("key list", key.location());
        text += &format!("Its holder can try it with `{command} --identity FILE`.\n");
    }
    finish(context, &key, &change, &text)
}

/// Removes a slot, unless it is the last.
pub fn remove(context: &Context, RemoveSlotArgs { volume: spec, label, yes }: &RemoveSlotArgs) -> Result<()> {
    let unlocker = &open_native(context, spec)?;
    if let Some(members) = claimed(unlocker) {
        labelled(label, &members, unlocker.location())?;
        if members.len() == 1 {
            return Err(last_slot(&unlocker.location().header_path(), label));
        }
    }
    let key = unlocker.unlock()?;
    let title = volume_title(key.location());
    let members = verified_header(&key)?.members;
    let slot = labelled(label, &members, unlocker.location())?;
    if key.slot() == Some(slot) && !yes {
        confirm_own_removal(slot, &members)?;
    }
    let change = remove_slot(&write_key(&key)?, slot)?;
    let text = format!(
        "Removed the slot {} from {title}.\n{ONLY_REKEY}\
         Next time, `{} --remove LABEL` does both in one command.\n",
        quoted(label),
        command_line("rekey", key.location())
    );
    finish(context, &key, &change, &text)
}

/// Only a person is asked. A script that replaces its own secret adds a slot and then removes the old one, and goes on.
fn confirm_own_removal(slot: &SlotInfo, members: &[SlotInfo]) -> Result<()> {
    let others = Vec::from_iter(members.iter().filter(|member| *member != slot).cloned());
    let label = quoted(&slot.label);
    let question = format!(
        "You came in by the slot {label}. Without it, only the recovery key and these open the volume:\n{}Remove it?",
        slots::members(&others)
    );
    if confirm(&question) == Some(false) {
        let hint = "unlock with a slot that is to stay, which shows that it works, or pass --yes";
        return Err(Diagnostic::new(format!("the slot {label} was not removed"), hint));
    }
    Ok(())
}

/// Replaces the slot with this `label`, or else the one that opens.
pub fn change(context: &Context, PutSlotArgs { volume, label, new }: &PutSlotArgs) -> Result<()> {
    let (unlocker, label) = (&open_native(context, volume)?, label.as_ref());
    let plan = SlotPlan::of(new, unlocker)?;
    if let (Some(label), Some(members)) = (label, claimed(unlocker)) {
        plan.check_replaces(labelled(label, &members, unlocker.location())?)?;
    }
    let key = unlocker.unlock()?;
    let title = volume_title(key.location());
    let members = verified_header(&key)?.members;
    let old = match (label, key.slot(), &members[..]) {
        (Some(label), ..) => labelled(label, &members, unlocker.location())?,
        (None, Some(slot), _) | (None, None, [slot]) => slot,
        (None, None, _) => {
            let line = format!("{title} has several slots: {}", labels(&members));
            return Err(Diagnostic::usage(line, "say which one to change with --label"));
        }
    };
    plan.check_replaces(old)?;
    let change = put(context, &key, SlotPosition::Over(old), &plan)?;
    let mut text = format!("Changed a slot of {title}:\n{}{ONLY_REKEY}", slots::members(&change.added));
    let has_passphrase =
        |member: &SlotInfo| member.holders.iter().any(|(kind, _)| *kind == HolderKind::Passphrase);
    let others =
        Vec::from_iter(members.iter().filter(|member| *member != old && has_passphrase(member)).cloned());
    if has_passphrase(old) && !others.is_empty() {
        text += &format!(
            "If another slot has the old passphrase too, change that as well: {}.\n",
            labels(&others)
        );
    }
    finish(context, &key, &change, &text)?;
    if members.len() == 1 && !new.recipient.is_empty() {
        warn(
            "the only slot now takes a private key, which has not been tried",
            "try it now, with `cryptfs key list --identity FILE`; if that fails, you need `cryptfs key recover`",
        );
    }
    Ok(())
}

/// Asks for the new secrets, and writes their slot.
pub(super) fn put(
    context: &Context,
    key: &ReadKey,
    position: SlotPosition<'_>,
    plan: &SlotPlan<'_>,
) -> Result<SlotChange> {
    put_access(context, key, position, &plan.access(key.location())?.0)
}

/// Writes a slot whose secrets are known.
pub(super) fn put_access(
    context: &Context,
    key: &ReadKey,
    position: SlotPosition<'_>,
    access: &SlotAccess,
) -> Result<SlotChange> {
    // The passphrase files hold the secrets of the old slot, so a plugin's question must not read them.
    let ui = SecretReader::new(&context.input, &NamedSecrets::default());
    put_slot(&write_key(key)?, position, access, &ui)
}

/// The slots as the header lists them, not yet authenticated. `None` with a recovery key, which may be another header's.
pub(super) fn claimed(unlocker: &Unlocker<'_>) -> Option<Vec<SlotInfo>> {
    unlocker.volume.header().map(VolumeHeader::claimed_members)
}
