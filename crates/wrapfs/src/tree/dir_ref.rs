//! A directory in use by one request, with its descriptor and the layer's state for it. The layer's calls on names go
//! through here.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lowerfs::{DirReader, MAX_NAME_LEN, Status, Widening, inode, is_valid_name, side_file};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::layer_slot::catch_layer_panic;
use super::node::DirState;
use super::{Invalidation, Node, NodeId, Superblock};
use crate::{Durability, Layer, LowerEntry, LowerFolder, StoredName};

/// How long the kernel may take to follow a path again after `ESTALE`.
const RETRY_TIME: Duration = Duration::from_secs(1);

pub(crate) struct DirRef<'a, L: Layer> {
    sb: &'a Superblock<L>,
    pub(super) node: Arc<Node<L>>,
    pub(super) fd: Arc<OwnedFd>,
    layer_state: Arc<L::Folder>,
    /// All entries, where this request knows them without asking the storage.
    known_entries: RefCell<Option<Vec<StoredName>>>,
}

impl<'a, L: Layer> DirRef<'a, L> {
    /// Gives the directory and the stored name for a clear name. Every operation on a name starts here.
    pub(super) fn locate(sb: &'a Superblock<L>, parent: NodeId, name: &OsStr) -> Result<(Self, StoredName)> {
        if name.len() > MAX_NAME_LEN {
            return Err(Errno::NAMETOOLONG.into());
        }
        if !is_valid_name(name.as_bytes()) {
            return Err(Errno::INVAL.into());
        }
        let (dir, is_known_empty) = Self::revalidated(sb, sb.inodes.live(parent)?)?;
        // A layer may have to list a directory before it can name an entry. For a new one, that needs no round trip.
        dir.known_entries.replace(is_known_empty.then(Vec::new));
        let stored = dir.stored_name(name)?;
        dir.known_entries.take();
        Ok((dir, stored))
    }

    pub(super) fn open(sb: &'a Superblock<L>, node: Arc<Node<L>>) -> Result<Self> {
        Self::revalidated(sb, node).map(|(dir, _)| dir)
    }

    /// Also returns whether the directory is known to be empty.
    fn revalidated(sb: &'a Superblock<L>, node: Arc<Node<L>>) -> Result<(Self, bool)> {
        let state = node.dir().ok_or(Errno::NOTDIR)?;
        let fd = sb.resolver.fd(&node)?;
        let (was_empty, is_valid) = match node.dir_cache() {
            Some(mut cache) => (std::mem::take(&mut cache.is_known_empty), cache.revalidate(fd.as_fd())?),
            None => (false, true),
        };
        if !is_valid {
            state.forget_layer_state();
        }
        let layer_state = state.layer_state();
        Ok((Self { sb, node, fd, layer_state, known_entries: RefCell::default() }, was_empty && is_valid))
    }

    pub(super) fn state(&self) -> &DirState<L> {
        self.node.dir().expect("it was opened as a directory")
    }

    /// A panic may leave the layer's state half changed, or a lock in it poisoned.
    pub(super) fn call_layer<T>(&self, call: impl FnOnce(&L, &L::Folder) -> Result<T>) -> Result<T> {
        catch_layer_panic(
            || call(&*self.sb.layer.get()?, &self.layer_state),
            || self.state().forget_layer_state(),
        )
    }

    /// Spares the storage a listing. The request must change no entry afterwards, except through side files.
    pub(super) fn assume_entries(&self, names: Vec<StoredName>) {
        self.known_entries.replace(Some(names));
    }

    pub(super) fn is_assumed_empty(&self) -> bool {
        self.known_entries.borrow().as_ref().is_some_and(Vec::is_empty)
    }

    /// The status of an entry, or `None` if there is none.
    pub(super) fn status_of(&self, name: &StoredName) -> Result<Option<Status>> {
        self.sb.resolver.revalidate(self.as_fd(), name);
        // The kernel is looking again for a file that an `open` found gone. A network client may still have it cached.
        let is_in_doubt = !self.node.is_watched() && self.sb.inodes.was_stale_within(RETRY_TIME);
        match if is_in_doubt { Status::fresh_at } else { Status::at }(self.as_fd(), name) {
            Err(Errno::NOENT) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    pub(super) fn stored_name(&self, name: &OsStr) -> Result<StoredName> {
        self.call_layer(|layer, state| layer.stored_name(state, self, name))
    }

    /// A name that the kernel would refuse would fail the whole listing, so it is hidden too.
    pub(super) fn clear_name(&self, stored: &StoredName) -> Result<Option<OsString>> {
        let name = self.call_layer(|layer, state| layer.clear_name(state, self, stored))?;
        Ok(name.filter(|name| name.len() <= MAX_NAME_LEN && is_valid_name(name.as_bytes())))
    }

    pub(super) fn changed_outside(&self, stored: &StoredName) -> Result<Vec<OsString>> {
        self.call_layer(|layer, state| layer.changed_outside(state, self, stored))
    }

    pub(super) fn furnish(&self) -> Result<()> {
        self.call_layer(|layer, state| layer.furnish_folder(state, self))
    }

    /// Runs `create` between the layer's hooks.
    pub(super) fn creating<T>(
        &self,
        name: &OsStr,
        stored: &StoredName,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.state().note_change();
        let prepared = self.call_layer(|layer, state| layer.before_create(state, self, name, stored));
        prepared.and_then(|()| create()).inspect_err(|_| self.after_remove_if_gone(stored))
    }

    /// Notes that an entry with this status has been created through the view.
    pub(super) fn note_created(&self, entry: &Status) {
        self.node.dir_cache().iter_mut().for_each(|cache| cache.note_created(entry));
    }

    pub(super) fn after_remove_if_gone(&self, stored: &StoredName) {
        if matches!(self.contains(stored), Ok(false)) {
            self.after_remove(stored);
        }
    }

    /// Lets the layer remove an entry's side files. Its failure only leaves those behind, and must not be
    /// reported as the failure of an operation that took place.
    pub(super) fn after_remove(&self, stored: &StoredName) {
        self.state().note_change();
        match self.call_layer(|layer, state| layer.after_remove(state, self, stored)) {
            Ok(names) => self.invalidate_dentries(names),
            Err(error) => tracing::warn!(%error, "could not remove a side file"),
        }
    }

    /// Has the kernel look these names up again.
    pub(super) fn invalidate_dentries(&self, names: impl IntoIterator<Item = OsString>) {
        names
            .into_iter()
            .for_each(|name| self.sb.inodes.invalidate(Invalidation::Dentry(self.node.id, name)));
    }
}

impl<L: Layer> AsFd for DirRef<'_, L> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl<L: Layer> LowerFolder for DirRef<'_, L> {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.node.lock().links.newest().map(|link| link.name)
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        if let Some(names) = &*self.known_entries.borrow() {
            return names.iter().try_for_each(visit);
        }
        let start = Instant::now();
        // No program asked for this listing, so it leaves the atime alone.
        let open = || DirReader::open(self.as_fd(), 0, OFlags::NOATIME, Widening::Always);
        let mut reader = self.sb.resolver.retry_on_emfile(open)?;
        while let Some(entry) = reader.peek()? {
            if let Ok(name) = StoredName::new(entry.name.as_slice()) {
                visit(&name)?;
            }
            reader.advance();
        }
        if let Some(mut cache) = self.node.dir_cache() {
            cache.note_listing_time(start.elapsed());
        }
        Ok(())
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        Ok(self.status_of(name)?.is_some())
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        self.sb.resolver.revalidate(self.as_fd(), name);
        side_file::read(self.as_fd(), name, limit, Widening::Always)
    }

    fn write_side_file(&self, name: &StoredName, contents: &[u8], durability: Durability) -> Result<()> {
        // This fails only in the midst of `for_each`, whose listing need not show the new file.
        let _ = self.known_entries.try_borrow_mut().map(|mut known| *known = None);
        self.sb.resolver.revalidate(self.as_fd(), name);
        side_file::write(self.as_fd(), name, contents, durability, Widening::Always)
    }

    fn remove_side_file(&self, name: &StoredName, durability: Durability) -> Result<()> {
        if durability == Durability::Synced {
            inode::sync_dir(self.as_fd(), Widening::Always)?;
        }
        side_file::remove(self.as_fd(), name, Widening::Always)
    }

    fn open_entry(&self, name: &StoredName) -> Result<Option<LowerEntry>> {
        Ok(self.sb.resolver.retry_on_emfile(|| lowerfs::open_entry(self.as_fd(), name))?)
    }
}
