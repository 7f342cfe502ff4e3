//! A folder in use by a request: its descriptor and the layer's state for it.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lowerfs::{DirReader, Status, Widening, inode, is_valid_name, side_file};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::contain::contain;
use super::node::{Node, NodeId};
use super::{MAX_NAME_LEN, Notice, Tree};
use crate::{Durability, Layer, LowerEntry, LowerFolder, StoredName};

/// How long the kernel may take to follow a path again after `ESTALE`.
const SECOND_LOOK: Duration = Duration::from_secs(1);

pub(super) struct Folder<'a, L: Layer> {
    tree: &'a Tree<L>,
    pub(super) node: Arc<Node<L>>,
    pub(super) fd: Arc<OwnedFd>,
    state: Arc<L::Folder>,
    /// All entries, where this request has had them from the storage already.
    listed: RefCell<Option<Vec<StoredName>>>,
}

impl<L: Layer> Tree<L> {
    /// Every operation on a name starts here.
    pub(super) fn locate(&self, parent: NodeId, name: &OsStr) -> Result<(Folder<'_, L>, StoredName)> {
        if name.len() > MAX_NAME_LEN {
            return Err(Errno::NAMETOOLONG.into());
        }
        if !is_valid_name(name.as_bytes()) {
            return Err(Errno::INVAL.into());
        }
        let folder = self.folder(self.node(parent)?)?;
        let stored = folder.ask(|layer, state| layer.stored_name(state, &folder, name))?;
        Ok((folder, stored))
    }

    pub(super) fn folder(&self, node: Arc<Node<L>>) -> Result<Folder<'_, L>> {
        let part = node.folder.as_ref().ok_or(Errno::NOTDIR)?;
        let fd = self.fd(&node)?;
        if node.beliefs().map(|mut beliefs| beliefs.still_hold(fd.as_fd())).transpose()? == Some(false) {
            node.forget_folder_state();
        }
        let state = Arc::clone(&part.layer_state.lock());
        Ok(Folder { tree: self, node, fd, state, listed: RefCell::default() })
    }

    pub(crate) fn sync_folder(&self, id: NodeId) -> Result<()> {
        Ok(inode::sync_dir(self.fd(&self.node(id)?)?.as_fd(), Widening::Always)?)
    }
}

impl<L: Layer> Folder<'_, L> {
    /// Calls the layer. A panic may leave its state half changed, or a lock in it poisoned.
    pub(super) fn ask<T>(&self, call: impl FnOnce(&L, &L::Folder) -> Result<T>) -> Result<T> {
        contain(|| call(&*self.tree.layer.get()?, &self.state), || self.node.forget_folder_state())
    }

    /// Spares the storage a listing, for as long as the request changes no entry.
    pub(super) fn assume_entries(&self, names: Vec<StoredName>) {
        self.listed.replace(Some(names));
    }

    /// The status of an entry, or `None` if there is none.
    pub(super) fn status_of(&self, name: &StoredName) -> Result<Option<Status>> {
        self.tree.revalidate(self.as_fd(), name);
        // The kernel is looking again for a file that an `open` found gone. The client below may still list it.
        let is_doubted = self.tree.is_shared() && self.tree.was_stale_within(SECOND_LOOK);
        match if is_doubted { Status::fresh_at } else { Status::at }(self.as_fd(), name) {
            Err(Errno::NOENT) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// A name that the kernel would refuse would fail the whole listing, so it is hidden too.
    pub(super) fn clear_name(&self, stored: &StoredName) -> Result<Option<OsString>> {
        let name = self.ask(|layer, state| layer.clear_name(state, self, stored))?;
        Ok(name.filter(|name| name.len() <= MAX_NAME_LEN && is_valid_name(name.as_bytes())))
    }

    /// Runs `create` between the layer's hooks.
    pub(super) fn creating<T>(
        &self,
        name: &OsStr,
        stored: &StoredName,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.note_change();
        let result =
            self.ask(|layer, state| layer.before_create(state, self, name, stored)).and_then(|()| create());
        if result.is_err() {
            self.tidy_if_gone(stored);
        }
        result
    }

    pub(super) fn tidy_if_gone(&self, stored: &StoredName) {
        if matches!(self.contains(stored), Ok(false)) {
            self.tidy_after(stored);
        }
    }

    /// Lets the layer tidy up after an entry. Its failure only leaves litter, and must not be
    /// reported as the failure of an operation that took place.
    pub(super) fn tidy_after(&self, stored: &StoredName) {
        self.note_change();
        match self.ask(|layer, state| layer.after_remove(state, self, stored)) {
            Ok(names) => self.expire(names),
            Err(error) => tracing::warn!(%error, "could not remove a side file"),
        }
    }

    fn note_change(&self) {
        if let Some(part) = self.node.folder.as_ref().filter(|part| part.was_listed.load(Relaxed)) {
            part.has_changed.store(true, Relaxed);
        }
    }

    /// Has the kernel look these names up again.
    pub(super) fn expire(&self, names: impl IntoIterator<Item = OsString>) {
        names.into_iter().for_each(|name| (self.tree.notify)(Notice::Name(self.node.id, name)));
    }
}

impl<L: Layer> AsFd for Folder<'_, L> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl<L: Layer> LowerFolder for Folder<'_, L> {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.node.state.lock().links().last().map(|link| link.name.clone())
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        if let Some(names) = &*self.listed.borrow() {
            return names.iter().try_for_each(visit);
        }
        let start = Instant::now();
        // No program asked for this listing, so it leaves the access time alone.
        let mut reader =
            self.tree.making_room(|| DirReader::open(self.as_fd(), 0, OFlags::NOATIME, Widening::Always))?;
        while let Some(entry) = reader.peek()? {
            if let Ok(name) = StoredName::new(entry.name.as_slice()) {
                visit(&name)?;
            }
            reader.advance();
        }
        if let Some(mut beliefs) = self.node.beliefs() {
            beliefs.listed_in(start.elapsed());
        }
        Ok(())
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        Ok(self.status_of(name)?.is_some())
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        self.tree.revalidate(self.as_fd(), name);
        side_file::read(self.as_fd(), name, limit, Widening::Always)
    }

    fn write_side_file(&self, name: &StoredName, contents: &[u8], durability: Durability) -> Result<()> {
        // In the midst of `for_each`, a listing need not show it.
        let _ = self.listed.try_borrow_mut().map(|mut listed| *listed = None);
        self.tree.revalidate(self.as_fd(), name);
        side_file::write(self.as_fd(), name, contents, durability, Widening::Always)
    }

    fn remove_side_file(&self, name: &StoredName, durability: Durability) -> Result<()> {
        if durability == Durability::Synced {
            inode::sync_dir(self.as_fd(), Widening::Always)?;
        }
        side_file::remove(self.as_fd(), name, Widening::Always)
    }

    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        Ok(self.tree.making_room(|| lowerfs::open_entry(self.as_fd(), name))?)
    }
}
