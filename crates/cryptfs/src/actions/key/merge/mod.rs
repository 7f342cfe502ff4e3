//! `cryptfs key merge`.

mod choice;
mod report;

use cryptfs_volume::keys::{Edited, Versions};
use cryptfs_volume::{Error as VolumeError, Format, Location, Locked, Lookalikes};

use self::choice::SlotChoice;
use crate::context::Context;
use crate::diagnostic::Result;
use crate::open::VolumeSpec;
use crate::output::volume_title;
use crate::secret::{NamedSecrets, SecretReader};
use crate::trust::Sighting;

/// Makes one header of a sync tool's conflict copies.
pub fn merge(context: &Context, spec: &VolumeSpec) -> Result<()> {
    super::reach(spec, |location, reached| merge_at(context, spec, location, &reached.location))
}

/// `reached` is the volume by a path that no view covers. Its header may be there only as conflict copies.
fn merge_at(context: &Context, spec: &VolumeSpec, location: &Location, reached: &Location) -> Result<()> {
    let Context { console, input, trust } = context;
    let place = trust.place_of(location.clone(), &spec.dir);
    let title = volume_title(&place);
    if Locked::open(reached, false).is_ok_and(|it| it.format() != Format::Native) {
        return Err(VolumeError::NotNative { dir: place.dir }.into());
    }
    let Some(versions) = Versions::read(reached)? else {
        console.done(&format!("The header of {title} has no conflict copies.\n"));
        report::tell_of_lookalikes(*console, &Lookalikes::of(reached), &[]);
        return Ok(());
    };
    let reader = SecretReader::new(input, &spec.secrets).about(&place.subject());
    let merge = versions.unlock(&reader, spec.secrets.recovery_key)?;
    let source = Location { header: Some(merge.source().into()), name: None, dir: reached.dir.clone() };
    let sighting = Sighting { place: &place, reached: &source, key: merge.key() };
    trust.admit_key(sighting, &spec.accept_key, spec.secrets.recovery_key)?;

    if merge.is_idle() {
        console.done(&format!("Nothing was merged into the header of {title}.\n"));
        report::tell_of_lookalikes(*console, &Lookalikes::of(reached), &[]);
        report::warn_of_ignored(&merge.ignored());
        return Ok(());
    }

    let SlotChoice { wanted, refused } =
        SlotChoice::make(merge.slots(), &trust.removed_slots(sighting), &spec.accept_key, &title)?;
    // The passphrase files hold the secrets of a slot, so a plugin's question must not read them.
    let merged = merge.finish(&wanted, &SecretReader::new(input, &NamedSecrets::default()).dialogue())?;
    let sighting = Sighting { reached, ..sighting };
    for member in &merged.taken {
        trust.note(sighting, &Edited { added: Some(member.clone()), removed: None });
    }
    for member in &refused {
        trust.note(sighting, &Edited { added: None, removed: Some(member.clone()) });
    }
    console.done(&report::outcome(&merged, &refused, &title));
    report::warn_of_copies(merge.slots(), &merged, &wanted);
    // Where no original was left, only the new header tells which of the copies are another volume's.
    let (found, mut ignored) = (Lookalikes::of(reached), merge.ignored());
    ignored.retain(|path| !found.strangers.contains(path));
    report::tell_of_lookalikes(*console, &found, &merged.set_aside);
    report::warn_of_ignored(&ignored);
    Ok(())
}
