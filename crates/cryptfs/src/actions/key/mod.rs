//! `cryptfs key`: every refusal that needs no secret, then the key, then the new secret, then the change.

mod list;
mod merge;
mod new_slot;
mod recipient;
mod recover;
mod slots;

use cryptfs_volume::keys::{Edited, Member};
use cryptfs_volume::{Error as VolumeError, Format, Key, Location, VolumeKey};

pub use self::list::{SlotList, list};
pub use self::merge::merge;
pub use self::new_slot::NewSlot;
pub use self::recover::{recover, recovery_key};
pub use self::slots::{add, change, remove};
use crate::context::Context;
use crate::control::reach::Reached;
use crate::diagnostic::Result;
use crate::open::{self, Opened, Opening, VolumeSpec};
use crate::output::volume_title;
use crate::trust::Sighting;

/// Runs `work` on a native volume, which may be mounted and may lie beneath its own view.
fn with_volume<T>(
    context: &Context,
    spec: &VolumeSpec,
    work: impl FnOnce(&Opening<'_>) -> Result<T>,
) -> Result<T> {
    reach(spec, |location, reached| {
        let opening = Opening::through(context, spec, location, reached)?;
        match opening.locked.format() {
            Format::Native => work(&opening),
            Format::Gocryptfs => Err(VolumeError::NotNative { dir: opening.location.dir.clone() }.into()),
        }
    })
}

/// The same without reading the header.
fn reach<T>(spec: &VolumeSpec, work: impl FnOnce(&Location, &Reached) -> Result<T>) -> Result<T> {
    let location = spec.location()?;
    open::check_no_view(&location)?;
    let reached = Reached::of(&location)?;
    work(&location, &reached).map_err(|error| reached.reword(error))
}

/// A native volume with its key.
struct UnlockedVolume<'a> {
    context: &'a Context,
    /// As people know it.
    place: Location,
    /// The same by a path that no view covers.
    reached: Location,
    key: VolumeKey,
    /// The slot that opened, unless the recovery key did.
    slot: Option<Member>,
}

impl<'a> UnlockedVolume<'a> {
    fn of(opening: &Opening<'a>) -> Result<Self> {
        let Opened { location: reached, key: Key::Native(key), slot, .. } = opening.unlock()? else {
            return Err(VolumeError::NotNative { dir: opening.location.dir.clone() }.into());
        };
        Ok(Self {
            context: opening.context,
            place: Location { name: reached.name.clone(), ..opening.location.clone() },
            reached,
            key,
            slot,
        })
    }

    fn sighting(&self) -> Sighting<'_> {
        Sighting { place: &self.place, reached: &self.reached, key: &self.key }
    }

    fn title(&self) -> String {
        volume_title(&self.place)
    }

    /// Records a change in the trust store, and confirms it with `text`.
    fn finish(&self, edited: &Edited, text: &str) {
        self.context.trust.note(self.sighting(), edited);
        self.context.console.done(text);
    }
}
