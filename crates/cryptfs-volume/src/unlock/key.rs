//! The key of an unlocked volume, as two types: one that may read, and one that has been checked for writing.

use std::path::Path;

use cryptfs_format::header::SlotInfo;
use cryptfs_format::marker::MarkerHead;
use cryptfs_format::{NotAuthentic, VolumeKey};

use crate::diagnostic::{Diagnostic, Result, escape};
use crate::{Key, Location, RootScan, not_native};

/// Where a key has come from, which says what must still hold when it is used after a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyOrigin {
    /// The header or config, which must still be the key's.
    Header,
    /// The user's recovery key or master key, which needs no header.
    User,
    /// It is new, retired or the other key of a move, so the header is not expected to be its own.
    Derived,
}

/// A key that opens a volume. It holds the folder open only if the location that it was unlocked at does.
#[derive(Clone, Debug)]
pub struct ReadKey {
    pub(super) location: Location,
    pub(super) key: Key,
    pub(super) origin: KeyOrigin,
    pub(super) doubt: Option<Diagnostic>,
    pub(super) slot: Option<SlotInfo>,
}

/// A [`ReadKey`] that may also write to the folder that it holds open.
///
/// Only [`ReadKey::for_writing`] and [`ReadKey::for_unfinished_move`] give one. Their checks are of one moment, so call
/// them after the last prompt, and after taking whichever lock keeps other writers out.
#[derive(Debug, derive_more::Deref)]
pub struct WriteKey(ReadKey);

impl ReadKey {
    pub(crate) fn new(location: Location, key: Key, origin: KeyOrigin) -> Self {
        Self { location, key, origin, doubt: None, slot: None }
    }

    /// The volume. A recovery key that came without a name can have turned out to be a further key's.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Makes `location` the way to the volume from now on, as when a view has gone from its folder. The name stays.
    pub fn reach_through(&mut self, location: &Location) {
        self.location = location.with_name(self.location.name().cloned());
    }

    /// The key itself.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The key itself, or [`not_native`].
    pub fn native(&self) -> Result<&VolumeKey> {
        self.key.native().ok_or_else(|| not_native(self.location.dir()))
    }

    /// Why nothing may be written with it, if that is so. The caller puts the message into a sentence of its own.
    pub fn doubt(&self) -> Option<&Diagnostic> {
        self.doubt.as_ref()
    }

    pub(crate) fn origin(&self) -> KeyOrigin {
        self.origin
    }

    /// The slot that opened, if it was a native volume's slot.
    pub fn slot(&self) -> Option<&SlotInfo> {
        self.slot.as_ref()
    }

    /// A new master key with the same settings, for a rekey.
    pub fn successor(&self) -> Result<Self> {
        Ok(self.derived(Key::Native(self.native()?.successor())))
    }

    /// The keys that a rekey has retired, the latest first. Fails if the header is not this key's.
    pub fn retired_keys(&self) -> Result<Vec<Self>> {
        let retired = RootScan::new(&self.location)?.header()?.retired_keys(self.native()?)?;
        Ok(retired.into_iter().map(|key| self.derived(Key::Native(key))).collect())
    }

    /// The source's key of the move that `head` describes, unless that is this one. Fails unless this key began the move.
    pub fn other_key_in(&self, head: &MarkerHead) -> Result<Option<Self>, NotAuthentic> {
        let bytes = head.open(self.key.master())?;
        let other = (!bytes.is_empty()).then(|| Key::from_bytes(&bytes).ok_or(NotAuthentic)).transpose()?;
        Ok(other.map(|key| self.derived(key)))
    }

    /// Fails if the key comes with a doubt. [`for_writing`](Self::for_writing) would too, but only after a wait.
    pub fn check_no_doubt(&self) -> Result<()> {
        if self.doubt.is_none() {
            return Ok(());
        }
        Err(Diagnostic::new(
            format!(
                "the stored files in {} do not all bear out its key or its config",
                escape(self.location.dir())
            ),
            "`cryptfs check` shows what does not fit, and `cryptfs export` copies out what does",
        ))
    }

    /// Fails if a move has begun with this key since it was unlocked, or has replaced it.
    pub fn check_current(&self, scan: &RootScan) -> Result<()> {
        scan.check_no_move_with(&self.key)?;
        let location = scan.location();
        let is_current = self.origin != KeyOrigin::Header
            || match &self.key {
                Key::Native(key) => scan.headers().verify(key).is_some(),
                key => location.resolve(&location.header_path_in(key.format())).status().is_ok(),
            };
        if is_current { Ok(()) } else { Err(key_changed(location.dir())) }
    }

    /// The key for writing to the folder of `scan`, if it has no doubt and [is current](Self::check_current).
    pub fn for_writing(&self, scan: &RootScan) -> Result<WriteKey> {
        self.check_no_doubt()?;
        self.check_current(scan)?;
        Ok(self.checked(scan))
    }

    /// The same for the command that goes on with an unfinished move, and holds the lock on its marker. The header
    /// may be that of either side then. Fails unless the folder has a marker.
    ///
    /// A doubt does not count. The key had none when the move began, and the files that have moved since can raise one.
    pub fn for_unfinished_move(&self, scan: &RootScan) -> Result<WriteKey> {
        // The marker is not opened: SMB refuses reads through a second descriptor while the file is locked.
        let location = scan.location();
        let marker = scan.root().status_of(&location.marker_name());
        let marker = marker.map_err(Diagnostic::at(&location.marker_path()))?;
        marker.map(|_| self.checked(scan)).ok_or_else(|| key_changed(location.dir()))
    }

    fn checked(&self, scan: &RootScan) -> WriteKey {
        WriteKey(Self { location: scan.location().clone(), ..self.clone() })
    }

    fn derived(&self, key: Key) -> Self {
        Self::new(self.location.clone(), key, KeyOrigin::Derived)
    }
}

fn key_changed(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the volume in {} has changed its key meanwhile", escape(dir)),
        "run the command again",
    )
}
