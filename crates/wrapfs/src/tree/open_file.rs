//! Opening and closing files. All handles on a node share one lower descriptor and one state of the
//! layer's, except in [shared](super::shared) mode.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{File, Status, Widening, entry, inode};
use parking_lot::{Mutex, RwLock};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::node::{Node, NodeId, State};
use super::prefill::Prefill;
use super::shadow::Shadow;
use super::shared::{Opening, SharedFile};
use super::{Access, Handle, Tree};
use crate::Layer;

pub(super) struct OpenFile<L: Layer> {
    pub(super) below: Arc<File>,
    access: Access,
    /// Held for reading by each call into the layer, and for writing by whoever must be alone.
    /// It carries over when the file is opened again for writing.
    pub(super) io: Arc<RwLock<L::File>>,
    /// Takes the place of `io` in shared mode, where `below` serves only to reach the inode.
    pub(super) shared: Option<Arc<SharedFile<L>>>,
    /// While the file has writers, outside shared mode. It changes with the file, under `io`.
    pub(super) shadow: Mutex<Option<Shadow>>,
}

impl<L: Layer> OpenFile<L> {
    pub(super) fn fd(&self) -> Arc<OwnedFd> {
        self.below.shared_fd()
    }

    /// Runs `work` while no call into the layer uses the file.
    pub(super) fn alone<T>(&self, work: impl FnOnce(&File) -> T) -> T {
        let _alone = self.io.write();
        match &self.shared {
            Some(shared) => shared.between_turns(|| work(&self.below)),
            None => work(&self.below),
        }
    }

    pub(super) fn forget_state(&self) {
        *self.io.write() = L::File::default();
        if let Some(shared) = &self.shared {
            shared.end_turn();
        }
    }
}

impl<L: Layer> Tree<L> {
    /// Returns whether the kernel may keep the pages that it has.
    pub(crate) fn open(
        &self,
        id: NodeId,
        handle: impl Into<Handle>,
        prefill: Option<Prefill<'_>>,
    ) -> Result<bool> {
        let (node, handle) = (self.node(id)?, handle.into());
        if node.kind != FileType::RegularFile {
            return Err(if node.folder.is_some() { Errno::ISDIR } else { Errno::INVAL }.into());
        }
        let status = if self.add_handle(&node, handle, None) {
            self.status(&node)
        } else {
            let (fd, status) = self.open_below(&node, handle.access())?;
            let fd = self.unreserved(fd)?;
            if self.is_shared() {
                self.drop_old_pages(&node, fd.as_fd(), &status);
            }
            self.add_handle(&node, handle, Some((fd, handle.access(), status.size)));
            Ok(status)
        };
        // The watch misses writes through a mapping, and through links in other folders.
        let status = status.and_then(|status| self.check_unchanged_at_open(&node, &status).map(|()| status));
        let status = status.inspect_err(|_| self.close(id, handle))?;
        self.opened(&node, status.size, prefill);
        if handle.access() == Access::Write {
            self.begin_shadow(&node, status.size);
        }
        // What may be kept in shared mode is kept below, where the storage's client has a say.
        Ok(!self.is_shared())
    }

    pub(crate) fn close(&self, id: NodeId, handle: impl Into<Handle>) {
        let handle = handle.into();
        let Some(node) = self.table.lock().get(id) else { return };
        let open = node.open_file();
        if handle.access() == Access::Write {
            self.keep_at_close(&node);
        }
        if let Some(shared) = open.as_ref().and_then(|open| open.shared.as_ref()) {
            self.close_shared(&node, shared, handle);
        }
        let mut state = node.state.lock();
        state.handles = state.handles.saturating_sub(1);
        state.writers = state.writers.saturating_sub((handle.access() == Access::Write).into());
        if handle.access() == Access::Write && state.writers == 0 {
            self.writing.lock().remove(&id);
            state.open.iter().for_each(|open| *open.shadow.lock() = None);
        }
        if state.handles == 0 {
            let last = state.open.take();
            state.volatile = false;
            if state.aside.is_some() {
                self.retire(&node, &mut state);
            }
            // Closing can be slow, and needs no lock.
            drop(state);
            drop(last);
        }
    }

    pub(crate) fn open_for_writing(&self) -> Vec<NodeId> {
        self.writing.lock().iter().copied().collect()
    }

    pub(super) fn forget_layer_state(&self, node: &Node<L>) {
        if let Some(open) = node.open_file() {
            open.forget_state();
        }
    }

    /// Counts a handle, unless it needs a lower descriptor and none is offered with its access and size.
    pub(super) fn add_handle(
        &self,
        node: &Node<L>,
        handle: Handle,
        offered: Option<(OwnedFd, Access, u64)>,
    ) -> bool {
        let is_remote = self.is_remote && node.identity.device == self.root.identity.device;
        let file =
            |fd| if self.is_shared() { File::shared(fd, is_remote) } else { File::new(fd, Widening::Always) };
        let offered = offered.map(|(fd, access, size)| (Arc::new(file(fd)), access, size));
        let mut state = node.state.lock();
        let earlier = state.open.as_deref();
        if self.is_shared() || earlier.is_none_or(|open| open.access < handle.access()) {
            let Some((below, access, size)) = offered else { return false };
            let io = earlier.map(|open| Arc::clone(&open.io)).unwrap_or_default();
            let shared =
                self.is_shared().then(|| earlier.and_then(|open| open.shared.clone()).unwrap_or_default());
            if let Some(shared) = &shared {
                shared.add(Opening::new(
                    handle,
                    access,
                    Arc::clone(&below),
                    size,
                    self.is_smb,
                    Arc::clone(&self.is_in_haste),
                    self.loss_reporter(node),
                ));
            }
            let open = OpenFile { below, access, io, shared, shadow: Mutex::default() };
            let replaced = state.open.replace(Arc::new(open));
            self.count_handle(node, &mut state, handle);
            // This may close a descriptor.
            drop(state);
            drop(replaced);
        } else {
            self.count_handle(node, &mut state, handle);
        }
        true
    }

    fn count_handle(&self, node: &Node<L>, state: &mut State<L>, handle: Handle) {
        state.handles += 1;
        if handle.access() == Access::Write {
            state.writers += 1;
            self.writing.lock().insert(node.id);
        }
    }

    fn open_below(&self, node: &Arc<Node<L>>, access: Access) -> Result<(OwnedFd, Status)> {
        let flags = self.atime_flag | if access == Access::Write { OFlags::RDWR } else { OFlags::RDONLY };
        let _decoy = self.decoy(node);
        let status = |fd: std::os::fd::BorrowedFd<'_>| {
            if self.is_shared() { Status::fresh(fd) } else { Status::of(fd) }
        };
        let with_status = |fd: OwnedFd| {
            self.forbid_deferred_close(fd.as_fd());
            status(fd.as_fd()).map(|status| (fd, status))
        };
        let reopen = |fd: Arc<OwnedFd>| {
            with_status(self.making_room(|| inode::reopen(fd.as_fd(), flags, Widening::Always))?)
        };
        let by_name = |folder: BorrowedFd<'_>, name: &_| {
            with_status(entry::open(folder, name, flags, 0)?).map(|(fd, status)| ((fd, status), status))
        };
        if self.is_shared() && !node.state.lock().links().is_empty() {
            // The kernel has followed a name, which another machine may have given to another file.
            match self.reach_by_name(node, by_name) {
                Err(Errno::ACCESS | Errno::PERM) => {}
                result => return Ok(result?),
            }
        }
        // The slow way copes with modes, and tells a real error from one about another inode.
        Ok(self.reach(node, reopen, by_name).or_else(|_| reopen(self.fd(node)?))?)
    }
}
