//! Looking through the top level of a lower folder.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use cryptfs_format::VolumeKey;
use cryptfs_format::name::{self, MAX_REST_LEN, NameCipher};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::disk::Links;
use crate::entries::Kind;
use crate::tally::Tally;
use crate::{Error, KeyName, Location, disk, gocryptfs};

/// How many entries a look that only informs may cost.
pub const GLANCE: usize = 10_000;

/// What the stored names in a folder say of a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    OpensOne,
    OpensNone,
    NoStoredNames,
}

/// A lower folder that exists.
#[derive(Debug)]
pub struct Folder<'a> {
    path: &'a Path,
    fd: OwnedFd,
}

impl<'a> Folder<'a> {
    /// Gives `None` if there is nothing at `path`.
    pub fn open(path: &'a Path) -> Result<Option<Self>, Error> {
        match rustix::fs::openat(CWD, path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        {
            Ok(fd) => Ok(Some(Self { path, fd })),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(Error::at(path)(errno)),
        }
    }

    pub fn existing(path: &'a Path) -> Result<Self, Error> {
        Self::open(path)?.ok_or_else(|| Error::NoVolume { dir: path.into(), name: None, keys: Vec::new() })
    }

    fn entries(&self) -> Result<impl Iterator<Item = Result<(Kind, OsString), Error>>, Error> {
        let names = names(self.fd.as_fd()).map_err(Error::at(self.path))?;
        Ok(names.map(|name| name.map(|name| (Kind::of(name.as_bytes()), name)).map_err(Error::at(self.path))))
    }

    pub fn has_stored_names(&self) -> Result<bool, Error> {
        for entry in self.entries()? {
            if entry?.0 == Kind::Stored {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The keys that have a header or spare here, sorted.
    pub fn keys(&self) -> Result<Vec<Option<KeyName>>, Error> {
        let mut keys = BTreeSet::new();
        for entry in self.entries()? {
            keys.extend(KeyName::of_header(entry?.1.as_bytes()));
        }
        Ok(keys.into_iter().collect())
    }

    /// Refuses a folder in which `new` cannot be made.
    ///
    /// A named key joins any others. The key without a name joins only named ones that have no files yet,
    /// since any file could be its own, from a header that was lost.
    pub fn check_room_for(&self, new: &Location) -> Result<(), Error> {
        let (mut clear, mut in_transit, mut is_shared) = (None, None, false);
        for (seen, entry) in self.entries()?.enumerate() {
            let (kind, name) = entry?;
            let is_neighbour = || {
                new.name.is_some()
                    || (new.header.is_none() && matches!(KeyName::of_header(name.as_bytes()), Some(Some(_))))
            };
            match kind {
                Kind::Header | Kind::Stored if is_neighbour() => is_shared = true,
                Kind::Header | Kind::Stored => {
                    return Err(Error::VolumeExists { found: self.path.join(name) });
                }
                Kind::Clear if gocryptfs::names::is_reserved(name.as_bytes()) => {
                    return Err(Error::VolumeExists { found: self.path.join(name) });
                }
                Kind::Clear => clear = clear.or(Some(name)),
                Kind::InTransit => in_transit = in_transit.or(Some(name)),
                Kind::Housekeeping => {}
            }
            if clear.is_some() && seen >= GLANCE {
                break;
            }
        }
        // Files come and go in a folder that is in use.
        let occupant = clear.or(in_transit.filter(|_| !is_shared || new.name.is_none()));
        occupant.map_or(Ok(()), |example| Err(Error::NotEmpty { dir: self.path.into(), example }))
    }

    /// Reads on until a name opens, since any number of another key's names may come first.
    pub fn judge(&self, key: &VolumeKey) -> Result<Verdict, Error> {
        let cipher = NameCipher::new(&key.master, key.name_limit);
        let mut verdict = Verdict::NoStoredNames;
        for entry in self.entries()? {
            let (kind, name) = entry?;
            if self.opens(&cipher, name.as_bytes()) {
                return Ok(Verdict::OpensOne);
            }
            if is_stored_entry(kind, &name) {
                verdict = Verdict::OpensNone;
            }
        }
        Ok(verdict)
    }

    pub fn tally(&self, key: Option<&VolumeKey>) -> Result<Tally, Error> {
        let cipher = key.map(|key| NameCipher::new(&key.master, key.name_limit));
        let mut tally = Tally::default();
        for entry in self.entries()? {
            let (kind, name) = entry?;
            if !is_stored_entry(kind, &name) {
                continue;
            }
            if cipher.as_ref().is_some_and(|cipher| self.opens(cipher, name.as_bytes())) {
                tally.opened += 1;
            } else {
                tally.add_other(name.as_bytes());
            }
        }
        Ok(tally)
    }

    fn opens(&self, cipher: &NameCipher, stored: &[u8]) -> bool {
        let rest = || {
            let side = name::side_file(stored)?;
            disk::read_regular(
                self.fd.as_fd(),
                OsStr::from_bytes(&side).as_ref(),
                Links::Refuse,
                MAX_REST_LEN,
            )
            .ok()?
        };
        cipher.open(stored).is_ok() || rest().is_some_and(|rest| cipher.open_long(stored, &rest).is_ok())
    }
}

/// A side file does not count: it can outlive its entry, and no key opens it then.
pub fn is_stored_entry(kind: Kind, name: &OsStr) -> bool {
    kind == Kind::Stored
        && name::entry_of_side_file(name.as_bytes()).is_none()
        && name::original_of_side_copy(name.as_bytes()).is_none()
}

fn names(dir: BorrowedFd<'_>) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
    Ok(disk::names(dir)?.map(|name| name.map(OsString::from_vec)))
}
