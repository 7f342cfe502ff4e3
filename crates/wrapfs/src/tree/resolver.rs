//! Finds a node's lower inode again from its parent and name, so that few descriptors are kept.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use lowerfs::{Status, Widening, entry, inode, remote, storage};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::atime::AtimePolicy;
use super::inodes::Inodes;
use super::{AccessMode, Atime, Node, TreeOptions};
use crate::descriptors::is_reserved;
use crate::{Layer, StoredName};

pub(crate) struct Resolver<L: Layer> {
    inodes: Arc<Inodes<L>>,
    /// This was opened before the view was mounted, which may cover the lower directory.
    pub(super) root_fd: Arc<OwnedFd>,
    /// The directories that hold a descriptor, oldest first. A leaf lock.
    cached_dirs: Mutex<VecDeque<Weak<Node<L>>>>,
    max_cached_dirs: usize,
    pub(super) atime: AtimePolicy,
    is_rclone: bool,
}

impl<L: Layer> Resolver<L> {
    pub(super) fn new(inodes: Arc<Inodes<L>>, lower: OwnedFd, options: TreeOptions) -> Result<Self> {
        let TreeOptions { max_cached_dirs, noatime, .. } = options;
        let (is_rclone, root_fd) = (storage::is_rclone(lower.as_fd())?, Arc::new(lower));
        inodes.root.lock().links.hold_fd(&root_fd);
        let atime = AtimePolicy::of(root_fd.as_fd(), noatime)?;
        Ok(Self { inodes, root_fd, cached_dirs: Mutex::default(), max_cached_dirs, atime, is_rclone })
    }

    /// A descriptor for the node's inode, which may be an `O_PATH` one.
    pub(super) fn fd(&self, node: &Arc<Node<L>>) -> Result<Arc<OwnedFd>> {
        if node.kind.is_dir() { self.dir_fd(node) } else { self.open_path(node) }
    }

    pub(super) fn status(&self, node: &Node<L>) -> Result<Status> {
        self.resolve(
            node,
            |fd| Status::of(fd.as_fd()),
            |dir, name| Status::at(dir, name).map(|status| (status, status)),
        )
    }

    /// Opens a regular file for its contents. `examine` gives the status of each file that is opened, even a wrong one.
    /// With `checks_name`, this fails with `ESTALE` if the node has links and none of them still leads to it.
    pub(super) fn open_file(
        &self,
        node: &Arc<Node<L>>,
        (access, atime): (AccessMode, Atime),
        checks_name: bool,
        examine: impl Fn(BorrowedFd<'_>) -> Result<Status>,
    ) -> Result<(OwnedFd, Status)> {
        let flags =
            atime.open_flag() | if access == AccessMode::Write { OFlags::RDWR } else { OFlags::RDONLY };
        let examined = |file: OwnedFd| examine(file.as_fd()).map(|status| (file, status));
        let reopen = |fd: Arc<OwnedFd>| {
            examined(self.retry_on_emfile(|| inode::reopen(&fd, flags, Widening::Always))?)
        };
        let by_name = |dir: BorrowedFd<'_>, name: &_| {
            examined(entry::open(dir, name, flags, 0)?).map(|(file, status)| ((file, status), status))
        };
        if checks_name && !node.lock().links.is_empty() {
            match self.resolve_by_name(node, by_name) {
                Err(Errno::ACCESS | Errno::PERM) => {}
                result => return result,
            }
        }
        // The slow way copes with modes, and tells a real error from one about another inode.
        self.resolve(node, reopen, by_name).or_else(|_| reopen(self.fd(node)?))
    }

    /// Calls `by_fd` if the node holds a descriptor, else `by_name` until it meets the right inode.
    /// A rename may run at the same time, so `by_name` must change nothing.
    pub(super) fn resolve<T>(
        &self,
        node: &Node<L>,
        by_fd: impl FnOnce(Arc<OwnedFd>) -> Result<T>,
        by_name: impl Fn(BorrowedFd<'_>, &StoredName) -> Result<(T, Status)>,
    ) -> Result<T> {
        let fd = || node.lock().fd();
        match fd() {
            Some(fd) => by_fd(fd),
            // The node may have lost its last name just now, and been given a descriptor instead.
            None => self.resolve_by_name(node, by_name).or_else(|error| match fd() {
                Some(fd) if error == Errno::STALE => by_fd(fd),
                _ => Err(error),
            }),
        }
    }

    /// Must precede the use of a stored name.
    ///
    /// When a directory is renamed, rclone leaves the old path in the FUSE nodes below it, and the kernel keeps
    /// their dentries for up to a minute. Only a new lookup gives a node that works. rclone answers that from
    /// its memory, but other storage would take a round trip, and has no need.
    pub(super) fn revalidate(&self, dir: BorrowedFd<'_>, name: &StoredName) {
        if self.is_rclone {
            remote::revalidate_name(dir, name);
        }
    }

    /// Must follow the renaming of a directory. The cached descriptors below it hold [such nodes](Self::revalidate).
    pub(super) fn dir_renamed(&self) {
        if self.is_rclone {
            self.trim_cache(0);
        }
    }

    /// Runs a call that opens something. If no descriptor is free, it gives up the cached ones and runs it again.
    pub(super) fn retry_on_emfile<T>(&self, open: impl Fn() -> Result<T>) -> Result<T> {
        match open() {
            Err(Errno::MFILE) => {
                self.trim_cache(0);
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
        self.trim_cache(0);
        Some(rustix::io::fcntl_dupfd_cloexec(fd, 0)?)
            .filter(|lowest| !is_reserved(lowest))
            .ok_or(Errno::MFILE)
    }

    /// Lets `dir` keep `fd` for a while, unless it has a descriptor.
    pub(super) fn cache_dir_fd(&self, dir: &Arc<Node<L>>, fd: &Arc<OwnedFd>) {
        let is_new = dir.lock().links.hold_fd(fd);
        if is_new {
            self.cached_dirs.lock().push_back(Arc::downgrade(dir));
            // Two are enough to go from a directory to its subdirectory.
            self.trim_cache(if is_reserved(fd) { 2 } else { self.max_cached_dirs });
        }
    }

    fn resolve_by_name<T>(
        &self,
        node: &Node<L>,
        by_name: impl Fn(BorrowedFd<'_>, &StoredName) -> Result<(T, Status)>,
    ) -> Result<T> {
        loop {
            let state = node.lock();
            let (link, version) = (state.links.newest().ok_or(Errno::STALE)?, state.links.version());
            drop(state);

            let dir = link.parent.ok_or(Errno::STALE).and_then(|parent| self.dir_fd(&parent));
            let dir = dir.inspect(|dir| self.revalidate(dir.as_fd(), &link.name));
            match dir.and_then(|dir| self.retry_on_emfile(|| by_name(dir.as_fd(), &link.name))) {
                Ok((found, status)) if node.is(&status) => return Ok(found),
                Ok(_) | Err(Errno::NOENT | Errno::STALE) => {}
                Err(error) => return Err(error),
            }
            // A rename holds this lock until the links are true again.
            let mut state = node.lock();
            if state.links.version() == version && !state.links.try_older() {
                return Err(Errno::STALE);
            }
        }
    }

    fn open_path(&self, node: &Node<L>) -> Result<Arc<OwnedFd>> {
        self.resolve(node, Ok, |dir, name| {
            let fd = entry::open(dir, name, OFlags::PATH, 0)?;
            let status = Status::of(fd.as_fd())?;
            Ok((Arc::new(fd), status))
        })
    }

    /// Opens the missing ancestors from the top down, as a tree can be deeper than the stack.
    fn dir_fd(&self, node: &Arc<Node<L>>) -> Result<Arc<OwnedFd>> {
        let mut missing = Vec::new();
        let mut next = Some(Arc::clone(node));
        while let Some(dir) = next {
            let state = dir.lock();
            match state.links.held_fd() {
                Some(fd) if missing.is_empty() => return Ok(Arc::clone(fd)),
                Some(_) => break,
                None => next = state.links.parent(),
            }
            drop(state);
            missing.push(dir);
            // Renames from outside can leave the remembered links in a circle.
            if missing.len() > self.inodes.count() {
                return Err(Errno::STALE);
            }
        }
        let mut fd = Err(Errno::STALE);
        for dir in missing.iter().rev() {
            let opened = self.open_path(dir)?;
            self.cache_dir_fd(dir, &opened);
            fd = Ok(opened);
        }
        fd
    }

    fn trim_cache(&self, keep: usize) {
        loop {
            let mut cached = self.cached_dirs.lock();
            if cached.len() <= keep {
                return;
            }
            let oldest = cached.pop_front().and_then(|dir| dir.upgrade());
            drop(cached);
            if let Some(dir) = oldest {
                dir.lock().links.uncache_fd();
            }
        }
    }
}
