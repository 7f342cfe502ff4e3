//! The open root of a volume, with its listing and its header.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use cryptfs_format::VolumeKey;
use lowerfs::{Dir, StoredName};

use super::listing::RootListing;
use crate::gocryptfs::RootSample;
use crate::{Error, HeaderCopies, HeaderPair, Key, KeyName, Location, VolumeLayout};

/// A look at the root folder of a volume.
///
/// The folder is listed at most once, and the header and its spare are read at most once, each when a question first
/// needs it. Of a root with more than 10,000 entries, only the first names and Cryptfs's own are kept, and a question
/// about all stored names lists it again.
///
/// The answers do not change afterwards, and the folder is held open. So drop a scan before a prompt or a wait for a
/// lock, and make a new one after it.
pub struct RootScan {
    given: Location,
    /// The same with the folder held open.
    location: Location,
    listing: RootListing,
    headers: OnceCell<HeaderPair>,
}

impl RootScan {
    /// Opens the folder, and reads nothing yet. Fails with [`Error::NoVolume`] if there is none.
    pub fn new(location: &Location) -> Result<Self, Error> {
        let no_volume = || Error::NoVolume { dir: location.dir().into(), name: None, keys: Vec::new() };
        Self::if_present(location)?.ok_or_else(no_volume)
    }

    pub(crate) fn if_present(location: &Location) -> Result<Option<Self>, Error> {
        let root = match location.root() {
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => return Ok(None),
            root => root?,
        };
        let (given, location) = (location.clone(), location.with_root(&root));
        Ok(Some(Self { given, location, listing: RootListing::new(root), headers: OnceCell::new() }))
    }

    /// The volume, with the folder that was scanned held open.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The volume as the caller gave it, for whatever outlives the scan and must not keep the folder busy.
    pub(crate) fn given_location(&self) -> &Location {
        &self.given
    }

    /// The folder.
    pub fn root(&self) -> &Dir {
        self.listing.dir()
    }

    /// The native header and its spare, whatever state they are in.
    pub fn headers(&self) -> &HeaderPair {
        self.headers.get_or_init(|| HeaderPair::read(&self.location))
    }

    /// The conflict copies and backups beside the native header.
    pub fn header_copies(&self) -> Result<HeaderCopies, Error> {
        if self.location.outside_header().is_some() {
            return HeaderCopies::beside_header(&self.location, self.headers());
        }
        let names = self.listing.own().map(|names| names.iter().cloned().map(Ok));
        HeaderCopies::among(&self.location, self.headers(), names)
    }

    /// The keys other than the location's that have a header or spare in the folder, sorted. `None` is the key without
    /// a name.
    pub fn other_keys(&self) -> Result<Vec<Option<KeyName>>, Error> {
        let mut keys = BTreeSet::from_iter(self.own_names()?.iter().filter_map(KeyName::of_header));
        if self.location.outside_header().is_none() {
            keys.remove(&self.location.name().cloned());
        }
        Ok(keys.into_iter().collect())
    }

    /// Which of the [other keys](Self::other_keys) `key` is, as far as this user can read their headers.
    pub(crate) fn other_name_of(&self, key: &VolumeKey) -> Result<Option<Option<KeyName>>, Error> {
        Ok(self.other_keys()?.into_iter().find(|name| self.headers_of(name.clone()).verify(key).is_some()))
    }

    /// Reads the header in the folder that has this name.
    pub(super) fn headers_of(&self, name: Option<KeyName>) -> HeaderPair {
        HeaderPair::read(&self.location.with_header(None).with_name(name))
    }

    /// The keys that a rekey has retired, the latest first. There are none if the header is lost or not `key`'s.
    pub fn retired_keys(&self, key: &Key) -> Vec<VolumeKey> {
        key.native().map(|key| self.headers().retired_keys(key)).unwrap_or_default()
    }

    /// What a search for strays must know of the volume that `key` opens.
    pub fn layout(&self, key: &Key) -> VolumeLayout {
        VolumeLayout::new(&self.location, key.naming(), &self.retired_keys(key))
    }

    /// The unencrypted entries among the first 10,000 of the root, or 1,000 with plain names, sorted.
    pub fn unencrypted_entries(&self, layout: &VolumeLayout) -> Result<Vec<PathBuf>, Error> {
        Ok(layout.unencrypted_among(self.root(), self.first_names()?))
    }

    /// For those who report an error of the listing in their own way.
    pub(crate) fn listing(&self) -> &RootListing {
        &self.listing
    }

    pub(crate) fn sample(&self) -> Result<RootSample<'_>, Error> {
        Ok(RootSample { dir: self.root(), names: self.first_names()? })
    }

    pub(crate) fn first_names(&self) -> Result<&[StoredName], Error> {
        self.listing.first().map_err(self.io_error())
    }

    /// All names that could be those of headers, their copies, markers or intent logs.
    pub(super) fn own_names(&self) -> Result<&[StoredName], Error> {
        self.listing.own().map_err(self.io_error())
    }

    pub(crate) fn all_names(&self) -> Result<impl Iterator<Item = Result<StoredName, Error>>, Error> {
        Ok(self.listing.all().map_err(self.io_error())?.map(|name| name.map_err(self.io_error())))
    }

    fn io_error(&self) -> impl FnOnce(io::Error) -> Error {
        Error::at(self.location.dir())
    }
}
