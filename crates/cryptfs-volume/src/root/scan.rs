//! The open root of a volume, with its listing and its header.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, Lineage};
use lowerfs::{Dir, StoredName};

use crate::container::ContainerNames;
use crate::diagnostic::{Cause, Diagnostic, Result, escape};
use crate::gocryptfs::RootSample;
use crate::names::{ROOT_SAMPLE_LEN, is_intent_log};
use crate::{HeaderCopies, HeaderPair, Key, KeyName, Location, VolumeLayout};

/// How the names of headers, their copies and markers begin.
const OWN_PREFIX: &[u8] = b"cryptfs";

/// A look at the root folder of a volume.
///
/// The folder is listed, and the header and its spare are read, when a question first needs it. Of a root with more than
/// 10,000 entries, only the first names and Cryptfs's own are kept. It is listed again to find the latter, and for each
/// question about all stored names.
///
/// The answers do not change afterwards, and the folder is held open. So drop a scan before a prompt or a wait for a
/// lock, and make a new one after it.
pub struct RootScan {
    given: Location,
    /// The same with the folder held open.
    location: Location,
    root: Dir,
    first_names: OnceCell<Vec<StoredName>>,
    own_names: OnceCell<Vec<StoredName>>,
    headers: OnceCell<HeaderPair>,
}

impl RootScan {
    /// Opens the folder, and reads nothing yet. Fails with [`Cause::NoVolume`] if there is none.
    pub fn new(location: &Location) -> Result<Self> {
        Self::if_present(location)?.ok_or_else(|| no_volume(location.dir()))
    }

    pub(crate) fn if_present(location: &Location) -> Result<Option<Self>> {
        let root = match location.root() {
            Err(error) if error.io_kind() == Some(ErrorKind::NotFound) => return Ok(None),
            root => root?,
        };
        let (given, location) = (location.clone(), location.with_root(&root));
        let (first_names, own_names, headers) = Default::default();
        Ok(Some(Self { given, location, root, first_names, own_names, headers }))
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
        &self.root
    }

    /// The native header and its spare, whatever state they are in.
    pub fn headers(&self) -> &HeaderPair {
        self.headers.get_or_init(|| HeaderPair::read(&self.location))
    }

    /// Where the header and its spare are of two volumes, the stored names decide between them. If there are none, and
    /// only the spare's volume `is_known`, this gives a scan in which the spare counts.
    pub fn preferring_known_spare(mut self, is_known: impl Fn(Lineage) -> bool) -> Option<Self> {
        let [header, spare] = self.headers().files().map(|file| file.header().map(Header::lineage));
        let (header, spare) =
            header.zip(spare).filter(|(header, spare)| header.volume_id != spare.volume_id)?;
        if self.has_stored_names().ok()? || is_known(header) || !is_known(spare) {
            return None;
        }
        let headers = self.headers.take()?.without_header().into();
        Some(Self { headers, ..self })
    }

    /// The conflict copies and backups beside the native header.
    pub fn header_copies(&self) -> Result<HeaderCopies> {
        match self.location.outside_header() {
            Some(_) => HeaderCopies::beside_header(&self.location, self.headers()),
            None => Ok(HeaderCopies::among(&self.location, self.headers(), self.own_names_in_reach()?)),
        }
    }

    /// The keys that have a header or spare in the folder. `None` is the key without a name.
    pub fn keys(&self) -> Result<BTreeSet<Option<KeyName>>> {
        Ok(self.own_names()?.iter().filter_map(KeyName::of_header).collect())
    }

    /// Those [keys](Self::keys) that are not the location's, sorted.
    pub fn other_keys(&self) -> Result<Vec<Option<KeyName>>> {
        let mut keys = self.keys()?;
        if self.location.outside_header().is_none() {
            keys.remove(&self.location.name().cloned());
        }
        Ok(keys.into_iter().collect())
    }

    /// Whether some key's mount has an intent log here, be that mount alive or dead.
    pub fn has_intent_log(&self) -> Result<bool> {
        Ok(self.own_names()?.iter().any(is_intent_log))
    }

    /// Which of the [other keys](Self::other_keys) `key` is, as far as this user can read their headers.
    pub(crate) fn other_name_of(&self, key: &VolumeKey) -> Result<Option<Option<KeyName>>> {
        Ok(self.other_keys()?.into_iter().find(|name| self.headers_of(name.clone()).verify(key).is_some()))
    }

    /// Reads the header in the folder that has this name.
    pub(super) fn headers_of(&self, name: Option<KeyName>) -> HeaderPair {
        HeaderPair::read(&self.location.with_header(None).with_name(name))
    }

    /// The keys that a rekey has retired, the latest first. There are none if the header is lost or not `key`'s.
    pub fn retired_keys(&self, key: &Key) -> Vec<VolumeKey> {
        let retired = || self.headers().active().ok()??.retired_keys(key.native()?).ok();
        retired().unwrap_or_default()
    }

    /// What a search for strays must know of the volume that `key` opens.
    pub fn layout(&self, key: &Key) -> VolumeLayout {
        let container = ContainerNames::of(&self.location, key);
        VolumeLayout { container, ..VolumeLayout::new(&self.location, key.naming(), &self.retired_keys(key)) }
    }

    /// The unencrypted entries among the first 10,000 of the root, or 1,000 with plain names, sorted.
    pub fn unencrypted_entries(&self, layout: &VolumeLayout) -> Result<Vec<PathBuf>> {
        Ok(layout.unencrypted_among(self.root(), self.first_names()?))
    }

    pub(crate) fn sample(&self) -> Result<RootSample<'_>> {
        Ok(RootSample { dir: self.root(), names: self.first_names()? })
    }

    /// The first [`ROOT_SAMPLE_LEN`] names.
    pub(crate) fn first_names(&self) -> Result<&[StoredName]> {
        cached(&self.first_names, || self.list()?.take(ROOT_SAMPLE_LEN).collect())
    }

    /// All names that could be those of headers, their copies, markers or intent logs.
    pub(crate) fn own_names(&self) -> Result<&[StoredName]> {
        cached(&self.own_names, || {
            self.all_names()?.filter(|name| name.as_ref().map_or(true, is_own)).collect()
        })
    }

    /// The same, but none in a folder that has gone or that this user may only search.
    pub(super) fn own_names_in_reach(&self) -> Result<&[StoredName]> {
        match self.own_names() {
            Err(error) if error.io_kind().is_some_and(is_out_of_reach) => Ok(&[]),
            names => names,
        }
    }

    fn list(&self) -> Result<impl Iterator<Item = Result<StoredName>>> {
        let dir = self.location.dir();
        Ok(self.root.names().map_err(Diagnostic::at(dir))?.map(move |name| name.map_err(Diagnostic::at(dir))))
    }

    /// A root that is larger than the sample is listed again for this.
    pub(crate) fn all_names(&self) -> Result<impl Iterator<Item = Result<StoredName>>> {
        let (kept, again) = match self.first_names()? {
            whole if whole.len() < ROOT_SAMPLE_LEN => (whole, None),
            _ => (&[][..], Some(self.list()?)),
        };
        Ok(kept.iter().cloned().map(Ok).chain(again.into_iter().flatten()))
    }
}

fn cached<T>(cell: &OnceCell<Vec<T>>, list: impl FnOnce() -> Result<Vec<T>>) -> Result<&[T]> {
    Ok(match cell.get() {
        Some(names) => names,
        None => list().map(|listed| cell.get_or_init(|| listed))?,
    })
}

/// Case is ignored, since on some storage a name in another case takes the header's place.
fn is_own(name: &StoredName) -> bool {
    name.as_bytes().get(..OWN_PREFIX.len()).is_some_and(|front| front.eq_ignore_ascii_case(OWN_PREFIX))
        || is_intent_log(name)
}

pub(super) fn is_out_of_reach(kind: ErrorKind) -> bool {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    matches!(kind, NotFound | NotADirectory | InvalidFilename | PermissionDenied)
}

pub(super) fn no_volume(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("there is no volume in {}", escape(dir)),
        "check the path, or create one with `cryptfs init`; a header kept elsewhere needs --header",
    )
    .with_cause(Cause::NoVolume(Vec::new()))
}
