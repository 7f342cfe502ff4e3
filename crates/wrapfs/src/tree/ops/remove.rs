//! Removes and renames entries.
//!
//! A directory can be removed if it holds nothing but *litter*: hidden files that the layer allows to be deleted.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use lowerfs::entry::RenameFlags;
use lowerfs::{Status, Widening, entry, side_file};
use parking_lot::MutexGuard;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use crate::tree::{DirRef, Node, NodeId, NodeState, Tree};
use crate::{Durability, Layer, LowerFolder, StoredName};

/// The space of a larger file is free when `unlink` returns. A smaller one is held until the kernel forgets it, so that a
/// program that had just looked it up can still open it.
const LARGE_FILE: u64 = 1 << 20;
/// A large file is held too for this long after an `ESTALE`, since the [retry](Tree::expect_retry) may have found it.
const RETRY_HOLD_TIME: Duration = Duration::from_secs(10);
/// If the directory stays after all, files up to this size are put back.
const MAX_RESTORED_FILE: usize = 8 << 10;
/// No more than this is put back in all.
const MAX_RESTORED: usize = 16 << 20;

/// The node that an entry leads to.
struct EntryNode<L: Layer> {
    node: Arc<Node<L>>,
    /// Its status, if the entry is its last link.
    last: Option<Status>,
}

impl<L: Layer> Tree<L> {
    pub(crate) fn unlink(&self, parent: NodeId, name: &OsStr) -> Result<()> {
        let (dir, stored) = DirRef::locate(&self.sb, parent, name)?;
        self.remove_entry(&dir, &stored, FileType::Unknown)
    }

    pub(crate) fn rmdir(&self, parent: NodeId, name: &OsStr) -> Result<()> {
        let (dir, stored) = DirRef::locate(&self.sb, parent, name)?;
        self.rmdir_stored(&dir, &stored)
    }

    pub(crate) fn rename(
        &self,
        from: (NodeId, &OsStr),
        to: (NodeId, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let (old_dir, old) = DirRef::locate(&self.sb, from.0, from.1)?;
        let (new_dir, new) = DirRef::locate(&self.sb, to.0, to.1)?;
        let rename = || self.rename_entry((&old_dir, &old), (&new_dir, &new), flags);
        new_dir.creating(to.1, &new, || {
            if flags.contains(RenameFlags::NOREPLACE) {
                rename()
            } else {
                self.retry_without_litter(&new_dir, &new, rename)
            }
        })?;
        old_dir.node.forget_cached_status();
        new_dir.node.forget_cached_status();
        old_dir.after_remove_if_gone(&old);
        Ok(())
    }

    pub(super) fn rmdir_stored(&self, parent: &DirRef<'_, L>, stored: &StoredName) -> Result<()> {
        self.retry_without_litter(parent, stored, || self.remove_entry(parent, stored, FileType::Directory))
    }

    /// Calls `rmdir` if `kind` is a directory, and `unlink` otherwise.
    pub(super) fn remove_entry(
        &self,
        dir: &DirRef<'_, L>,
        stored: &StoredName,
        kind: FileType,
    ) -> Result<()> {
        let removed = self.entry_node(dir, stored)?;
        let held = removed.as_ref().and_then(|it| self.hold_for_unlink(dir, stored, &it.node));
        let state = removed.as_ref().map(|it| it.node.lock());
        if kind.is_dir() { entry::rmdir(dir, stored) } else { entry::unlink(dir, stored) }?;
        self.sb.inodes.table().unlinked((dir.node.id, stored));
        if let (Some(removed), Some(mut state)) = (&removed, state) {
            self.note_unlinked(removed, &mut state, dir, stored, held);
        }
        dir.node.forget_cached_status();
        dir.after_remove(stored);
        Ok(())
    }

    /// Runs `remove`, and again if nothing but litter kept the directory `stored` from going.
    fn retry_without_litter(
        &self,
        parent: &DirRef<'_, L>,
        stored: &StoredName,
        remove: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let refusal = match remove() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOTEMPTY | Errno::EXIST)) => {
                error
            }
            result => return result,
        };
        let Some(status) = parent.status_of(stored)? else { return Err(refusal) };
        let node = self.acquire(parent, stored, status)?.0;
        let id = node.id;
        let result = match DirRef::open(&self.sb, node).and_then(|dir| Ok((list_litter(&dir)?, dir))) {
            Ok((litter, dir)) => without_litter(&dir, &litter, remove),
            Err(_) => Err(refusal),
        };
        self.forget(id, 1);
        result
    }

    /// The nodes stay locked from before the call until their links are true again.
    fn rename_entry(
        &self,
        (old_dir, old): (&DirRef<'_, L>, &StoredName),
        (new_dir, new): (&DirRef<'_, L>, &StoredName),
        flags: RenameFlags,
    ) -> Result<()> {
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let moved = self.entry_node(old_dir, old)?;
        let replaced = self.entry_node(new_dir, new)?;
        let deleted = replaced.as_ref().filter(|_| !is_exchange);
        let held = deleted.and_then(|it| self.hold_for_unlink(new_dir, new, &it.node));
        let rename = || entry::rename((old_dir, old), (new_dir, new), flags);
        if let (Some(moved), Some(replaced)) = (&moved, &replaced)
            && Arc::ptr_eq(&moved.node, &replaced.node)
        {
            // Renaming one hard link of a file to another leaves both.
            return Ok(rename()?);
        }

        let (moved_state, replaced_state) = lock_both(moved.as_ref(), replaced.as_ref());
        rename()?;
        self.sb.inodes.table().renamed((old_dir.node.id, old), (new_dir.node.id, new), is_exchange);
        if let Some(mut state) = moved_state {
            state.links.add(&new_dir.node, new);
            state.links.remove(&old_dir.node, old);
        }
        if let (Some(replaced), Some(mut state)) = (&replaced, replaced_state) {
            if is_exchange {
                state.links.add(&old_dir.node, old);
                state.links.remove(&new_dir.node, new);
            } else {
                self.note_unlinked(replaced, &mut state, new_dir, new, held);
            }
        }
        moved.iter().chain(&replaced).for_each(|entry| self.keep_pinned(&entry.node));
        if moved.as_ref().is_none_or(|moved| moved.node.kind.is_dir()) {
            self.sb.resolver.dir_renamed();
        }
        Ok(())
    }

    fn entry_node(&self, dir: &DirRef<'_, L>, stored: &StoredName) -> Result<Option<EntryNode<L>>> {
        let Some(status) = dir.status_of(stored)? else { return Ok(None) };
        let node = self.sb.inodes.table().find_at((dir.node.id, stored), &status);
        let last = (status.kind.is_dir() || status.links <= 1).then_some(status);
        Ok(node.map(|node| EntryNode { node, last }))
    }

    /// A descriptor that keeps the node's inode within reach once it has lost this name. Deleting must work without one.
    fn hold_for_unlink(
        &self,
        dir: &DirRef<'_, L>,
        name: &StoredName,
        node: &Node<L>,
    ) -> Option<Arc<OwnedFd>> {
        match self.policy().holds_unlinked_files.then(|| node.open_file())? {
            // A second descriptor would halve the number of temporary files that can be open.
            Some(open) => Some(open.fd()),
            None => entry::open(dir, name, OFlags::PATH, 0).ok().map(Arc::new),
        }
    }

    fn note_unlinked(
        &self,
        removed: &EntryNode<L>,
        state: &mut NodeState<L>,
        dir: &DirRef<'_, L>,
        stored: &StoredName,
        held: Option<Arc<OwnedFd>>,
    ) {
        // This is decided only now that the name has gone. A retry that begins later cannot find the file.
        let is_held = removed.last.is_none_or(|last| last.blocks * 512 <= LARGE_FILE)
            || self.sb.inodes.was_stale_within(RETRY_HOLD_TIME);
        state.links.unlinked(&dir.node, stored, removed.last, held.filter(|_| is_held));
        if removed.last.is_some() {
            // Its number may go to a new inode before the kernel has forgotten this one.
            self.sb.inodes.table().detach(&removed.node);
        }
    }
}

type LockedState<'a, L> = Option<MutexGuard<'a, NodeState<L>>>;

/// Takes the locks in the order of the IDs.
fn lock_both<'a, L: Layer>(
    a: Option<&'a EntryNode<L>>,
    b: Option<&'a EntryNode<L>>,
) -> (LockedState<'a, L>, LockedState<'a, L>) {
    let lock = |entry: Option<&'a EntryNode<L>>| entry.map(|entry| entry.node.lock());
    if a.map(|a| a.node.id.0) < b.map(|b| b.node.id.0) {
        (lock(a), lock(b))
    } else {
        let b = lock(b);
        (lock(a), b)
    }
}

/// Gives all entries, or fails if one is not litter.
fn list_litter<L: Layer>(dir: &DirRef<'_, L>) -> Result<Vec<StoredName>> {
    let (mut litter, mut hidden) = (Vec::new(), 0);
    dir.for_each(&mut |name| {
        // Whatever the layer says, nothing that programs can see is deleted.
        if matches!(dir.clear_name(name), Ok(Some(_))) {
            return Err(Errno::NOTEMPTY.into());
        }
        match dir.call_layer(|layer, state| layer.is_litter(state, dir, name))? {
            true => litter.push(name.clone()),
            false => hidden += 1,
        }
        Ok(())
    })?;
    if hidden > 0 {
        // Their names stay out of the log, since they may be clear ones.
        let inode = Status::of(dir.as_fd())?.identity.inode;
        tracing::warn!(
            inode,
            hidden,
            "a folder that looks empty was not removed, as its lower folder holds hidden entries"
        );
        return Err(Errno::NOTEMPTY.into());
    }
    Ok(litter)
}

/// Deletes the litter and runs `remove`. After a failure it puts the litter back: a directory that stays may need its side
/// files, as may an entry that has just arrived in it.
fn without_litter<L: Layer>(
    dir: &DirRef<'_, L>,
    litter: &[StoredName],
    remove: impl Fn() -> Result<()>,
) -> Result<()> {
    let (mut removed, mut room) = (Vec::new(), MAX_RESTORED);
    let swept = litter.iter().try_for_each(|name| {
        let contents = match dir.read_side_file(name, MAX_RESTORED_FILE.min(room)) {
            // A file that can never be read is lost already, and must not keep the directory.
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::IO | Errno::ACCESS)) => None,
            read => read?,
        };
        room -= contents.as_ref().map_or(0, Vec::len);
        side_file::remove(dir.as_fd(), name, Widening::Always).map_err(|_| Errno::NOTEMPTY)?;
        removed.extend(contents.map(|contents| (name, contents)));
        Ok(())
    });
    swept.and_then(|()| remove()).inspect_err(|_| {
        for (name, contents) in removed {
            if let Err(error) = dir.write_side_file(name, &contents, Durability::Synced) {
                tracing::error!(%error, "could not put a side file back");
            }
        }
    })
}
