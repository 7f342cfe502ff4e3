//! Finds a node's lower inode again from its parent and name, so that few descriptors are kept.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{Status, entry, remote};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::Tree;
use super::node::Node;
use crate::descriptors::is_reserved;
use crate::{Layer, StoredName};

impl<L: Layer> Tree<L> {
    /// A descriptor for the node's inode, which may be an `O_PATH` one.
    pub(super) fn fd(&self, node: &Arc<Node<L>>) -> Result<Arc<OwnedFd>> {
        if node.folder.is_some() {
            return self.folder_fd(node);
        }
        self.open_path(node)
    }

    pub(super) fn status(&self, node: &Arc<Node<L>>) -> Result<Status> {
        self.reach(
            node,
            |fd| Status::of(fd.as_fd()),
            |folder, name| Status::at(folder, name).map(|status| (status, status)),
        )
    }

    /// Calls `by_fd` if the node holds a descriptor, else `by_name` until it meets the right inode.
    /// A rename may run at the same time, so `by_name` must change nothing.
    pub(super) fn reach<T>(
        &self,
        node: &Arc<Node<L>>,
        by_fd: impl FnOnce(Arc<OwnedFd>) -> Result<T>,
        by_name: impl Fn(BorrowedFd<'_>, &StoredName) -> Result<(T, Status)>,
    ) -> Result<T> {
        let fd = || node.state.lock().fd();
        match fd() {
            Some(fd) => by_fd(fd),
            // It may have lost its last name just now, and been given a descriptor for that.
            None => self.reach_by_name(node, by_name).or_else(|error| match fd() {
                Some(fd) if error == Errno::STALE => by_fd(fd),
                _ => Err(error),
            }),
        }
    }

    pub(super) fn reach_by_name<T>(
        &self,
        node: &Arc<Node<L>>,
        by_name: impl Fn(BorrowedFd<'_>, &StoredName) -> Result<(T, Status)>,
    ) -> Result<T> {
        loop {
            let state = node.state.lock();
            let link = state.links().last().ok_or(Errno::STALE)?;
            let (parent, name, version) = (link.parent.upgrade(), link.name.clone(), state.links_version);
            drop(state);

            let folder = parent.ok_or(Errno::STALE).and_then(|parent| self.folder_fd(&parent));
            let folder = folder.inspect(|folder| self.revalidate(folder.as_fd(), &name));
            match folder.and_then(|folder| self.making_room(|| by_name(folder.as_fd(), &name))) {
                Ok((found, status)) if node.is(&status) => return Ok(found),
                Ok(_) | Err(Errno::NOENT | Errno::STALE) => {}
                Err(error) => return Err(error),
            }
            // A rename holds this lock until the links are true again.
            let mut state = node.state.lock();
            if state.links_version == version && !state.try_older_link() {
                return Err(Errno::STALE);
            }
        }
    }

    /// Must precede the use of a stored name.
    ///
    /// When a folder is renamed, rclone leaves the old path in the FUSE nodes below it, and the kernel keeps
    /// their dentries for up to a minute. Only a new lookup gives a node that works. rclone answers that from
    /// its memory, but other storage would take a round trip, and has no need.
    pub(super) fn revalidate(&self, folder: BorrowedFd<'_>, name: &StoredName) {
        if self.is_rclone {
            remote::revalidate_name(folder, name);
        }
    }

    /// Must follow the renaming of a folder. The cached descriptors below it hold [such nodes](Self::revalidate).
    pub(super) fn folder_renamed(&self) {
        if self.is_rclone {
            self.trim_cached_folders(0);
        }
    }

    /// Runs a call that opens something, with the cached descriptors given up if it needs theirs.
    pub(super) fn making_room<T>(&self, open: impl Fn() -> Result<T>) -> Result<T> {
        match open() {
            Err(Errno::MFILE) => {
                self.trim_cached_folders(0);
                open()
            }
            result => result,
        }
    }

    /// Readies a descriptor for staying open as long as a program likes. Fails with `EMFILE` if only
    /// [reserved](crate::descriptors) numbers are left.
    pub(super) fn unreserved(&self, fd: OwnedFd) -> Result<OwnedFd> {
        if !is_reserved(&fd) {
            return Ok(fd);
        }
        self.trim_cached_folders(0);
        Some(rustix::io::fcntl_dupfd_cloexec(fd, 0)?)
            .filter(|lowest| !is_reserved(lowest))
            .ok_or(Errno::MFILE)
    }

    fn open_path(&self, node: &Arc<Node<L>>) -> Result<Arc<OwnedFd>> {
        self.reach(node, Ok, |folder, name| {
            let fd = entry::open(folder, name, OFlags::PATH, 0)?;
            let status = Status::of(fd.as_fd())?;
            Ok((Arc::new(fd), status))
        })
    }

    /// Opens the missing ancestors from the top down, as a tree can be deeper than the stack.
    fn folder_fd(&self, node: &Arc<Node<L>>) -> Result<Arc<OwnedFd>> {
        let mut missing = Vec::new();
        let mut next = Some(Arc::clone(node));
        while let Some(folder) = next {
            let state = folder.state.lock();
            match &state.held {
                Some(fd) if missing.is_empty() => return Ok(Arc::clone(fd)),
                Some(_) => break,
                None => next = state.parent(),
            }
            drop(state);
            missing.push(folder);
            // Renames from outside can leave the remembered links in a circle.
            if missing.len() > self.node_count() {
                return Err(Errno::STALE);
            }
        }
        let mut fd = Err(Errno::STALE);
        for folder in missing.iter().rev() {
            let opened = self.open_path(folder)?;
            self.cache_folder(folder, &opened);
            fd = Ok(opened);
        }
        fd
    }

    /// Lets `folder` keep `fd` for a while, unless it has a descriptor.
    pub(super) fn cache_folder(&self, folder: &Arc<Node<L>>, fd: &Arc<OwnedFd>) {
        let mut state = folder.state.lock();
        if state.held.is_some() {
            return;
        }
        state.held = Some(Arc::clone(fd));
        drop(state);
        self.cached_folders.lock().push_back(Arc::downgrade(folder));
        // Two are enough to go from a folder to its subfolder.
        self.trim_cached_folders(if is_reserved(fd) { 2 } else { self.max_cached_folders });
    }

    fn trim_cached_folders(&self, keep: usize) {
        loop {
            let mut cached = self.cached_folders.lock();
            if cached.len() <= keep {
                return;
            }
            let oldest = cached.pop_front().and_then(|folder| folder.upgrade());
            drop(cached);
            if let Some(folder) = oldest {
                let mut state = folder.state.lock();
                if !state.links().is_empty() {
                    state.held = None;
                }
            }
        }
    }
}
