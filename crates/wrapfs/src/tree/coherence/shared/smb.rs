//! Gives each opening of a lower file an SMB handle of its own, which ends when it is closed.
//!
//! The kernel's client keeps a handle for a second after `close`, and answers from it for whatever has the file's
//! name by then. It also gives the file's newest handle to each `open` with the same flags. Closing either
//! descriptor then frees the locks of both on the server.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{Widening, inode, locks};
use parking_lot::MutexGuard;
use rustix::fs::OFlags;

use crate::Layer;
use crate::tree::Node;
use crate::tree::resolver::Resolver;

/// While this lives, the file's newest SMB handle has flags that no real opening has. It must be held while the file is opened.
pub(super) struct Decoy<'a> {
    _handle: Option<OwnedFd>,
    _exclusive: MutexGuard<'a, bool>,
}

impl<'a> Decoy<'a> {
    pub(super) fn open<L: Layer>(resolver: &Resolver<L>, node: &'a Arc<Node<L>>) -> Self {
        let mut was_opened = node.smb_open.lock();
        // If the file cannot be opened, the real opening fails too.
        let open =
            || inode::reopen(resolver.fd(node).ok()?, OFlags::RDONLY | OFlags::NOCTTY, Widening::Always).ok();
        let handle = std::mem::replace(&mut *was_opened, true).then(open).flatten();
        handle.iter().for_each(|handle| forbid_deferred_close(handle.as_fd()));
        Self { _handle: handle, _exclusive: was_opened }
    }
}

/// The client does not defer closing a file that has seen a call about locks. Unlocking what is not locked takes
/// no round trip.
pub(super) fn forbid_deferred_close(file: BorrowedFd<'_>) {
    let _ = locks::unlock(file, 0..=0);
}
