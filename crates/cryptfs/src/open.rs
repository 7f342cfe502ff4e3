//! Gets from the description of a volume to a key that this user trusts, whatever the way in.

use std::path::{Path, PathBuf};

use cryptfs_tools::convert as moving;
use cryptfs_volume::gocryptfs::Doubt;
use cryptfs_volume::keys::Member;
use cryptfs_volume::{
    Error as VolumeError, Format, Key, KeyName, Location, Locked, Lookalikes, Secrets, SpareInUse, Standing,
    Unlocked, VolumeKey, copies_differ, is_alone_and_opens_nothing, neighbour_with, unlock_header_alone,
};

use crate::context::Context;
use crate::control::reach::Reached;
use crate::diagnostic::{Diagnostic, Result};
use crate::os::{mounts, paths};
use crate::output::{escape, file_names};
use crate::secret::{NamedSecrets, SecretReader};
use crate::trust::{Fingerprint, Sighting};

/// What to do with another volume's header that is named like a conflict copy.
pub const OTHER_HEADER: &str = "keep it, since that volume's files need it: move it and its spare to another folder \
    and use --header, or, among those files, rename them to cryptfs.NAME.toml and cryptfs.NAME.toml.spare and use --name";

/// Which volume an action is for, and where its secret comes from. The fields are named after the flags.
#[derive(Default)]
pub struct VolumeSpec {
    /// As the user typed it.
    pub dir: PathBuf,
    pub header: Option<PathBuf>,
    pub name: Option<KeyName>,
    pub secrets: NamedSecrets,
    /// The master keys and slots to trust although they are new to this user, or old.
    pub accept_key: Vec<Fingerprint>,
}

impl VolumeSpec {
    /// The volume, by its resolved path.
    pub fn location(&self) -> Result<Location> {
        Ok(Location { dir: paths::resolve(&self.dir)?, header: self.header.clone(), name: self.name.clone() })
    }
}

impl From<Location> for VolumeSpec {
    fn from(Location { dir, header, name }: Location) -> Self {
        Self { dir, header, name, ..Self::default() }
    }
}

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
pub fn open(context: &Context, spec: &VolumeSpec) -> Result<Opened> {
    Opening::new(context, spec)?.unlock()
}

/// The key in a header's file and then its retired keys, or the recovery key alone, which needs no `header`.
/// No folder vouches for them, so they are for reading only.
pub fn keys_without_folder(
    context: &Context,
    header: &Path,
    secrets: &NamedSecrets,
) -> Result<Vec<VolumeKey>> {
    let reader = SecretReader::new(&context.input, secrets);
    if secrets.recovery_key {
        return Ok(vec![reader.recovery_key(header)?.unverified_key().clone()]);
    }
    unlock_header_alone(header, &reader)
}

/// The two halves of [`open`], for a command with checks of its own before a secret is asked for.
pub struct Opening<'a> {
    pub context: &'a Context,
    pub spec: &'a VolumeSpec,
    /// As people know it.
    pub location: Location,
    /// The same by a path that no view covers.
    pub reached: Location,
    pub locked: Locked,
}

impl<'a> Opening<'a> {
    /// Makes every check that needs no secret. Refuses a view, and a folder that its view covers.
    pub fn new(context: &'a Context, spec: &'a VolumeSpec) -> Result<Self> {
        let location = spec.location()?;
        check_in_sight(&location)?;
        Ok(Self::at(context, spec, &location)?)
    }

    /// For a caller that has dealt with views itself.
    pub fn at(context: &'a Context, spec: &'a VolumeSpec, location: &Location) -> Result<Self, VolumeError> {
        let locked = Locked::open(location, spec.secrets.recovery_key)?;
        // Before the secret is asked for, since its slot may be in one of them.
        let is_native = locked.format() == Format::Native;
        let found = if is_native { Lookalikes::of(location) } else { Lookalikes::default() };
        warn_of_other_headers(&found.strangers);
        if !found.conflicts.is_empty() {
            let shown = Location { dir: spec.dir.clone(), ..location.clone() };
            let (header, names) = (escape(shown.header_path()), file_names(&found.conflicts));
            Diagnostic::new(
                format!("the header {header} has conflict copies, whose slots may differ: {names}"),
                "run `cryptfs key merge`; until then, a slot that only a copy has opens with --header \
                 and that copy's path",
            )
            .warn();
        }
        Ok(Self { context, spec, location: location.clone(), reached: location.clone(), locked })
    }

    /// For a volume at `location` that may lie beneath its own view. What it opens has the path of `reached`.
    pub fn through(
        context: &'a Context,
        spec: &'a VolumeSpec,
        location: &Location,
        reached: &Reached,
    ) -> Result<Self, VolumeError> {
        Ok(Self { location: location.clone(), ..Self::at(context, spec, &reached.location)? })
    }

    /// Asks for the secret, and refuses a key that this user has reason to doubt.
    pub fn unlock(&self) -> Result<Opened> {
        self.locked.check_usable()?;
        let (Unlocked { key, doubt }, slot) = self.locked.unlock_slot(&self.reader())?;
        let location = self.admit(&key)?;
        warn_of_spare(self.locked.spare_in_use());
        Ok(Opened { location, key, doubt, slot })
    }

    /// Like [`unlock`](Self::unlock), but puts up with the damage that a check is to report.
    pub fn unlock_for_check(&self) -> Result<Opened> {
        let key = self.locked.unlock_for_check(&self.reader())?;
        if matches!(&key, Key::Native(key) if copies_differ(&self.reached, key)) {
            let header = escape(self.location.header_path());
            Diagnostic::new(
                format!("{header} and its spare have different slots, so one of them is an old copy"),
                "compare them with `cryptfs key list --header FILE`, and copy the right one over the other",
            )
            .warn();
        }
        let location = match &key {
            // The check will say so and fail, and such a key mends nothing. It is not remembered either.
            Key::Native(key) if is_alone_and_opens_nothing(&self.reached, key)? => self.reached.clone(),
            _ => self.admit(&key)?,
        };
        Ok(Opened { location, key, doubt: None, slot: None })
    }

    fn reader(&self) -> SecretReader {
        SecretReader::new(&self.context.input, &self.spec.secrets).about(&self.location.subject())
    }

    /// Gives the location of the key's own header. A gocryptfs config takes the passphrase to forge.
    fn admit(&self, key: &Key) -> Result<Location> {
        let Key::Native(key) = key else { return Ok(self.reached.clone()) };
        let reached = neighbour_with(&self.reached, key).unwrap_or_else(|| self.reached.clone());
        let place = Location { name: reached.name.clone(), ..self.location.clone() };
        let place = self.context.trust.place_of(place, &self.spec.dir);
        let sighting = Sighting { place: &place, reached: &reached, key };
        self.context.trust.admit(sighting, &self.spec.accept_key, self.spec.secrets.recovery_key)?;
        Ok(reached)
    }
}

/// For a command that has waited at a prompt or for a claim: fails if a move has taken `key` away meanwhile.
pub fn confirm(location: &Location, key: &Key, spec: &VolumeSpec) -> Result<()> {
    moving::check_none_with(location, key)?;
    let is_current = spec.secrets.recovery_key
        || match key {
            Key::Native(key) => Standing::of(location, key).is_some(),
            Key::Gocryptfs(_) => location.header_path_in(key.format()).exists(),
        };
    let line = || format!("the volume in {} has changed its key meanwhile", escape(&location.dir));
    if is_current { Ok(()) } else { Err(Diagnostic::new(line(), "run the command again")) }
}

/// Refuses a view, and a folder that its view covers.
pub fn check_in_sight(location: &Location) -> Result<()> {
    if mounts::is_covered(&location.dir)? {
        return Err(covered(&location.dir));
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
        Some(view) => Err(Diagnostic::new(
            format!("{} is a view, and its encrypted folder is {}", escape(view.point), escape(view.source)),
            "name the encrypted folder",
        )),
        None => Ok(()),
    }
}

/// The stored files in `dir` are needed, and the volume's own view covers them.
pub fn covered(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is covered by its own view, which hides the encrypted files", escape(dir)),
        "run `cryptfs unmount` on the view first",
    )
}

/// Warns if the spare has had to stand in for the header.
pub fn warn_of_spare(in_use: Option<&SpareInUse>) {
    if let Some(SpareInUse { header, fault, spare }) = in_use {
        Diagnostic::new(
            format!("using the spare {}, not the header {}: {fault}", escape(spare), escape(header)),
            "unmount, then run `cryptfs check --repair`, so that there are two again",
        )
        .warn();
    }
}

/// Warns of these headers of other volumes, if there are any.
pub fn warn_of_other_headers(paths: &[PathBuf]) {
    if !paths.is_empty() {
        Diagnostic::new(
            format!("another volume's header is named like a conflict copy: {}", file_names(paths)),
            OTHER_HEADER,
        )
        .warn();
    }
}
