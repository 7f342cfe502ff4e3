//! Answers LOOKUP, READDIR and READDIRPLUS, and keeps the directories that programs have open.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::io::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fuser::{FopenFlags, INodeNo, ReplyDirectory, ReplyDirectoryPlus, ReplyEntry};
use parking_lot::Mutex;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::access::Principal;
use super::convert::{self, EntryOut};
use super::reply::SendResult;
use super::request::FuseRequest;
use super::scheduler::RequestCost;
use crate::Layer;
use crate::tree::{DirStream, HandleId, Invalidation, ListedEntry, ListingDetail, NodeId, Tree};

/// What the kernel sends for a directory that it has opened without OPENDIR.
const NO_HANDLE: HandleId = HandleId(0);

type SharedStream = Arc<Mutex<DirStream>>;

impl<L: Layer> FuseRequest<'_, L> {
    /// The kernel looks `.` and `..` up only to open a file handle. That may take a search, which must not hold up a lock.
    pub(super) fn lookup_for_handle(&self, name: &OsStr, reply: ReplyEntry) {
        let find = if name == "." { Tree::lookup_by_id } else { Tree::lookup_parent };
        self.dispatch(RequestCost::Heavy, || {
            reply.send(self.attempt(|| {
                let _in_flight = self.admit(Principal::Reader)?;
                find(self.tree, self.node, &|| self.mount.barrier.enter().map(drop))
            }));
        });
    }

    /// A caller without a permit gets here only from inside the view, and is told only what the kernel already has cached.
    /// If that were refused, the kernel would drop the dentry for everyone, with all that is mounted below it.
    pub(super) fn lookup(&self, name: &OsStr) -> Result<EntryOut> {
        let tree = self.tree;
        let found = tree.lookup(self.node, name);
        if self.mount.permits.check(self.header, Principal::Reader).is_err() {
            let entry = found.ok().flatten().ok_or(Errno::ACCESS)?;
            if tree.lookups(entry.id) > 1 {
                return Ok(EntryOut::new(&entry));
            }
            tree.forget(entry.id, 1);
            return Err(Errno::ACCESS.into());
        }
        self.mount.idle.note_use();
        Ok(match found? {
            Some(entry) => EntryOut::new(&entry),
            None => EntryOut::negative(FileType::Unknown, tree.negative_ttl(self.node)),
        })
    }
}

pub(super) struct DirHandles {
    last_handle: AtomicU64,
    open: Mutex<HashMap<HandleId, SharedStream>>,
    /// Unfinished listings without a handle, least recently used first. All programs that list a directory share one. It
    /// starts again whenever one of them does, so a program that reads from the start gets nothing from before that.
    anonymous: Mutex<VecDeque<(NodeId, SharedStream)>>,
    /// Each may hold a descriptor. One that has been dropped is reopened at its offset.
    max_anonymous: usize,
    /// Lookups that the kernel is about to forget, and that the tree never counted.
    uncounted_lookups: Mutex<HashMap<NodeId, u64>>,
}

impl DirHandles {
    pub(super) fn new(max_anonymous: usize) -> Self {
        let (open, anonymous, uncounted_lookups) = Default::default();
        Self { last_handle: AtomicU64::new(NO_HANDLE.0), open, anonymous, max_anonymous, uncounted_lookups }
    }

    pub(super) fn open<L: Layer>(&self, tree: &Tree<L>, dir: NodeId) -> (HandleId, FopenFlags) {
        let handle = HandleId(self.last_handle.fetch_add(1, Ordering::Relaxed) + 1);
        self.open.lock().insert(handle, Arc::default());
        let cached = FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE;
        (handle, if tree.is_watched(dir) { cached } else { FopenFlags::empty() })
    }

    pub(super) fn close(&self, handle: HandleId) {
        self.open.lock().remove(&handle);
    }

    pub(super) fn readdir<L: Layer>(
        &self,
        request: &FuseRequest<'_, L>,
        at: (HandleId, u64),
        reply: ReplyDirectory,
    ) {
        self.answer(request, at, ListingDetail::Names, reply, |listed, reply| {
            !reply.add(INodeNo(listed.inode), listed.next, convert::file_type(listed.kind), listed.name)
        });
    }

    pub(super) fn readdirplus<L: Layer>(
        &self,
        request: &FuseRequest<'_, L>,
        at: (HandleId, u64),
        reply: ReplyDirectoryPlus,
    ) {
        self.answer(request, at, ListingDetail::Attributes, reply, |listed, reply| {
            // fuser sends one number as both node ID and inode number.
            let Some(entry) = listed.attrs.filter(|entry| entry.id.0 == entry.inode) else {
                let fits = self.add_without_node(listed, reply);
                if let Some(entry) = listed.attrs.filter(|_| fits) {
                    request.tree.forget(entry.id, 1);
                }
                return fits;
            };
            add(listed, &EntryOut::new(&entry), reply)
        })
    }

    /// How many of the lookups that the kernel forgets were counted by the tree.
    pub(super) fn counted_lookups(&self, id: NodeId, lookups: u64) -> u64 {
        let mut uncounted = self.uncounted_lookups.lock();
        let pending = uncounted.remove(&id).unwrap_or(0);
        if pending > lookups {
            uncounted.insert(id, pending - lookups);
        }
        lookups.saturating_sub(pending)
    }

    /// `add` puts an entry into the reply, and returns whether it fitted.
    fn answer<L: Layer, R: SendResult<()>>(
        &self,
        request: &FuseRequest<'_, L>,
        (handle, offset): (HandleId, u64),
        detail: ListingDetail,
        mut reply: R,
        add: impl Fn(&ListedEntry<'_>, &mut R) -> bool,
    ) {
        let (dir, tree) = (request.node, request.tree);
        request.dispatch(RequestCost::Light, || {
            if offset == 0 && tree.take_outdated_listing(dir) {
                // Unlike a file's, a directory's pages are not locked while a request about them is unanswered.
                request.mount.device.invalidate(Invalidation::Data(dir));
            }
            let result = request.attempt(|| {
                let _in_flight = request.admit(Principal::Reader)?;
                let stream = match handle {
                    NO_HANDLE => self.anonymous_stream(dir),
                    _ => self.open.lock().get(&handle).cloned().ok_or(Errno::BADF)?,
                };
                let mut is_at_end = true;
                let result = tree.list(dir, &mut stream.lock(), offset, detail, &mut |listed| {
                    is_at_end = false;
                    add(listed, &mut reply)
                });
                if handle == NO_HANDLE && is_at_end {
                    self.anonymous.lock().retain(|(_, other)| !Arc::ptr_eq(other, &stream));
                    tree.listed_without_handle(dir);
                }
                result
            });
            reply.send(result);
        });
    }

    fn anonymous_stream(&self, dir: NodeId) -> SharedStream {
        let mut streams = self.anonymous.lock();
        let found = streams.iter().rposition(|(other, _)| *other == dir).and_then(|at| streams.remove(at));
        let stream = found.map(|(_, stream)| stream).unwrap_or_default();
        if streams.len() == self.max_anonymous {
            streams.pop_front();
        }
        streams.push_back((dir, Arc::clone(&stream)));
        stream
    }

    /// Given an impossible size, the kernel lists the entry with its inode number, makes no inode
    /// for it, and sends a FORGET for that number. It passes over `.` and `..` before that check.
    fn add_without_node(&self, listed: &ListedEntry<'_>, reply: &mut ReplyDirectoryPlus) -> bool {
        let mut entry = EntryOut::negative(listed.kind, Duration::ZERO);
        entry.attr.ino = INodeNo(listed.inode);
        entry.attr.size = u64::MAX;
        let fits = add(listed, &entry, reply);
        if fits && listed.inode != 0 && listed.name != "." && listed.name != ".." {
            *self.uncounted_lookups.lock().entry(NodeId(listed.inode)).or_default() += 1;
        }
        fits
    }
}

/// Returns whether the entry fitted.
fn add(listed: &ListedEntry<'_>, entry: &EntryOut, reply: &mut ReplyDirectoryPlus) -> bool {
    let EntryOut { attr, generation, attr_ttl, entry_ttl } = entry;
    !reply.add_with_ttls(attr.ino, listed.next, listed.name, attr_ttl, entry_ttl, attr, *generation)
}
