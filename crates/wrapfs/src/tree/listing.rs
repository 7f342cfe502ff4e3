//! Lists a folder, a reply at a time.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering;

use lowerfs::{DirReader, Identity, RawEntry, Widening};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::folder::Folder;
use super::node::{FolderPart, NodeId};
use super::{Entry, Notice, Tree, table};
use crate::{Layer, StoredName};

/// One program's progress through a folder. The lower folder is opened only if the kernel has no
/// cached listing.
#[derive(Default)]
pub(crate) struct Listing {
    reader: Option<DirReader>,
    /// Whether nobody has listed the folder before, so that what lies below is likely not cached.
    is_first: bool,
}

/// How much a listing tells of each entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    Names,
    Entries,
}

pub(crate) struct Listed<'a> {
    pub(crate) name: &'a OsStr,
    pub(crate) inode: u64,
    pub(crate) kind: FileType,
    /// Where the listing goes on. These are the lower folder's own positions, which hold across
    /// openings and changes as well as its do. In shared mode they hold for one opening.
    pub(crate) next: u64,
    /// A counted lookup. `None` for [`Detail::Names`], for `.` and `..`, and where the entry cannot be looked at.
    pub(crate) entry: Option<Entry>,
}

impl<L: Layer> Tree<L> {
    /// Offers entries from `position` on until `take` refuses one. It goes on past hidden ones
    /// however many there are, since an empty reply would end the listing.
    pub(crate) fn list(
        &self,
        id: NodeId,
        listing: &mut Listing,
        position: u64,
        detail: Detail,
        take: &mut dyn FnMut(&Listed<'_>) -> bool,
    ) -> Result<()> {
        let folder = self.folder(self.node(id)?)?;
        let resumed = listing.reader.take_if(|reader| position != 0 && reader.resume_at(position));
        let reader = match resumed {
            Some(reader) => reader,
            None if self.is_shared() => {
                let mut reader = self.making_room(|| DirReader::whole(folder.as_fd(), self.atime_flag))?;
                folder.assume_entries(reader.at_hand().flat_map(|raw| StoredName::new(&*raw.name)).collect());
                reader.resume_at(position);
                reader
            }
            None => self.making_room(|| {
                DirReader::open(folder.as_fd(), position, self.atime_flag, Widening::Always)
            })?,
        };
        let reader = listing.reader.insert(reader);
        let part = folder.node.folder.as_ref().ok_or(Errno::NOTDIR)?;
        if position == 0 {
            listing.is_first = !part.was_listed.swap(true, Ordering::Relaxed) && !self.is_shared();
        }
        let is_first = listing.is_first;
        let mut subfolders = Vec::new();
        let mut taken = 0;
        let mut take = |listed: &Listed<'_>| {
            let fits = take(listed);
            taken += u32::from(fits);
            fits
        };
        let result = (|| {
            while let Some(raw) = reader.peek()?
                && self.offer(&folder, raw, detail, &mut take)?
            {
                if is_first && raw.kind == FileType::Directory {
                    subfolders.extend(StoredName::new(raw.name.as_slice()));
                }
                reader.advance();
            }
            Ok(())
        })();
        if is_first && (position == 0 || !subfolders.is_empty()) {
            self.scout.listed(&folder.fd, subfolders);
        }
        // The next request then opens the folder again, at its position.
        listing.reader.take_if(|reader| reader.fd().is_some_and(crate::descriptors::is_reserved));
        // Lookups have been counted for what was taken, so that must be sent. The error comes
        // again with the next request.
        if taken > 0 { Ok(()) } else { result }
    }

    /// To be asked when a listing begins. If so, the kernel must drop what it has of the folder.
    ///
    /// It checks a cached listing against the folder only once that is complete, and only for a program at its start.
    /// So a program that begins after a change could be served the rest from what another had read before it.
    pub(crate) fn may_have_outdated_part(&self, id: NodeId) -> bool {
        let take = |part: &FolderPart<L>| part.has_changed.swap(false, Ordering::Relaxed);
        !self.is_shared() && self.node(id).is_ok_and(|node| node.folder.as_deref().is_some_and(take))
    }

    /// A listing has ended that the kernel caches whether or not it should.
    pub(crate) fn listed_unasked(&self, id: NodeId) {
        if !self.is_watched(id) {
            (self.notify)(Notice::Contents(id));
        }
    }

    /// Returns whether to go on.
    fn offer(
        &self,
        folder: &Folder<'_, L>,
        raw: &RawEntry,
        detail: Detail,
        take: &mut dyn FnMut(&Listed<'_>) -> bool,
    ) -> Result<bool> {
        let inode = table::inode_number(
            Identity { inode: raw.inode, ..folder.node.identity },
            self.root.identity.device,
        );
        let bare =
            Listed { name: OsStr::from_bytes(&raw.name), inode, kind: raw.kind, next: raw.next, entry: None };
        let Ok(stored) = StoredName::new(raw.name.as_slice()) else { return Ok(take(&bare)) };
        let Some(name) = &folder.clear_name(&stored)? else { return Ok(true) };
        if detail == Detail::Names {
            let look = || folder.status_of(&stored).ok().flatten().map_or(raw.kind, |status| status.kind);
            let kind = if raw.kind == FileType::Unknown { look() } else { raw.kind };
            return Ok(take(&Listed { name, kind, ..bare }));
        }
        match self.entry_at(folder, &stored) {
            Ok(None) => Ok(true),
            Ok(Some(entry)) => {
                let fits = take(&Listed {
                    name,
                    inode: entry.inode,
                    kind: entry.status.kind,
                    entry: Some(entry),
                    ..bare
                });
                if !fits {
                    self.forget(entry.id, 1);
                }
                Ok(fits)
            }
            // A folder can be readable without being searchable.
            Err(_) => Ok(take(&Listed { name, ..bare })),
        }
    }
}
