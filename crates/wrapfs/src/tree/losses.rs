//! The one record of data that was lost after its writer had been told that the write worked.
//!
//! A `write` that fails is no loss, since its caller hears of it. What fails later is: a page of a mapping, or
//! data that the storage took and could not write out.

use std::collections::HashMap;
use std::fmt;
use std::io::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lowerfs::Identity;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::node::{Node, NodeId};
use super::{Access, Handle, Tree, Via, errno};
use crate::Layer;

/// How many files a summary names.
const NAMED: usize = 10;

/// A summary of all that a mount has lost.
#[derive(Clone, Debug)]
pub struct Lost {
    /// The inode numbers, in order. It is empty if the storage did not say whose data it was.
    inodes: Vec<u64>,
    /// The latest cause.
    errno: Errno,
}

#[derive(Default)]
pub(super) struct Losses {
    handles: AtomicU64,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    /// These outlast the nodes.
    files: HashMap<(Identity, u64), Loss>,
    latest: Option<Errno>,
    /// Whether there has been a loss since [`Tree::take_new_losses`].
    has_news: bool,
}

struct Loss {
    inode: u64,
    errno: Errno,
    /// The handles from this one on were opened afterwards.
    first_spared: Handle,
    /// The handles that have been synced since.
    told: Vec<Handle>,
    /// Whether the kernel has the error too, and gives it to `fsync` by itself.
    kernel_knows: bool,
}

impl Loss {
    fn is_news_to(&self, handle: Handle) -> bool {
        handle.0 < self.first_spared.0 && !self.told.contains(&handle)
    }
}

impl Record {
    fn note(&mut self, errno: Errno) {
        (self.latest, self.has_news) = (Some(errno), true);
    }
}

/// Notes one file's losses where the tree is not at hand, as when a turn of shared mode ends.
pub(super) struct LossReporter {
    losses: Arc<Losses>,
    file: (Identity, u64),
    inode: u64,
}

impl LossReporter {
    pub(super) fn note(&self, errno: Errno) {
        self.record(errno, false);
    }

    fn record(&self, errno: Errno, kernel_knows: bool) {
        let inode = self.inode;
        let first_spared = Handle::numbered(self.losses.handles.load(Relaxed), Access::Read);
        let loss = Loss { inode, errno, first_spared, told: Vec::new(), kernel_knows };
        let mut record = self.losses.record.lock();
        record.note(errno);
        if record.files.insert(self.file, loss).is_none() {
            tracing::error!(inode, "data that was written to a file is lost: {errno}");
        }
    }
}

impl<L: Layer> Tree<L> {
    /// Handles are numbered in order, which tells who had a file open when it lost data.
    pub(crate) fn new_handle(&self, access: Access) -> Handle {
        Handle::numbered(self.losses.handles.fetch_add(1, Relaxed), access)
    }

    /// Notes that a page of a mapping could not be stored.
    pub(crate) fn note_failed_writeback(&self, id: NodeId, error: &Error) {
        let node = self.table.lock().get(id);
        if let Some(node) = node {
            self.loss_reporter(&node).record(errno(error).unwrap_or(Errno::IO), true);
        }
    }

    pub(super) fn note_loss(&self, node: &Node<L>, errno: Errno) {
        self.loss_reporter(node).note(errno);
    }

    /// Notes that the storage as a whole could not be synced.
    pub(super) fn note_failed_sync(&self, error: &Error) {
        self.losses.record.lock().note(errno(error).unwrap_or(Errno::IO));
    }

    pub(super) fn loss_reporter(&self, node: &Node<L>) -> LossReporter {
        LossReporter {
            losses: Arc::clone(&self.losses),
            file: node.lasting_identity(),
            inode: self.inode_number(node.id),
        }
    }

    /// As on any file system, each handle that was open hears of a loss once. If none has, the next to ask does.
    pub(super) fn report_loss_to_sync(&self, node: &Node<L>, handle: Option<Handle>) -> Result<()> {
        let handle = handle.unwrap_or(Access::Write.into());
        let mut record = self.losses.record.lock();
        let loss = record.files.get_mut(&node.lasting_identity());
        let Some(loss) = loss.filter(|loss| loss.is_news_to(handle) || loss.told.is_empty()) else {
            return Ok(());
        };
        loss.told.push(handle);
        if loss.kernel_knows { Ok(()) } else { Err(loss.errno.into()) }
    }

    /// The kernel gives a failed writeback to whoever closes the file first. That may be another program, or a
    /// duplicate whose `close` nobody looks at. So each `close` of a writer fails, until it has been synced.
    pub(crate) fn report_loss_to_close(&self, via: Via) -> Result<()> {
        let node = self.table.lock().get(via.node);
        let Some((node, handle)) = node.zip(via.handle.filter(|it| it.access() == Access::Write)) else {
            return Ok(());
        };
        let record = self.losses.record.lock();
        let loss = record.files.get(&node.lasting_identity()).filter(|loss| loss.is_news_to(handle));
        loss.map_or(Ok(()), |loss| Err(loss.errno.into()))
    }

    /// All losses since the mount.
    pub(crate) fn losses(&self) -> Option<Lost> {
        let record = self.losses.record.lock();
        let mut inodes = Vec::from_iter(record.files.values().map(|loss| loss.inode));
        inodes.sort_unstable();
        Some(Lost { inodes, errno: record.latest? })
    }

    /// The same, if there has been one since the last call.
    pub(crate) fn take_new_losses(&self) -> Option<Lost> {
        let has_news = std::mem::take(&mut self.losses.record.lock().has_news);
        self.losses().filter(|_| has_news)
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Vec::from_iter(self.inodes.iter().take(NAMED).map(u64::to_string)).join(", ");
        match self.inodes.len() {
            0 => write!(f, "the storage could not be synced"),
            1 => write!(f, "writes were lost in the file with inode number {named}"),
            count @ ..=NAMED => write!(f, "writes were lost in {count} files, with inode numbers {named}"),
            count => write!(f, "writes were lost in {count} files, with inode numbers {named} and others"),
        }?;
        match self.errno {
            Errno::STALE => write!(f, ": another program has rewritten or replaced the stored file"),
            errno => write!(f, ": {errno}"),
        }
    }
}

impl std::error::Error for Lost {}

impl From<Lost> for Error {
    fn from(lost: Lost) -> Self {
        Self::new(lost.errno.kind(), lost)
    }
}
