//! A key with its header, as the records are asked about it.

use cryptfs_volume::{HeaderPair, Location, VerifiedHeader, VolumeKey};

use super::Fingerprint;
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
