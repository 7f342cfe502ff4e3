//! Lists a directory, a reply at a time, and syncs it.

use std::ffi::OsStr;
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use lowerfs::{DirReader, Identity, RawEntry, Widening, inode};
use rustix::fs::FileType;

use crate::descriptors::is_reserved;
use crate::tree::{DirRef, Invalidation, Node, NodeAttrs, NodeId, Tree};
use crate::{Layer, StoredName};

/// One program's progress through a directory. The lower directory is opened only if the kernel has no cached listing.
#[derive(Default)]
pub(crate) struct DirStream {
    reader: Option<DirReader>,
    /// Whether nobody has listed the directory before, so that what lies below it is likely not cached.
    is_first: bool,
}

/// How much a listing tells of each entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListingDetail {
    /// As READDIR.
    Names,
    /// As READDIRPLUS.
    Attributes,
}

pub(crate) struct ListedEntry<'a> {
    pub(crate) name: &'a OsStr,
    pub(crate) inode: u64,
    pub(crate) kind: FileType,
    /// The offset at which the listing goes on. These are the lower directory's own offsets, which hold across
    /// openings and changes as well as its do. In shared mode they hold for one opening.
    pub(crate) next: u64,
    /// These count as a lookup. `None` for [`ListingDetail::Names`], for `.` and `..`, and where `statx` fails.
    pub(crate) attrs: Option<NodeAttrs>,
}

impl<L: Layer> Tree<L> {
    /// Offers entries from `position` on until `take` refuses one. It goes on past hidden ones
    /// however many there are, since an empty reply would end the listing.
    pub(crate) fn list(
        &self,
        id: NodeId,
        stream: &mut DirStream,
        position: u64,
        detail: ListingDetail,
        take: &mut dyn FnMut(&ListedEntry<'_>) -> bool,
    ) -> Result<()> {
        let dir = DirRef::open(&self.sb, self.sb.inodes.live(id)?)?;
        let resumed = stream.reader.take_if(|reader| position != 0 && reader.resume_at(position));
        let reader =
            stream.reader.insert(resumed.map_or_else(|| self.coherence.read_dir(&dir, position), Ok)?);
        if position == 0 {
            stream.is_first = dir.state().begin_listing();
        }
        let prefetcher = self.coherence.prefetcher().filter(|_| stream.is_first);
        let (mut subdirs, mut has_taken_any) = (Vec::new(), false);
        let mut take = |listed: &ListedEntry<'_>| {
            let fits = take(listed);
            has_taken_any |= fits;
            fits
        };
        let result = (|| {
            while let Some(raw) = reader.peek()?
                && self.offer(&dir, raw, detail, &mut take)?
            {
                if prefetcher.is_some() && raw.kind.is_dir() {
                    subdirs.extend(StoredName::new(raw.name.as_slice()));
                }
                reader.advance();
            }
            Ok(())
        })();
        if let Some(prefetcher) = prefetcher.filter(|_| position == 0 || !subdirs.is_empty()) {
            prefetcher.note_first_listing(&dir.fd, subdirs);
        }
        // The next request then opens the directory again, at its offset.
        stream.reader.take_if(|reader| reader.fd().is_some_and(is_reserved));
        // Lookups have been counted for what was taken, so that must be sent. The error comes
        // again with the next request.
        if has_taken_any { Ok(()) } else { result }
    }

    /// Must be asked when a listing begins. If it returns true, the kernel must drop what it has cached of the listing.
    ///
    /// The kernel checks a cached listing against the directory only once that is complete, and only for a program at its
    /// start. So a program that begins after a change could be served the rest from what another had read before it.
    pub(crate) fn take_outdated_listing(&self, id: NodeId) -> bool {
        let take = |node: Arc<Node<L>>| node.dir().is_some_and(|dir| dir.take_change_since_listing());
        self.policy().trusts_kernel_cache && self.sb.inodes.live(id).is_ok_and(take)
    }

    pub(crate) fn is_watched(&self, dir: NodeId) -> bool {
        self.sb.inodes.get(dir).is_some_and(|node| node.is_watched())
    }

    /// Must follow a listing that had no OPENDIR. The kernel caches those, even where no watch would invalidate them.
    pub(crate) fn listed_without_handle(&self, id: NodeId) {
        if !self.is_watched(id) {
            self.sb.inodes.invalidate(Invalidation::Data(id));
        }
    }

    pub(crate) fn sync_dir(&self, dir: NodeId) -> Result<()> {
        Ok(inode::sync_dir(self.sb.resolver.fd(&self.sb.inodes.live(dir)?)?, Widening::Always)?)
    }

    /// Returns whether to go on.
    fn offer(
        &self,
        dir: &DirRef<'_, L>,
        raw: &RawEntry,
        detail: ListingDetail,
        take: &mut dyn FnMut(&ListedEntry<'_>) -> bool,
    ) -> Result<bool> {
        let inode = self.sb.inodes.number_of_identity(Identity { inode: raw.inode, ..dir.node.identity });
        let name = OsStr::from_bytes(&raw.name);
        let bare = ListedEntry { name, inode, kind: raw.kind, next: raw.next, attrs: None };
        let Ok(stored) = StoredName::new(raw.name.as_slice()) else { return Ok(take(&bare)) };
        let Some(name) = &dir.clear_name(&stored)? else { return Ok(true) };
        if detail == ListingDetail::Names {
            let look = || dir.status_of(&stored).ok().flatten().map_or(raw.kind, |status| status.kind);
            let kind = if raw.kind == FileType::Unknown { look() } else { raw.kind };
            return Ok(take(&ListedEntry { name, kind, ..bare }));
        }
        match self.lookup_stored(dir, &stored) {
            Ok(None) => Ok(true),
            Ok(Some(attrs)) => {
                let (inode, kind) = (attrs.inode, attrs.status.kind);
                let fits = take(&ListedEntry { name, inode, kind, attrs: Some(attrs), ..bare });
                if !fits {
                    self.forget(attrs.id, 1);
                }
                Ok(fits)
            }
            // A directory can be readable without being searchable.
            Err(_) => Ok(take(&ListedEntry { name, ..bare })),
        }
    }
}
