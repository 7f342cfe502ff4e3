//! Turns fanotify's events into invalidations.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use lowerfs::fanotify::{self, FanotifyEvent, WatchId};
use lowerfs::retry;
use parking_lot::OnceState;
use rustix::event::{PollFd, PollFlags, poll};

use super::Watched;
use crate::residue::without_residue;
use crate::tree::coherence::{ChangeObserver, OutsideChange};
use crate::tree::{DirRef, Invalidation, NodeId, dentries};
use crate::{Layer, LowerFolder, StoredName};

/// Our own changes cause events too. Letting them gather for this long saves a wake-up for each.
const BATCH_TIME: Duration = Duration::from_millis(20);

impl<L: Layer> Watched<L> {
    pub(super) fn handle_events_until(
        &self,
        stop: BorrowedFd<'_>,
        observer: &ChangeObserver<'_>,
    ) -> Result<()> {
        let group = self.marks.group.as_fd();
        loop {
            let mut fds = [PollFd::new(&stop, PollFlags::IN), PollFd::new(&group, PollFlags::IN)];
            retry(|| poll(&mut fds, None))?;
            if !fds[0].revents().is_empty() {
                return Ok(());
            }
            while let Some(events) = fanotify::read(group)? {
                if !events.is_empty() {
                    without_residue(|| self.handle_batch(&events, observer));
                }
            }
            std::thread::sleep(BATCH_TIME);
        }
    }

    /// The kernel cannot be asked for its negative dentries. Only those whose names now exist
    /// matter, so every known directory is listed.
    pub(super) fn revalidate_everything(&self) {
        let (sb, inodes) = (&*self.sb, &self.sb.inodes);
        self.displaced.note_moves();
        let ids = inodes.table().ids();
        let known = || ids.iter().filter_map(|&id| inodes.live(id).ok());
        known().for_each(|node| node.dir().into_iter().for_each(|dir| dir.forget_layer_state()));
        dentries::for_each_dir(sb, |node| {
            let Ok(Ok(dir)) = inodes.live(node.id).map(|node| DirRef::open(sb, node)) else { return };
            // What cannot be read now fails again when a program asks for it.
            let _ = dir.for_each(&mut |stored| {
                let _ = self.entry_changed(&dir, stored, false);
                Ok(())
            });
        });
        for dentry in dentries::all(sb) {
            inodes.invalidate(Invalidation::Dentry(dentry.parent, dentry.name));
        }
        for node in known() {
            node.open_file().iter().for_each(|open| open.forget_layer_state());
            inodes.invalidate(Invalidation::Data(node.id));
        }
    }

    fn handle_batch(&self, events: &[FanotifyEvent], observer: &ChangeObserver<'_>) {
        // The directories where the layer could not say which names an event concerns.
        let mut unclear = HashSet::new();
        events.iter().for_each(|event| self.contained(|| self.handle_event(event, &mut unclear, observer)));
        unclear.into_iter().for_each(|dir| self.contained(|| self.revalidate_dir(dir)));
    }

    /// Runs one step of the watch, which no failure may end.
    fn contained(&self, step: impl FnOnce() -> Result<()>) {
        // What happens while the layer is away is looked for when it returns.
        let Ok(_layer) = self.sb.layer.get() else { return };
        match catch_unwind(AssertUnwindSafe(step)) {
            Ok(Ok(())) => {}
            // Most often the directory has gone since, which has an event of its own.
            Ok(Err(error)) => tracing::debug!(%error, "could not follow a change from outside"),
            Err(_) => tracing::error!("panic while following a change from outside"),
        }
        self.progress.advance();
    }

    fn handle_event(
        &self,
        event: &FanotifyEvent,
        unclear: &mut HashSet<WatchId>,
        observer: &ChangeObserver<'_>,
    ) -> Result<()> {
        let inodes = &self.sb.inodes;
        match *event {
            FanotifyEvent::Overflow => self.revalidate_everything(),
            FanotifyEvent::Dir { dir, was_deleted } => {
                let Some(node) = self.marks.dir(dir) else { return Ok(()) };
                if was_deleted {
                    inodes.mark_stale(&node, &mut node.lock());
                }
                inodes.invalidate(Invalidation::Attributes(node.id));
            }
            FanotifyEvent::Entry { dir: watch_id, ref name, change } => {
                let Some(node) = self.marks.dir(watch_id) else { return Ok(()) };
                let (came_or_went, was_written) = (change.came || change.went, change.was_written);
                (observer.reconnect)(node.id);
                if came_or_went {
                    self.displaced.note_moves();
                }
                let (id, inode) = (node.id, node.identity.inode);
                let result = DirRef::open(&self.sb, node).map(|dir| {
                    if !came_or_went && !was_written {
                        self.entry_touched(&dir, name);
                    }
                    match self.entry_changed(&dir, name, was_written) {
                        Ok(names) => names.into_iter().for_each(|clear| {
                            (observer.report)(OutsideChange {
                                dir: id,
                                name: clear,
                                stored: vec![name.clone()],
                                what: change,
                            })
                        }),
                        Err(error) if unclear.insert(watch_id) => {
                            tracing::error!(inode, "could not tell what changed in a folder: {error}")
                        }
                        Err(_) => {}
                    }
                });
                // Writing a side file can make an entry appear.
                if came_or_went || was_written {
                    inodes.invalidate(Invalidation::Data(id));
                }
                result?;
            }
        }
        Ok(())
    }

    /// Only the entry's times, mode, owner or xattrs are known to have changed.
    fn entry_touched(&self, dir: &DirRef<'_, L>, stored: &StoredName) {
        if let Ok(Some(status)) = dir.status_of(stored)
            && let Some(node) = self.sb.inodes.find(&status)
        {
            self.accept_touch(&node);
        }
    }

    /// Returns the clear names that the change concerns.
    fn entry_changed(
        &self,
        dir: &DirRef<'_, L>,
        stored: &StoredName,
        was_written: bool,
    ) -> Result<Vec<OsString>> {
        let names = dir.changed_outside(stored);
        if let Ok(Some(status)) = dir.status_of(stored)
            && let Some(node) = self.sb.inodes.find(&status).filter(|node| node.id != NodeId::ROOT)
        {
            node.lock().links.add(&dir.node, stored);
            // Of a file that was never opened, the kernel has only the stamp's size and mtime. Marking
            // it stale could fail an `open` on its second and last attempt.
            let may_have_pages = || node.first_open.state() != OnceState::New;
            if self.check_stamp(&node, &status).is_ok()
                && was_written
                && node.kind.is_file()
                && may_have_pages()
                && !self.spare_writers(&node)
            {
                // The stamp is newer than the write, or the mtime was set back after it.
                node.forget_layer_state();
                self.sb.inodes.invalidate_data(&node);
            }
            self.sb.inodes.invalidate(Invalidation::Attributes(node.id));
        }
        names.inspect(|names| dir.invalidate_dentries(names.iter().cloned()))
    }

    /// Invalidates the dentries of the entries that exist. One that has gone can no longer be named, but its node then
    /// fails a GETATTR, on which the kernel looks again.
    fn revalidate_dir(&self, id: WatchId) -> Result<()> {
        let Some(node) = self.marks.dir(id) else { return Ok(()) };
        let dir = DirRef::open(&self.sb, node)?;
        // What cannot be read now fails again when a program asks for it.
        let _ = dir.for_each(&mut |stored| {
            dir.invalidate_dentries(dir.clear_name(stored).unwrap_or_default());
            Ok(())
        });
        for child in self.sb.inodes.all_live().filter(|node| node.lock().links.has_one_in(&dir.node)) {
            self.sb.inodes.invalidate(Invalidation::Attributes(child.id));
        }
        Ok(())
    }
}
