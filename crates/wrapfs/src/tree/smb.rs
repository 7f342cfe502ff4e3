//! Gives each opening of a stored file an SMB handle of its own, which ends when it is closed.
//!
//! The kernel's client keeps a handle for a second after `close`, and answers from it for whatever has the file's
//! name by then. It also gives the file's newest handle to each `open` with the same flags. Closing either
//! descriptor then frees the locks of both on the server.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{Widening, inode, locks};
use parking_lot::MutexGuard;
use rustix::fs::OFlags;

use super::Tree;
use super::node::Node;
use crate::Layer;

/// While this lives, the file's newest handle has flags that no opening has.
pub(super) struct Decoy<'a> {
    _handle: Option<OwnedFd>,
    _alone: MutexGuard<'a, bool>,
}

impl<L: Layer> Tree<L> {
    /// Must be held while the node's stored file is opened.
    pub(super) fn decoy<'a>(&self, node: &'a Arc<Node<L>>) -> Option<Decoy<'a>> {
        let mut was_opened = self.is_smb.then(|| node.was_opened_below.lock())?;
        // A file that cannot be opened fails the real opening too.
        let open = || {
            inode::reopen(self.fd(node).ok()?.as_fd(), OFlags::RDONLY | OFlags::NOCTTY, Widening::Always).ok()
        };
        let handle = std::mem::replace(&mut *was_opened, true).then(open).flatten();
        handle.iter().for_each(|handle| self.forbid_deferred_close(handle.as_fd()));
        Some(Decoy { _handle: handle, _alone: was_opened })
    }

    /// Must follow each opening of a stored file, also of one that turns out to be the wrong one.
    ///
    /// The client does not defer closing a file that has seen a call about locks. Unlocking what is not locked takes
    /// no round trip.
    pub(super) fn forbid_deferred_close(&self, file: BorrowedFd<'_>) {
        if self.is_smb {
            let _ = locks::unlock(file, 0..=0);
        }
    }
}
