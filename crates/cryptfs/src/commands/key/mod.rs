//! `cryptfs key`: every refusal that needs no secret, then the key, then the new secret, then the change.

mod list;
mod merge;
mod new_slot;
mod public_key;
mod recover;
mod slots;

use cryptfs_volume::keys::{Edited, Member};
use cryptfs_volume::{Error as VolumeError, Format, Key, Location, VolumeKey};

use super::init;
use crate::args::{KeyCommand, VolumeArgs};
use crate::control::reach::Reached;
use crate::error::Result;
use crate::open::{self, Opened, Opening};
use crate::output;
use crate::trust::{self, Sighting};

/// Shows or changes the slots of a volume, which may be mounted.
pub fn run(command: KeyCommand) -> Result<()> {
    match command {
        KeyCommand::List(args) => beneath_view(&args.volume, |opening| list::run(&args, opening)),
        KeyCommand::Add(args) => beneath_view(&args.volume, |opening| slots::add(&args, opening)),
        KeyCommand::Remove(args) => beneath_view(&args.volume, |opening| slots::remove(&args, opening)),
        KeyCommand::Change(args) => beneath_view(&args.volume, |opening| slots::change(&args, opening)),
        KeyCommand::Merge(args) => reach(&args, |reached| merge::run(&args, &reached.location)),
        KeyCommand::ShowRecovery(args) => beneath_view(&args, recover::show_key),
        KeyCommand::Recover(mut args) => {
            args.volume.secrets.recovery_key = true;
            beneath_view(&args.volume, |opening| recover::run(&args, opening))
        }
    }
}

fn beneath_view(args: &VolumeArgs, work: impl FnOnce(&Opening<'_>) -> Result<()>) -> Result<()> {
    reach(args, |reached| {
        let opening = Opening::through(args, reached)?;
        match opening.locked.format() {
            Format::Native => work(&opening),
            Format::Gocryptfs => Err(VolumeError::NotNative { dir: opening.location.dir.clone() }.into()),
        }
    })
}

fn reach(args: &VolumeArgs, work: impl FnOnce(&Reached) -> Result<()>) -> Result<()> {
    let location = args.location()?;
    open::check_no_view(&location)?;
    let reached = Reached::of(&location)?;
    work(&reached).map_err(|error| reached.reword(error))
}

/// A native volume with its key.
struct Unlocked {
    /// As people know it.
    place: Location,
    /// The same by a path that no view covers.
    reached: Location,
    key: VolumeKey,
    /// The slot that opened, unless the recovery key did.
    slot: Option<Member>,
}

impl Unlocked {
    fn of(opening: &Opening<'_>) -> Result<Self> {
        let Opened { location: reached, key: Key::Native(key), slot, .. } = opening.unlock()? else {
            return Err(VolumeError::NotNative { dir: opening.location.dir.clone() }.into());
        };
        Ok(Self {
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
        init::title(&self.place)
    }

    /// Notes a change that has been made, and says `text`.
    fn finish(&self, edited: &Edited, text: &str) {
        trust::note(self.sighting(), edited);
        output::done(text);
    }
}
