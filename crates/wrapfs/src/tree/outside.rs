//! Keeps the kernel's caches true when other programs change the lower folders.

use std::io::Result;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use lowerfs::storage;
use parking_lot::OnceState;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::folder::Folder;
use super::node::Node;
use super::{Notice, Tree};
use crate::watch::{Coverage, Event, Unwatched, WatchId};
use crate::{Layer, LowerFolder, StoredName};

impl<L: Layer> Tree<L> {
    /// Returns whether the folder is watched now. What is in one that is not is cached only briefly.
    pub(super) fn start_watching(&self, node: &Arc<Node<L>>) -> bool {
        let Err(why) = self.add_watch(node) else { return true };
        // A folder that cannot be read, or has just gone, is nothing to report.
        let is_usual = matches!(why, Unwatched::Refused(Errno::ACCESS | Errno::NOENT | Errno::STALE));
        if !self.is_shared() && !is_usual && self.unwatched.lock().replace(why) != Some(why) {
            tracing::warn!("some folders are not watched, and so are slower, because {why}");
        }
        false
    }

    pub(super) fn add_watch(&self, node: &Arc<Node<L>>) -> std::result::Result<(), Unwatched> {
        use Unwatched::{Refused, Remote};
        let watch = self.watch.as_ref().map_err(|&why| why)?;
        let part = node.folder.as_ref().ok_or(Refused(Errno::NOTDIR))?;
        let fd = self.fd(node).map_err(Refused)?;
        if node.identity.device != self.root.identity.device
            && storage::is_remote(fd.as_fd()).map_err(Refused)?
        {
            return Err(Remote);
        }
        let id = WatchId::of(fd.as_fd()).map_err(Refused)?;
        let mut watched = self.watched.lock();
        // Handles can repeat across devices, and an event must have one folder to go to.
        let other = watched.get(&id).and_then(Weak::upgrade);
        if other.is_some_and(|other| other.identity != node.identity) {
            return Err(Refused(Errno::EXIST));
        }
        watch.add(fd.as_fd()).map_err(Refused)?;
        watched.insert(id, Arc::downgrade(node));
        drop(watched);
        node.forget_folder_state();
        part.watch.get_or_init(|| id);
        Ok(())
    }

    /// Among the folders that the kernel knows.
    pub(crate) fn coverage(&self) -> Coverage {
        if let Err(why) = self.watch {
            return Coverage::Nothing(why);
        }
        let Some(why) = *self.unwatched.lock() else { return Coverage::All };
        let nodes = self.node_ids().into_iter().filter_map(|id| self.node(id).ok());
        match nodes.filter(|node| node.folder.is_some() && !node.is_watched()).count() {
            0 => Coverage::All,
            folders => Coverage::AllBut { folders, why },
        }
    }

    pub(super) fn stop_watching(&self, node: &Arc<Node<L>>) {
        let (Some(watch), Some(id)) = (self.watch(), node.folder.as_ref().and_then(|part| part.watch.get()))
        else {
            return;
        };
        let fd = self.fd(node);
        let mut watched = self.watched.lock();
        // A newer node for the same folder may have taken the watch over.
        if watched.get(id).is_some_and(|current| current.as_ptr() == Arc::as_ptr(node)) {
            watched.remove(id);
            // A watch that stays behind costs only events that are ignored.
            let _ = fd.and_then(|fd| watch.remove(fd.as_fd()));
        }
    }

    pub(crate) fn handle_event(&self, event: &Event) -> Result<()> {
        // What happens while the layer is away is looked for when it returns.
        let Ok(_layer) = self.layer.get() else { return Ok(()) };
        let watched = |id| self.watched.lock().get(id).and_then(Weak::upgrade);
        match event {
            Event::Lost => self.distrust_everything(),
            Event::Folder { folder, deleted } => {
                let Some(node) = watched(folder) else { return Ok(()) };
                if *deleted {
                    self.retire(&node, &mut node.state.lock());
                }
                (self.notify)(Notice::Attributes(node.id));
            }
            Event::Unclear { folder } => {
                let Some(node) = watched(folder) else { return Ok(()) };
                self.distrust_folder(&self.folder(node)?);
            }
            Event::Entry { folder: watch_id, name, listed, written } => {
                let Some(node) = watched(watch_id) else { return Ok(()) };
                self.has_heard_of_moves.fetch_or(*listed, Relaxed);
                let (id, inode) = (node.id, node.identity.inode);
                let result = self.folder(node).map(|folder| {
                    if !listed && !written {
                        self.entry_touched(&folder, name);
                    }
                    if let Err(error) = self.entry_changed(&folder, name, *written)
                        && self.watch().is_some_and(|watch| watch.mark_unclear(*watch_id))
                    {
                        tracing::error!(inode, "could not tell what changed in a folder: {error}");
                    }
                });
                if *listed || *written {
                    // Writing a side file can make an entry appear.
                    (self.notify)(Notice::Contents(id));
                }
                result?;
            }
        }
        Ok(())
    }

    /// Only the entry's times, mode, owner or attributes are known to have changed.
    fn entry_touched(&self, folder: &Folder<'_, L>, stored: &StoredName) {
        let Ok(Some(status)) = folder.status_of(stored) else { return };
        let node = self.table.lock().find(status.identity);
        if let Some(node) = node.filter(|node| node.is(&status)) {
            self.accept_touch(&node);
        }
    }

    pub(super) fn entry_changed(
        &self,
        folder: &Folder<'_, L>,
        stored: &StoredName,
        written: bool,
    ) -> Result<()> {
        let names = folder.ask(|layer, state| layer.changed_outside(state, folder, stored));
        if let Ok(Some(status)) = folder.status_of(stored) {
            let node = self.table.lock().find(status.identity);
            if let Some(node) = node.filter(|node| node.is(&status) && node.id != self.root.id) {
                node.state.lock().add_link(&folder.node, stored);
                // Of a file that was never opened the kernel has only the stamp's size and time. Retiring
                // it could fail an `open` on its second and last attempt.
                let may_have_pages = || node.first_opening.state() != OnceState::New;
                if self.check_unchanged_now(&node, &status).is_ok()
                    && written
                    && node.kind == FileType::RegularFile
                    && may_have_pages()
                    && !self.spare_writers(&node)
                {
                    // The stamp is newer than the write, or was set back after it.
                    self.forget_layer_state(&node);
                    self.diverge(&node);
                }
                (self.notify)(Notice::Attributes(node.id));
            }
        }
        folder.expire(names?);
        Ok(())
    }

    /// Expires the names that exist. One that has gone can no longer be named, but its node then
    /// fails to give attributes, on which the kernel looks again.
    fn distrust_folder(&self, folder: &Folder<'_, L>) {
        // What cannot be read now fails again when a program asks for it.
        let _ = folder.for_each(&mut |stored| {
            folder.expire(folder.clear_name(stored).unwrap_or_default());
            Ok(())
        });
        let ids = self.node_ids();
        for node in ids.into_iter().filter_map(|id| self.node(id).ok()) {
            if node.state.lock().links().iter().any(|link| link.parent.as_ptr() == Arc::as_ptr(&folder.node))
            {
                (self.notify)(Notice::Attributes(node.id));
            }
        }
    }

    /// The kernel cannot be asked which absent names it remembers. Only those that now exist
    /// matter, so every known folder is listed.
    pub(super) fn distrust_everything(&self) {
        self.has_heard_of_moves.store(true, Relaxed);
        let ids = self.node_ids();
        let known = || ids.iter().filter_map(|&id| self.node(id).ok());
        known().for_each(|node| node.forget_folder_state());
        self.for_each_known_folder(|node| {
            let Ok(folder) = self.node(node.id).and_then(|node| self.folder(node)) else { return };
            // What cannot be read now fails again when a program asks for it.
            let _ = folder.for_each(&mut |stored| {
                let _ = self.entry_changed(&folder, stored, false);
                Ok(())
            });
        });
        for known in self.all_known_names() {
            (self.notify)(Notice::Name(known.parent, known.name));
        }
        for node in known() {
            self.forget_layer_state(&node);
            (self.notify)(Notice::Contents(node.id));
        }
    }
}
