//! The recovery key: `cryptfs key recover` and `key show-recovery`.

use cryptfs_volume::keys::{Lineage, Placing, SlotLabel, header_is_lost, rebuild_header};
use cryptfs_volume::{Created, RecoveryKey};

use super::new_slot::{NewSlot, SlotPlan};
use super::{UnlockedVolume, slots, with_volume};
use crate::actions::init;
use crate::checks;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result};
use crate::open::{Opening, VolumeSpec};
use crate::output::escape;

/// Unlocks with the recovery key and adds a slot. It rebuilds the header if that is lost.
pub fn recover(
    context: &Context,
    mut spec: VolumeSpec,
    label: Option<&SlotLabel>,
    new: &NewSlot,
) -> Result<()> {
    spec.secrets.recovery_key = true;
    with_volume(context, &spec, |opening| recover_in(opening, label, new))
}

/// Writes nothing until the header's MAC or a stored name has shown that the key is this volume's.
fn recover_in(opening: &Opening<'_>, label: Option<&SlotLabel>, new: &NewSlot) -> Result<()> {
    let Opening { context, spec, .. } = opening;
    if !spec.secrets.key_file.is_empty() || !spec.secrets.identity.is_empty() {
        let hint = "a key file for the new slot takes --new-key-file";
        return Err(Diagnostic::usage("`key recover` unlocks with the recovery key only", hint));
    }
    let plan = SlotPlan::of(new, opening)?;
    let pricing = plan.pricing()?;
    let unlocked = UnlockedVolume::of(opening)?;
    let title = unlocked.title();
    if !header_is_lost(&unlocked.reached, &unlocked.key)? {
        let edited = slots::put(&unlocked, Placing::Last(label), &plan)?;
        let text = format!(
            "The header of {title} is not lost. It keeps its slots, and has a new one:\n{}\
             `cryptfs key remove` takes away a slot whose secret is lost.\n",
            slots::new_member(&edited)
        );
        unlocked.finish(&edited, &text);
        return Ok(());
    }

    let factors = plan.factors(&unlocked.place)?.remove(0);
    let lineage = context.trust.lineage_of(unlocked.sighting()).unwrap_or_else(Lineage::generate);
    let new = Created::for_key(unlocked.key.clone(), lineage, label, &factors, pricing)?;
    let kept = rebuild_header(&unlocked.reached, &new)?;
    init::warn_of_cost(new.reduced_memory_mib);
    context.trust.remember_sighting(unlocked.sighting());
    let mut text = format!(
        "Rebuilt the header of {title}, with one slot. The recovery key stays the same.\n\
         Any other slots went with the old header: `cryptfs key add` makes them again.\n"
    );
    for name in kept.iter().filter_map(|path| path.file_name()) {
        text += &format!("A damaged copy is kept beside it as {}.\n", escape(name));
    }
    context.console.done(&text);
    Ok(())
}

/// The recovery key, for printing. Whoever can unlock has the master key, so this gives nobody more than they have.
pub fn recovery_key(context: &Context, spec: &VolumeSpec) -> Result<RecoveryKey> {
    with_volume(context, spec, |opening| {
        let key = RecoveryKey::new(&UnlockedVolume::of(opening)?.key);
        // This comes after the prompt, so that a `tee` in the pipeline has had time to open its file.
        checks::output_outside(&opening.location.dir)?;
        Ok(key)
    })
}
