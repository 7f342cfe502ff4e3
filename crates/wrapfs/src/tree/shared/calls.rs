//! The calls on an open file that only shared mode has.

use std::io::Result;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lowerfs::{Status, remote};
use rustix::io::Errno;

use super::SharedFile;
use super::turn::Turn;
use crate::Layer;
use crate::tree::files::Kind;
use crate::tree::node::Node;
use crate::tree::{Handle, NodeId, Notice, Tree, Via};

impl<L: Layer> Tree<L> {
    /// For a file that has just been opened. GlusterFS keeps its pages for as long as its size stays.
    pub(in crate::tree) fn drop_old_pages(&self, node: &Node<L>, file: BorrowedFd<'_>, status: &Status) {
        let stamp = status.stamp();
        let is_same = std::mem::replace(&mut node.state.lock().stamp, stamp) == stamp;
        if !(is_same && stamp.is_settled() && node.first_opening.state().done()) {
            remote::drop_pages(file);
        }
    }

    /// Must precede whatever looks at the stored file, or must come after the writes so far. Returns
    /// a descriptor if the file is open for writing in shared mode.
    pub(in crate::tree) fn send_gathered(&self, node: &Node<L>) -> Option<Arc<OwnedFd>> {
        if !self.is_shared() || node.state.lock().writers == 0 {
            return None;
        }
        let open = node.open_file()?;
        open.shared.as_ref()?.turn.read().iter().for_each(Turn::send);
        Some(open.fd())
    }

    /// Says that a file has just been made with `O_EXCL`, which saves round trips in shared mode.
    pub(crate) fn claim(&self, id: NodeId, took: Duration) {
        if self.is_shared()
            && let Ok(shared) = self.shared_file(id)
        {
            shared.claim(took);
        }
    }

    pub(in crate::tree) fn close_shared(&self, node: &Arc<Node<L>>, shared: &SharedFile<L>, handle: Handle) {
        // Before the handle goes, so that a sync finds the file among the open or the closed ones.
        if shared.opening(Some(handle)).is_ok_and(|opening| opening.is_unsynced.load(Ordering::Relaxed)) {
            self.note_closed(node);
        }
        shared.remove(handle);
    }

    /// In shared mode, lets other machines see what was written through a handle.
    pub(crate) fn publish(&self, via: impl Into<Via>) -> Result<()> {
        let via = via.into();
        let shared = self.shared_file(via.node)?;
        shared.publish(&shared.opening(via.handle)?);
        Ok(())
    }

    /// A process has closed one of its descriptors, and the kernel has sent what was written to mappings.
    pub(crate) fn flush(&self, id: NodeId, handle: Handle, owner: u64) -> Result<()> {
        let mut published = Ok(());
        if self.is_shared() {
            published = self.publish((id, handle));
            // `close` is not the call that reports on locks.
            let _ = self.unlock(id, owner, super::Span::of_records(0..=i64::MAX as u64));
        }
        published.and(self.report_loss_to_close((id, handle).into()))
    }

    /// Writes at the end, which the kernel takes to be at `expected`. Another machine may have moved it.
    pub(crate) fn append(&self, via: impl Into<Via>, data: &[u8], expected: u64) -> Result<()> {
        let via = via.into();
        self.changing(via, Kind::Alone, |layer, file, below| {
            let end = layer.clear_size(below.size()?);
            if end != expected {
                (self.notify)(Notice::Contents(via.node));
            }
            layer.write(file, below, data, end)
        })
    }

    pub(in crate::tree) fn shared_file(&self, id: NodeId) -> Result<Arc<SharedFile<L>>> {
        // A retired node's handles still have locks to give back.
        let node = self.table.lock().get(id);
        let open = node.and_then(|node| node.open_file());
        Ok(open.and_then(|open| open.shared.clone()).ok_or(Errno::BADF)?)
    }
}
