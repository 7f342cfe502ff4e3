//! The recovery key: `cryptfs key recover` and `key show-recovery`.

use cryptfs_volume::keys::{Lineage, Placing, header_is_lost, rebuild_header};
use cryptfs_volume::{Created, RecoveryKey};

use super::new_slot::Plan;
use super::{Unlocked, slots};
use crate::args::key::Recover;
use crate::commands::init;
use crate::error::{Error, Result, usage};
use crate::open::Opening;
use crate::output::{self, escape};
use crate::{checks, trust};

/// Writes nothing until the header's MAC or a stored name has shown that the key is this volume's.
pub(super) fn run(args: &Recover, opening: &Opening<'_>) -> Result<()> {
    if !args.volume.secrets.key_file.is_empty() || !args.volume.secrets.identity.is_empty() {
        let hint = "a key file for the new slot takes --new-key-file";
        return Err(usage("`key recover` unlocks with the recovery key only", hint));
    }
    let plan = Plan::of_secrets(&args.new, &opening.location)?;
    let pricing = plan.pricing()?;
    let unlocked = Unlocked::of(opening)?;
    let title = unlocked.title();
    if !header_is_lost(&unlocked.reached, &unlocked.key)? {
        let edited = slots::put(&unlocked, Placing::Last(args.label.as_ref()), &plan)?;
        let text = format!(
            "The header of {title} is not lost. It keeps its slots, and has a new one:\n{}\
             `cryptfs key remove` takes away a slot whose secret is lost.\n",
            slots::new_member(&edited)
        );
        unlocked.finish(&edited, &text);
        return Ok(());
    }

    let factors = plan.factors(&unlocked.place)?.remove(0);
    let lineage = trust::lineage_of(unlocked.sighting()).unwrap_or_else(Lineage::generate);
    let new = Created::for_key(unlocked.key.clone(), lineage, args.label.as_ref(), &factors, pricing)?;
    let kept = rebuild_header(&unlocked.reached, &new)?;
    init::warn_of_cost(new.reduced_memory_mib);
    trust::remember_sighting(unlocked.sighting());
    let mut text = format!(
        "Rebuilt the header of {title}, with one slot. The recovery key stays the same.\n\
         Any other slots went with the old header: `cryptfs key add` makes them again.\n"
    );
    for name in kept.iter().filter_map(|path| path.file_name()) {
        text += &format!("A damaged copy is kept beside it as {}.\n", escape(name));
    }
    output::done(&text);
    Ok(())
}

/// Whoever can unlock has the master key, so this gives nobody more than they have.
pub(super) fn show_key(opening: &Opening<'_>) -> Result<()> {
    let key = RecoveryKey::new(&Unlocked::of(opening)?.key).to_text();
    // By now a `tee` has opened its file.
    checks::output_outside(&opening.location.dir)?;
    let line = zeroize::Zeroizing::new([key.as_str(), "\n"].concat());
    output::print(&line).map_err(Error::system("write to standard output"))
}
