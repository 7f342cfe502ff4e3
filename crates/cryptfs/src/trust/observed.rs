//! A key with its header, as the records are asked about it.

use std::cell::LazyCell;
use std::path::Path;

use cryptfs_volume::{HeaderPair, Location, VerifiedHeader, VolumeKey};

use super::records::Records;
use super::{Fingerprint, TrustStore};
use crate::os::paths;
use crate::output::escape;

/// A volume's key, and what its header said when this was made.
pub struct ObservedKey<'a> {
    /// Where the header is read.
    location: Location,
    /// What the records and the messages call the volume.
    pub(super) known_as: Location,
    pub(super) key: &'a VolumeKey,
    /// `None` if neither copy of the header is the key's.
    pub(super) header: Option<VerifiedHeader>,
}

impl<'a> ObservedKey<'a> {
    /// `headers` have just been read at `location`.
    pub fn new(location: &Location, headers: &HeaderPair, key: &'a VolumeKey) -> Self {
        Self { location: location.clone(), known_as: location.clone(), key, header: headers.verify(key) }
    }

    /// Reads the header now.
    pub fn read(location: &Location, key: &'a VolumeKey) -> Self {
        Self::new(location, &HeaderPair::read(location), key)
    }

    /// The same under another name in the records, as [`TrustStore::known_location`] gives one.
    pub fn known_as(self, known_as: Location) -> Self {
        Self { known_as, ..self }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.key)
    }

    pub(super) fn record_name(&self) -> String {
        record_name(&self.known_as)
    }

    pub(super) fn read_again(&self) -> Option<VerifiedHeader> {
        HeaderPair::read(&self.location).verify(self.key)
    }
}

/// The path of the header, under which the records list a location. Whoever holds the storage controls the links in
/// the folder, so only the folder of an outside header is resolved.
pub(super) fn record_name(location: &Location) -> String {
    let Some(header) = location.outside_header() else { return escape(location.header_path()) };
    let header = std::path::absolute(header).unwrap_or_else(|_| header.into());
    let folder = header.parent().and_then(|folder| paths::resolve(folder).ok()).unwrap_or_default();
    escape(folder.join(header.file_name().unwrap_or_default()))
}

impl TrustStore {
    /// The location to judge a volume by. If a volume was known at the folder as the user has `typed` it, that counts and
    /// not the `resolved` one, since whoever holds the storage can put a link in a folder's place.
    pub fn known_location(&self, resolved: &Location, typed: &Path) -> Location {
        let typed = std::path::absolute(typed).unwrap_or_default();
        let last_as_typed = || Some(paths::resolve(typed.parent()?).ok()?.join(typed.file_name()?));
        let spellings = [last_as_typed(), Some(typed.components().collect())].into_iter().flatten();
        let records = LazyCell::new(|| self.read(resolved.dir()));
        let mut others = spellings.filter(|dir| dir != resolved.dir()).map(|dir| resolved.with_dir(dir));
        others.find(|other| records.has_location(&record_name(other))).unwrap_or_else(|| resolved.clone())
    }

    /// Changes the records, unless the header is not the key's. `change` gets the record's name too.
    pub(super) fn update(
        &self,
        observed: &ObservedKey<'_>,
        change: impl Fn(&mut Records, &str, Fingerprint, &VerifiedHeader),
    ) {
        // The header is read again under the records' lock, or it could seem to lack a slot that another command has just
        // added and recorded.
        self.edit(observed.known_as.dir(), |records| {
            if let Some(header) = observed.read_again() {
                change(records, &observed.record_name(), observed.fingerprint(), &header);
            }
        });
    }
}
