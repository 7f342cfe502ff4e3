//! The recovery key: `cryptfs key recover` and `key show-recovery`.

use cryptfs_volume::keys::{Lineage, SlotLabel, SlotPosition, header_is_lost, rebuild_header};
use cryptfs_volume::{RecoveryKey, RootScan};

use super::new_slot::{NewSecrets, SlotPlan, SlotRequest};
use super::{finish, open_native, slots};
use crate::actions::init;
use crate::checks;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result};
use crate::open::VolumeSpec;
use crate::output::slots::members;
use crate::output::{escape, volume_title};

/// Unlocks with the recovery key and adds a slot. It rebuilds the header if that is lost.
///
/// It writes nothing until the header's MAC or a stored name has shown that the key is this volume's.
pub fn recover(
    context: &Context,
    mut spec: VolumeSpec,
    label: Option<&SlotLabel>,
    secrets: NewSecrets,
) -> Result<()> {
    spec.secrets.recovery_key = true;
    let unlocker = &open_native(context, &spec)?;
    if !spec.secrets.key_file.is_empty() || !spec.secrets.identity.is_empty() {
        let hint = "a key file for the new slot takes --new-key-file";
        return Err(Diagnostic::usage("`key recover` unlocks with the recovery key only", hint));
    }
    let new = SlotRequest { recipient: Vec::new(), threshold: None, secrets };
    let plan = SlotPlan::of(&new, unlocker)?;
    let budget = plan.budget()?;
    let key = unlocker.unlock()?;
    let (location, native, title) = (key.location(), key.native()?, volume_title(key.location()));
    if !header_is_lost(location, native)? {
        let change = slots::put(context, &key, SlotPosition::Last(label), &plan)?;
        let text = format!(
            "The header of {title} is not lost. It keeps its slots, and has a new one:\n{}\
             `cryptfs key remove` takes away a slot whose secret is lost.\n",
            members(change.added.as_slice())
        );
        return finish(context, &key, &change, &text);
    }

    let factors = plan.factors(location)?.remove(0);
    let lineage = context.trust.lineage_of(location, native).unwrap_or_else(Lineage::generate);
    let kept =
        rebuild_header(&key.for_writing(&RootScan::new(location)?)?, lineage, label, &factors, budget)?;
    init::warn_of_cost(budget);
    context.trust.remember(location, native);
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
    let key = open_native(context, spec)?.unlock()?;
    // This comes after the prompt, so that a `tee` in the pipeline has had time to open its file.
    checks::output_outside(key.location().dir())?;
    Ok(RecoveryKey::new(key.native()?))
}
