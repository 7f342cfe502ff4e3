//! Finding an existing volume's header and getting its key. Nothing here writes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_format::header::{Header, SlotIndex, UnlockError};
use cryptfs_format::{Passphrase, VolumeKey};

use crate::header_file::{load, unusable};
use crate::keys::{Credentials, Lineage, Member, Outcome, Refusal};
use crate::neighbours::Neighbours;
use crate::survey::{Folder, Verdict};
use crate::{Error, HeaderFault, Location, Secrets, disk, memory, recognise};

/// A native volume with a sound header, still locked.
#[derive(Debug)]
pub struct Volume {
    location: Location,
    header: Header,
    spare: Option<SpareInUse>,
}

/// Says that the spare stands in for the header.
#[derive(Debug)]
pub struct SpareInUse {
    /// The header that is of no use.
    pub header: PathBuf,
    /// What is wrong with it.
    pub fault: HeaderFault,
    /// The spare.
    pub spare: PathBuf,
}

impl Volume {
    /// Reads the header, or its spare if the header is missing or damaged.
    pub fn open(location: &Location) -> Result<Self, Error> {
        Folder::existing(&location.dir)?;
        Self::read(location)
    }

    /// The same without a look at the folder, which an outside header does not need.
    pub fn read(location: &Location) -> Result<Self, Error> {
        let (path, spare) = (location.header_path(), location.spare_path());
        let volume = |header, spare| Ok(Self { location: location.clone(), header, spare });
        let fault = match load(&path)? {
            Ok(header) => return volume(header, None),
            Err(fault) => fault,
        };
        match (fault, load(&spare)?) {
            (fault, Ok(header)) => volume(header, Some(SpareInUse { header: path, fault, spare })),
            (HeaderFault::Missing, Err(HeaderFault::Missing)) => Err(absence(location)?),
            (HeaderFault::Missing, Err(fault)) => {
                Err(namesake(location, &spare).unwrap_or_else(|| unusable(spare, fault)))
            }
            (fault, Err(_)) => Err(namesake(location, &path).unwrap_or_else(|| unusable(path, fault))),
        }
    }

    /// Why the spare was read instead of the header, if it was.
    pub fn spare_in_use(&self) -> Option<&SpareInUse> {
        self.spare.as_ref()
    }

    /// Fails if [`unlock`](Self::unlock) is sure to run out of memory, so that nobody need type a
    /// passphrase to learn it.
    pub fn check_memory(&self) -> Result<(), Error> {
        let needed = self.header.least_memory();
        if memory::has(needed) { Ok(()) } else { Err(Error::OutOfMemory { needed }) }
    }

    /// The key that `passphrase` gives.
    pub fn unlock(&self, passphrase: &Passphrase) -> Result<VolumeKey, Error> {
        self.open_slot(passphrase).map(|(_, key)| key)
    }

    /// Its volume and generation, which nothing vouches for without the key.
    pub fn lineage(&self) -> Lineage {
        self.header.lineage()
    }

    /// Its slots as the header claims them, without their public keys and fingerprints.
    pub fn claimed_members(&self) -> Vec<Member> {
        self.header.members(None)
    }

    /// Its slots. Fails if the header is not `key`'s.
    pub fn members(&self, key: &VolumeKey) -> Result<Vec<Member>, Error> {
        Ok(self.header_of(key)?.members(Some(key)))
    }

    /// The keys of earlier generations, the latest first. Fails if the header is not `key`'s.
    pub fn retired_keys(&self, key: &VolumeKey) -> Result<Vec<VolumeKey>, Error> {
        Ok(self.header_of(key)?.retired_keys(key))
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn header_of(&self, key: &VolumeKey) -> Result<&Header, Error> {
        self.header
            .verify(key.master.clone())
            .map(|_| &self.header)
            .map_err(|_| Refusal::OtherKey.at(&self.path()))
    }

    pub fn open_slot(&self, passphrase: &Passphrase) -> Outcome {
        let path = self.path();
        let opened = self.header.open_slot(passphrase, memory::available()).map_err(|error| match error {
            UnlockError::WrongPassphrase => Error::WrongPassphrase { path },
            UnlockError::NotAuthentic => Error::HeaderDamaged { path, fault: HeaderFault::NotAuthentic },
            UnlockError::OutOfMemory(cause) => cause.into(),
        });
        self.vet(opened?)
    }

    /// The key that `credentials` give, and the slot that they open.
    pub fn open_with<S: Secrets>(
        &self,
        credentials: &mut Credentials<'_, S>,
    ) -> Result<(Member, VolumeKey), S::Error> {
        let (slot, key) = self.vet(credentials.open(&self.header, &self.path())??)?;
        Ok((self.header.members(Some(&key)).swap_remove(slot.0), key))
    }

    /// Like [`open_with`](Self::open_with), but also turns to the spare if the header is well formed and yet
    /// not this volume's. A mount must not do that, as the spare could be an old one that was put back.
    pub fn open_for_check<S: Secrets>(
        &self,
        credentials: &mut Credentials<'_, S>,
    ) -> Result<VolumeKey, S::Error> {
        let first =
            credentials.open(&self.header, &self.path())?.and_then(|(_, key)| self.unless_foreign(key));
        let Some(spare) = self.other_spare() else { return Ok(first?) };
        let lead = match &first {
            Ok(key) if self.owns(&spare, key) => 0,
            Ok(key) => self.lead(key)?,
            Err(_) => -1,
        };
        if lead >= 0 {
            return Ok(first?);
        }
        match credentials.open(&spare, &self.location.spare_path())? {
            // If the header is authentic too, this secret has been taken out of it on purpose.
            Ok((_, key)) if self.header_of(&key).is_err() && self.lead(&key)? > lead => Ok(key),
            _ => Ok(first?),
        }
    }

    /// Refuses the key of a header that is in the wrong place.
    fn vet(&self, (slot, key): (SlotIndex, VolumeKey)) -> Outcome {
        let key = self.unless_foreign(key)?;
        // Another volume's header has been copied over this one's. New files would get its key.
        if self.other_spare().is_some_and(|spare| !self.owns(&spare, &key)) && self.lead(&key)? < 0 {
            return Err(self.foreign());
        }
        Ok((slot, key))
    }

    fn unless_foreign(&self, key: VolumeKey) -> Result<VolumeKey, Error> {
        if self.is_foreign(&key)? { Err(self.foreign()) } else { Ok(key) }
    }

    fn foreign(&self) -> Error {
        Error::ForeignHeader { path: self.path(), dir: self.location.dir.clone() }
    }

    /// `key` and the one before it, which the spare and the files still have if a change of key was cut off.
    fn recent_keys(&self, key: &VolumeKey) -> impl Iterator<Item = VolumeKey> {
        [key.clone()].into_iter().chain(self.header.retired_keys(key).into_iter().take(1))
    }

    fn owns(&self, spare: &Header, key: &VolumeKey) -> bool {
        self.recent_keys(key).any(|key| spare.verify(key.master).is_ok())
    }

    /// The copy that was read.
    pub fn path(&self) -> PathBuf {
        self.spare.as_ref().map_or_else(|| self.location.header_path(), |used| used.spare.clone())
    }

    /// The spare, if it is well formed and differs from the header.
    fn other_spare(&self) -> Option<Header> {
        load(&self.location.spare_path()).ok()?.ok().filter(|spare| spare.to_text() != self.header.to_text())
    }

    fn lead(&self, key: &VolumeKey) -> Result<i64, Error> {
        Neighbours::of(&self.location)?.lead(key)
    }

    /// Only the stored names, or a header of the same key there, tie an outside header to a folder.
    pub fn is_foreign(&self, key: &VolumeKey) -> Result<bool, Error> {
        let dir = &self.location.dir;
        if self.location.header.is_none() {
            return Ok(false);
        }
        for key in self.recent_keys(key) {
            match Folder::existing(dir)?.judge(&key)? {
                Verdict::OpensOne => return Ok(false),
                Verdict::OpensNone => {}
                Verdict::NoStoredNames => return Ok(recognise::is_gocryptfs_alone(dir)),
            }
        }
        Ok(Neighbours::of(&self.location)?.owner_of(key).is_none())
    }
}

/// Tells a header that is lost from one that never was, which a caller may go on to make.
fn absence(location: &Location) -> Result<Error, Error> {
    let (path, name) = (location.header_path(), location.name.clone());
    if !crate::Lookalikes::of(location).conflicts.is_empty() {
        return Ok(Error::HeaderInConflict { path });
    }
    if location.header.is_some() {
        return Ok(Error::HeaderMissing { path, name, keys: Vec::new() });
    }
    let neighbours = Neighbours::of(location)?;
    let is_lost = match name {
        None => Folder::existing(&location.dir)?.has_stored_names()?,
        Some(_) => neighbours.leave_files_unexplained()?,
    };
    let (dir, keys) = (location.dir.clone(), neighbours.keys);
    Ok(if is_lost { Error::HeaderMissing { path, name, keys } } else { Error::NoVolume { dir, name, keys } })
}

/// On storage that ignores case, `path` may have led to a file of the user's in a folder that is no volume.
fn namesake(location: &Location, path: &Path) -> Option<Error> {
    let wanted = path.file_name().filter(|_| location.header.is_none())?.as_bytes();
    let names = disk::names(disk::open_root(&location.dir).ok()?).ok()?.map_while(Result::ok);
    let alike = Vec::from_iter(names.filter(|name| name.eq_ignore_ascii_case(wanted)));
    let [found] = &alike[..] else { return None };
    let is_volume = Folder::existing(&location.dir).ok()?.has_stored_names().ok()?;
    (found != wanted && !is_volume)
        .then(|| Error::NameTaken { path: path.into(), by: OsStr::from_bytes(found).into() })
}
