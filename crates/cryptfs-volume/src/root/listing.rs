//! One pass through a root folder, made as far as it is needed, in memory that does not grow with the volume.

use std::cell::{Cell, OnceCell};
use std::io;

use cryptfs_format::intent;
use lowerfs::{Dir, Entries, StoredName};
use rustix::io::Errno;

use crate::names::ROOT_SAMPLE_LEN;

/// How the names of headers, their copies and markers begin.
const OWN_PREFIX: &[u8] = b"cryptfs";

type CachedNames = OnceCell<Result<Vec<StoredName>, Errno>>;

pub(crate) struct RootListing {
    dir: Dir,
    first: CachedNames,
    /// Where the pass goes on after `first`.
    rest: Cell<Option<Entries>>,
    own: CachedNames,
}

impl RootListing {
    pub(super) fn new(dir: Dir) -> Self {
        Self { dir, first: CachedNames::new(), rest: Cell::new(None), own: CachedNames::new() }
    }

    pub(super) fn dir(&self) -> &Dir {
        &self.dir
    }

    /// The first [`ROOT_SAMPLE_LEN`] names.
    pub(super) fn first(&self) -> io::Result<&[StoredName]> {
        cached(&self.first, || {
            let mut entries = self.dir.entries()?;
            let first = entries.by_ref().take(ROOT_SAMPLE_LEN).map(|entry| Ok(entry?.name)).collect();
            self.rest.set(Some(entries));
            first
        })
    }

    /// All names that could be those of headers, their copies, markers or intent logs.
    pub(crate) fn own(&self) -> io::Result<&[StoredName]> {
        cached(&self.own, || {
            let first = self.first()?.iter().filter(|name| is_own(name)).cloned().map(Ok);
            let rest = self.rest.take().into_iter().flatten().map(|entry| Ok(entry?.name));
            first.chain(rest.filter(|name| name.as_ref().map_or(true, is_own))).collect()
        })
    }

    /// Every name. A root that is larger than [`first`](Self::first) is listed again for this.
    pub(super) fn all(&self) -> io::Result<impl Iterator<Item = io::Result<StoredName>>> {
        let (kept, again) = match self.first()? {
            whole if whole.len() < ROOT_SAMPLE_LEN => (whole, None),
            _ => (&[][..], Some(self.dir.names()?)),
        };
        Ok(kept.iter().cloned().map(Ok).chain(again.into_iter().flatten()))
    }
}

fn cached(
    names: &CachedNames,
    list: impl FnOnce() -> io::Result<Vec<StoredName>>,
) -> io::Result<&[StoredName]> {
    let list = || list().map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO));
    names.get_or_init(list).as_deref().map_err(|&errno| errno.into())
}

/// Case is ignored, since on some storage a name in another case takes the header's place.
fn is_own(name: &StoredName) -> bool {
    let name = name.as_bytes();
    name.get(..OWN_PREFIX.len()).is_some_and(|front| front.eq_ignore_ascii_case(OWN_PREFIX))
        || name.starts_with(intent::PREFIX.as_bytes())
}
