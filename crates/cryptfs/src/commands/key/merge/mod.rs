//! `cryptfs key merge`.

mod choice;
mod words;

use cryptfs_volume::keys::{Edited, Versions};
use cryptfs_volume::{Error as VolumeError, Format, Location, Locked, Lookalikes};

use self::choice::Choice;
use crate::args::VolumeArgs;
use crate::commands::init;
use crate::error::Result;
use crate::output;
use crate::secret::Asking;
use crate::trust::{self, Sighting};

/// `reached` is the volume by a path that no view covers. Its header may be there only as conflict copies.
pub(super) fn run(args: &VolumeArgs, reached: &Location) -> Result<()> {
    let place = trust::place_of(args.location()?, &args.dir);
    let title = init::title(&place);
    if Locked::open(reached, false).is_ok_and(|it| it.format() != Format::Native) {
        return Err(VolumeError::NotNative { dir: place.dir }.into());
    }
    let Some(versions) = Versions::read(reached)? else {
        output::done(&format!("The header of {title} has no conflict copies.\n"));
        words::tell_of_lookalikes(&Lookalikes::of(reached), &[]);
        return Ok(());
    };
    let asking = Asking::new(&args.secrets).about(&place.subject());
    let merge = versions.unlock(&asking, args.secrets.recovery_key)?;
    let source = Location { header: Some(merge.source().into()), name: None, dir: reached.dir.clone() };
    let sighting = Sighting { place: &place, reached: &source, key: merge.key() };
    trust::admit_key(sighting, &args.accept_key, args.secrets.recovery_key)?;

    if merge.is_idle() {
        output::done(&format!("Nothing was merged into the header of {title}.\n"));
        words::tell_of_lookalikes(&Lookalikes::of(reached), &[]);
        words::warn_of_ignored(&merge.ignored());
        return Ok(());
    }

    let Choice { wanted, refused } =
        Choice::make(merge.slots(), &trust::removed_slots(sighting), &args.accept_key, &title)?;
    // The flags name the secrets of a slot, which are not a plugin's to have.
    let merged = merge.finish(&wanted, &Asking::new(&Default::default()).dialogue())?;
    let sighting = Sighting { reached, ..sighting };
    for member in &merged.taken {
        trust::note(sighting, &Edited { added: Some(member.clone()), removed: None });
    }
    for member in &refused {
        trust::note(sighting, &Edited { added: None, removed: Some(member.clone()) });
    }
    output::done(&words::outcome(&merged, &refused, &title));
    words::warn_of_copies(merge.slots(), &merged, &wanted);
    // Where no original was left, only the new header tells which of the copies are another volume's.
    let (found, mut ignored) = (Lookalikes::of(reached), merge.ignored());
    ignored.retain(|path| !found.strangers.contains(path));
    words::tell_of_lookalikes(&found, &merged.set_aside);
    words::warn_of_ignored(&ignored);
    Ok(())
}
