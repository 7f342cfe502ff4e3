//! From a command's arguments to a key that this user trusts, whatever the way in.

use std::path::Path;

use cryptfs_tools::convert as moving;
use cryptfs_volume::gocryptfs::Doubt;
use cryptfs_volume::keys::Member;
use cryptfs_volume::{
    Error as VolumeError, Format, Key, Location, Locked, Lookalikes, Secrets, Standing, Unlocked, VolumeKey,
    copies_differ, is_alone_and_opens_nothing, neighbour_with, unlock_header_alone,
};

use crate::args::{SecretArgs, VolumeArgs};
use crate::control::reach::Reached;
use crate::error::{Error, Result, failure};
use crate::output::{self, escape};
use crate::secret::Asking;
use crate::system::mounts;
use crate::trust::{self, Sighting};
use crate::warning::Warning;

/// An unlocked volume.
pub struct Opened {
    /// Where it lies. A recovery key without `--name` can turn out to be a further key's.
    pub location: Location,
    pub key: Key,
    /// Why nothing may be written with the key, if that is so.
    pub doubt: Option<Doubt>,
    /// The slot that opened, if it was a native volume's slot.
    pub slot: Option<Member>,
}

impl From<Opened> for Unlocked {
    fn from(Opened { key, doubt, .. }: Opened) -> Self {
        Self { key, doubt }
    }
}

/// Asks for the secret of a volume that no view covers.
pub fn open(args: &VolumeArgs) -> Result<Opened> {
    Opening::new(args)?.unlock()
}

/// The key in a header's file and then its retired keys, or the recovery key alone, which needs no `header`.
/// No folder vouches for them, so they are for reading only.
pub fn keys_without_folder(header: &Path, secrets: &SecretArgs) -> Result<Vec<VolumeKey>> {
    let asking = Asking::new(secrets);
    if secrets.recovery_key {
        return Ok(vec![asking.recovery_key(header)?.unverified_key().clone()]);
    }
    unlock_header_alone(header, &asking)
}

/// The two halves of [`open`], for a command with checks of its own before a secret is asked for.
pub struct Opening<'a> {
    args: &'a VolumeArgs,
    /// As people know it.
    pub location: Location,
    /// The same by a path that no view covers.
    pub reached: Location,
    pub locked: Locked,
}

impl<'a> Opening<'a> {
    /// Makes every check that needs no secret. Refuses a view, and a folder that its view covers.
    pub fn new(args: &'a VolumeArgs) -> Result<Self> {
        let location = args.location()?;
        check_in_sight(&location)?;
        Ok(Self::at(args, &location)?)
    }

    /// For a caller that has dealt with views itself.
    pub fn at(args: &'a VolumeArgs, location: &Location) -> Result<Self, VolumeError> {
        let locked = Locked::open(location, args.secrets.recovery_key)?;
        // Before the secret is asked for, since its slot may be in one of them.
        let is_native = locked.format() == Format::Native;
        let found = if is_native { Lookalikes::of(location) } else { Lookalikes::default() };
        if !found.strangers.is_empty() {
            Warning::OtherHeader(&found.strangers).show();
        }
        if !found.conflicts.is_empty() {
            let shown = Location { dir: args.dir.clone(), ..location.clone() };
            Warning::HeaderConflict { header: &shown.header_path(), copies: &found.conflicts }.show();
        }
        Ok(Self { args, location: location.clone(), reached: location.clone(), locked })
    }

    /// For a volume that may lie beneath its own view. What it opens has the path of `reached`.
    pub fn through(args: &'a VolumeArgs, reached: &Reached) -> Result<Self> {
        Ok(Self { location: args.location()?, ..Self::at(args, &reached.location)? })
    }

    /// Asks for the secret, and refuses a key that this user has reason to doubt.
    pub fn unlock(&self) -> Result<Opened> {
        self.locked.check_usable()?;
        let (Unlocked { key, doubt }, slot) = self.locked.unlock_slot(&self.asking())?;
        let location = self.admit(&key)?;
        if let Some(spare) = self.locked.spare_in_use() {
            Warning::SpareHeader(spare).show();
        }
        Ok(Opened { location, key, doubt, slot })
    }

    /// Like [`unlock`](Self::unlock), but puts up with the damage that a check is to report.
    pub fn unlock_for_check(&self) -> Result<Opened> {
        let key = self.locked.unlock_for_check(&self.asking())?;
        if matches!(&key, Key::Native(key) if copies_differ(&self.reached, key)) {
            let header = escape(self.location.header_path());
            output::warn(
                &format!("{header} and its spare have different slots, so one of them is an old copy"),
                "compare them with `cryptfs key list --header FILE`, and copy the right one over the other",
            );
        }
        let location = match &key {
            // The check will say so and fail, and such a key mends nothing. It is not remembered either.
            Key::Native(key) if is_alone_and_opens_nothing(&self.reached, key)? => self.reached.clone(),
            _ => self.admit(&key)?,
        };
        Ok(Opened { location, key, doubt: None, slot: None })
    }

    fn asking(&self) -> Asking {
        Asking::new(&self.args.secrets).about(&self.location.subject())
    }

    /// Gives the location of the key's own header. A gocryptfs config takes the passphrase to forge.
    fn admit(&self, key: &Key) -> Result<Location> {
        let Key::Native(key) = key else { return Ok(self.reached.clone()) };
        let reached = neighbour_with(&self.reached, key).unwrap_or_else(|| self.reached.clone());
        let place = Location { name: reached.name.clone(), ..self.location.clone() };
        let place = trust::place_of(place, &self.args.dir);
        let sighting = Sighting { place: &place, reached: &reached, key };
        trust::admit(sighting, &self.args.accept_key, self.args.secrets.recovery_key)?;
        Ok(reached)
    }
}

/// For a command that has waited at a prompt or for a claim: fails if a move has taken `key` away meanwhile.
pub fn confirm(location: &Location, key: &Key, args: &VolumeArgs) -> Result<()> {
    moving::check_none_with(location, key)?;
    let is_current = args.secrets.recovery_key
        || match key {
            Key::Native(key) => Standing::of(location, key).is_some(),
            Key::Gocryptfs(_) => location.header_path_in(key.format()).exists(),
        };
    let line = || format!("the volume in {} has changed its key meanwhile", escape(&location.dir));
    if is_current { Ok(()) } else { Err(failure(line(), "run the command again")) }
}

/// Refuses a view, and a folder that its view covers.
pub fn check_in_sight(location: &Location) -> Result<()> {
    if mounts::is_covered(&location.dir)? {
        return Err(Error::Covered(location.dir.clone()));
    }
    check_no_view(location)
}

/// A view can hold another volume, whose header is then in it or named. An outside header says nothing of
/// the folder, so this goes by the folder alone.
pub fn check_no_view(Location { dir, .. }: &Location) -> Result<()> {
    let holds_volume = || match Locked::open(&Location::of(dir), false) {
        Err(VolumeError::NoVolume { keys, .. }) => !keys.is_empty(),
        Err(VolumeError::Io { .. }) => false,
        _ => true,
    };
    match mounts::view_at(dir)?.filter(|view| !view.is_view_of(dir) && !holds_volume()) {
        Some(view) => Err(Error::ViewForLower { view: view.point, dir: view.source }),
        None => Ok(()),
    }
}
