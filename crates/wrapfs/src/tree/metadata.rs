//! Modes, owners, sizes, times and link targets.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, Gid, Timespec, UTIME_NOW, Uid};
use rustix::io::Errno;

use super::node::NodeId;
use super::{Access, Entry, Handle, Tree};
use crate::Layer;
use crate::disk::{self, Status, retry};

#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    pub(crate) uid: Option<u32>,
    pub(crate) gid: Option<u32>,
    pub(crate) size: Option<u64>,
    /// A handle for writing. The kernel gives one with a size, and with the times that it writes back.
    pub(crate) handle: Option<Handle>,
    pub(crate) mode: Option<u32>,
    pub(crate) accessed: Option<Timespec>,
    pub(crate) modified: Option<Timespec>,
    /// The kernel keeps this file's times, and sends them as values even where the program said
    /// "now" or only wrote to it.
    pub(crate) kernel_keeps_times: bool,
}

impl Changes {
    /// Whether this looks as the kernel's writing back of a file's times does. So does `touch -m`.
    pub(crate) fn is_times_only(&self) -> bool {
        self.kernel_keeps_times
            && self.modified.is_some()
            && self.accessed.is_none()
            && !self.is_more_than_times()
    }

    pub(crate) fn is_more_than_times(&self) -> bool {
        self.uid.or(self.gid).or(self.mode).is_some() || self.size.is_some()
    }
}

impl<L: Layer> Tree<L> {
    pub(crate) fn metadata(&self, id: NodeId) -> Result<Entry> {
        let node = self.node(id)?;
        let estimate = node.beliefs().and_then(|beliefs| beliefs.estimate());
        if let Some(status) = estimate.filter(|_| node.tombstone().is_none()) {
            return self.entry(&node, status);
        }
        self.send_gathered(&node);
        let status = match self.status(&node) {
            Ok(status) => status,
            Err(error) => return self.entry(&node, node.tombstone().ok_or(error)?),
        };
        self.check_unchanged(&node, &status)?;
        if let Some(mut beliefs) = node.beliefs() {
            beliefs.saw(&status);
        }
        self.entry(&node, status)
    }

    pub(crate) fn change(&self, id: NodeId, changes: &Changes) -> Result<Entry> {
        if let Some(size) = changes.size {
            match changes.handle.filter(|_| self.is_shared()) {
                Some(handle) => self.set_size((id, handle), size)?,
                None => self.truncate(id, size)?,
            }
        }
        let node = self.node(id)?;
        node.forget_estimate();
        self.send_gathered(&node);
        let fd = match self.fd(&node) {
            Ok(fd) => fd,
            // The kernel sends a deleted file's times, and would report a failure at `syncfs`.
            Err(error) => return self.entry(&node, node.tombstone().ok_or(error)?),
        };
        let uid = changes.uid.filter(|&uid| !self.stands_in_as_owner(&node, uid));
        if uid.is_some() || changes.gid.is_some() {
            let (uid, gid) = (uid.map(Uid::from_raw), changes.gid.map(Gid::from_raw));
            retry(|| fs::chownat(&fd, c"", uid, gid, AtFlags::EMPTY_PATH))?;
        }
        if let Some(mode) = changes.mode {
            disk::set_mode(fd.as_fd(), mode)?;
        }
        if changes.accessed.is_some() || changes.modified.is_some() {
            let sent = node.open_file().zip(changes.modified);
            let hides_write = sent.as_ref().is_some_and(|(open, modified)| open.first_time.hear(*modified));
            let change = self.begin_change(&node, &fd)?;
            // The kernel sends a file's times after each link, unlink and rename.
            let is_echo = |before: &Status| {
                changes.kernel_keeps_times
                    && changes.accessed.is_none()
                    && changes.modified == Some(before.modified)
            };
            // It does so even while it holds back the writes that they come from. A backup must not get
            // the new time with the old contents, and the writes will move the time when they arrive.
            let is_of_writes = changes.is_times_only() && changes.handle.is_some();
            let is_early = |written: Timespec| is_of_writes && changes.modified > Some(written);
            // It sends the pages that a cut leaves only after the cut and its time.
            let is_of_cut = changes.kernel_keeps_times
                && changes.handle.is_some()
                && changes.size.is_some_and(|size| size > 0);
            match change.before {
                _ if is_of_cut => {}
                Some(before) if is_echo(&before) => {}
                Some(Status { changed: written, .. }) if hides_write && is_early(written) => {
                    change_times(fd.as_fd(), &Changes { modified: Some(written), ..*changes })?;
                }
                Some(before) if !hides_write && is_early(before.modified) => {}
                _ => change_times(fd.as_fd(), changes)?,
            }
            let status = change.finish()?;
            if let Some((open, shown)) = sent.filter(|_| is_of_writes || is_of_cut) {
                open.first_time.keep(shown, !is_of_cut && status.modified == shown);
            }
            return self.entry(&node, status);
        }
        self.entry(&node, Status::of(fd.as_fd())?)
    }

    /// Works whether or not the file is open.
    pub(super) fn truncate(&self, id: NodeId, size: u64) -> Result<()> {
        self.open(id, Access::Write, None)?;
        let via = (id, Access::Write.into());
        let result =
            self.set_size(via, size).and_then(|()| if self.is_shared() { self.publish(via) } else { Ok(()) });
        self.close(id, Access::Write);
        result
    }

    pub(crate) fn read_link(&self, id: NodeId) -> Result<Vec<u8>> {
        let fd = self.fd(&self.node(id)?)?;
        let stored = retry(|| fs::readlinkat(&fd, c"", Vec::new()))?;
        self.ask(|layer| layer.clear_target(stored.as_bytes()))
    }
}

fn change_times(fd: BorrowedFd<'_>, changes: &Changes) -> Result<()> {
    let Changes { accessed, modified, kernel_keeps_times, .. } = *changes;
    Ok(match disk::set_times(fd, accessed, modified) {
        // Only the owner may give a value. Anyone who may write may say "now", and a write has
        // set the time already.
        Err(Errno::PERM) if kernel_keeps_times && accessed.is_some_and(|time| time.tv_nsec == UTIME_NOW) => {
            disk::set_times(fd, accessed, accessed)
        }
        Err(Errno::PERM) if kernel_keeps_times && accessed.is_none() => Ok(()),
        result => result,
    }?)
}
