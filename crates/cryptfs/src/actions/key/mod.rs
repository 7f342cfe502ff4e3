//! `cryptfs key` and `passwd`: every refusal that needs no secret, then the key, then the new secret, then the change.

mod merge;
mod new_slot;
mod passwd;
mod recipient;
mod slots;

use cryptfs_volume::keys::{Lineage, SlotChange, SlotLabel, SlotPosition, header_is_lost, rebuild_header};
use cryptfs_volume::{
    Format, Location, ReadKey, RecoveryKey, RootScan, VerifiedHeader, WriteKey, not_native,
};

pub use self::merge::merge;
pub use self::new_slot::NewSecrets;
use self::new_slot::{SlotPlan, SlotRequest};
pub use self::passwd::{NewPassphrase, PasswdArgs, passwd};
pub use self::slots::{PutSlotArgs, RemoveSlotArgs, SlotList, add, change, list, remove};
use crate::actions::init;
use crate::checks;
use crate::context::Context;
use crate::control::handle;
use crate::diagnostic::{Diagnostic, Result};
use crate::open::{self, Unlocker, VolumeSpec};
use crate::output::slots::members;
use crate::output::{escape, volume_title};
use crate::trust::ObservedKey;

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
            members(&change.added)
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

/// Reads the header of a native volume, which may be mounted and may lie beneath its own view.
fn open_native<'a>(context: &'a Context, spec: &'a VolumeSpec) -> Result<Unlocker<'a>> {
    let unlocker = Unlocker::at(context, spec, &locate(spec)?)?;
    match unlocker.volume.format() {
        Format::Native => Ok(unlocker),
        Format::Gocryptfs => Err(not_native(unlocker.location().dir())),
    }
}

/// The same without reading the header.
fn locate(spec: &VolumeSpec) -> Result<Location> {
    let location = spec.location()?;
    open::check_no_view(location.dir())?;
    handle::beneath_view(&location)
}

/// Reads the header as it is after the prompt. Fails if it is lost, as it can be with a recovery key, or is not `key`'s.
fn verified_header(key: &ReadKey) -> Result<VerifiedHeader> {
    RootScan::new(key.location())?.header()?.verify(key.native()?)
}

/// The key for changing the slots, once nothing more will be asked.
fn write_key(key: &ReadKey) -> Result<WriteKey> {
    let scan = RootScan::new(key.location())?;
    // This error names the header, and so says more than that of `for_writing`.
    scan.header()?.verify(key.native()?)?;
    key.for_writing(&scan)
}

/// Records a change in the trust store, and confirms it with `text`.
fn finish(context: &Context, key: &ReadKey, change: &SlotChange, text: &str) -> Result<()> {
    let observed = ObservedKey::read(key.location(), key.native()?);
    context.trust.note_slots(&observed, &change.added, &change.removed);
    context.console.done(text);
    Ok(())
}
