//! A mutex for each inode, so that storage that hangs holds up only the threads that use the same inode.

use parking_lot::{Condvar, Mutex};

use crate::status::Identity;

pub(crate) struct InodeLocks {
    /// Has at most one entry for each thread. This mutex is never held across a system call.
    held: Mutex<Vec<Identity>>,
    released: Condvar,
}

pub(crate) struct InodeGuard<'a> {
    locks: &'a InodeLocks,
    inode: Identity,
}

impl InodeLocks {
    pub(crate) const fn new() -> Self {
        Self { held: Mutex::new(Vec::new()), released: Condvar::new() }
    }

    pub(crate) fn lock(&self, inode: Identity) -> InodeGuard<'_> {
        let mut held = self.held.lock();
        self.released.wait_while(&mut held, |held| held.contains(&inode));
        held.push(inode);
        InodeGuard { locks: self, inode }
    }
}

impl Drop for InodeGuard<'_> {
    fn drop(&mut self) {
        self.locks.held.lock().retain(|&inode| inode != self.inode);
        self.locks.released.notify_all();
    }
}
