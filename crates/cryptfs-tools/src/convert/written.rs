//! Tells the clear entries and xattrs that `decrypt` has put in the root from those that were there before it.
//!
//! A name mostly tells. The marker lists the exceptions: a stray with an ordinary name, and a file of the volume with
//! the name of a sync tool's or another key's.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::marker::PathHash;
use cryptfs_format::name::is_litter;
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::names::NameKind;
use lowerfs::{StoredName, known_name, xattr};

use super::marker::MoveMarker;
use crate::layered::{EntryName, LayeredDir, LayeredTree};

/// The exceptions, and for any other kind of move none.
#[derive(Clone)]
pub(super) struct WrittenNames(BTreeSet<PathHash>);

impl WrittenNames {
    /// Looks through the root of `source`, in which `decrypt` has yet to write.
    pub(super) fn foresee(source: &LayeredTree) -> io::Result<Self> {
        let (root, mut strays, mut own) = (&source.root, BTreeSet::new(), Vec::new());
        for stored in root.lower.names()? {
            let stored = stored?;
            match source.classify(root, &stored)? {
                EntryName::Clear(clear) => {
                    let clear = known_name(clear.as_bytes());
                    own.push((PathHash::of_entry_exception(clear.as_bytes()), is_ordinary(&clear)));
                }
                _ if is_ordinary(&stored) => {
                    _ = strays.insert(PathHash::of_entry_exception(stored.as_bytes()))
                }
                _ => {}
            }
        }
        let file = root.as_file();
        for stored in xattr::names(&file)? {
            match file.xattr(&stored) {
                _ if !stored.starts_with(b"user.") => {}
                Ok(Some((clear, _))) => {
                    own.push((PathHash::of_xattr_exception(&clear), !file.looks_like_encrypted_xattr(&clear)))
                }
                _ if file.looks_like_encrypted_xattr(&stored) => {}
                _ => _ = strays.insert(PathHash::of_xattr_exception(&stored)),
            }
        }
        // A stray with the name of one of the volume's entries may come to hold its data, so it counts as written.
        for (name, is_ordinary) in own {
            _ = if is_ordinary { strays.remove(&name) } else { strays.insert(name) };
        }
        Ok(Self(strays))
    }

    pub(super) fn save(&self, marker: &MoveMarker) -> Result<()> {
        let hashes = Vec::from_iter(self.0.iter().flat_map(|hash| hash.to_bytes()));
        marker.add_note(PathHash::of_exceptions(), &hashes)
    }

    pub(super) fn read(marker: &MoveMarker) -> Result<Self> {
        let hashes = marker.note(PathHash::of_exceptions())?;
        Ok(Self(hashes.as_chunks().0.iter().copied().map(PathHash::from_bytes).collect()))
    }

    pub(super) fn has_entry(&self, name: &StoredName) -> bool {
        is_ordinary(name) != self.0.contains(&PathHash::of_entry_exception(name.as_bytes()))
    }

    /// `root` is under the volume's layer.
    pub(super) fn has_xattr(&self, name: &[u8], root: &LayeredDir) -> bool {
        root.as_file().looks_like_encrypted_xattr(name)
            == self.0.contains(&PathHash::of_xattr_exception(name))
    }
}

fn is_ordinary(name: &StoredName) -> bool {
    NameKind::of(name) == NameKind::Clear || is_litter(name.as_bytes())
}
