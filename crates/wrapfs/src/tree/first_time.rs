//! Gives a new file the stored time that the kernel shows, where the kernel does not send it.
//!
//! The kernel sends a written file's times only if the write changed them, and one in the clock tick of the
//! creation does not. The stored time would then be that of the flush. Most small files are written that soon,
//! and putting the time back costs far less than a request would.
//!
//! A time that the kernel does send can overtake writes that it has queued. It is put back in the same way.

use std::os::fd::{AsFd, BorrowedFd};

use parking_lot::Mutex;
use rustix::fs::Timespec;

use super::Tree;
use super::node::Node;
use super::open_file::OpenFile;
use crate::Layer;
use crate::disk::set_times;

/// The time that the kernel shows, if it is that of the creation or has come with written data.
#[derive(Default)]
pub(super) struct FirstTime(Mutex<Option<Unsent>>);

struct Unsent {
    shown: Timespec,
    stored: Stored,
}

/// What has become of the stored time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stored {
    /// The contents have not changed.
    Untouched,
    /// It was put back after the only change.
    PutBack,
    /// The kernel has sent it since the last change.
    Sent,
    /// It is that of the last change.
    Moved {
        /// The stored size that has gone with the shown time before. A backup would take the same pair
        /// for the same contents.
        spent_size: Option<u64>,
    },
}

impl FirstTime {
    pub(super) fn begin(&self, created: Timespec) {
        *self.0.lock() = Some(Unsent { shown: created, stored: Stored::Untouched });
    }

    /// To be called after each change to the contents, before it [ends](super::freshness::OwnChange).
    ///
    /// Only the first gets the time back at once, and only if it looks like the last. With more to come, a backup
    /// could see the final size and time with unfinished contents.
    pub(super) fn changed(&self, fd: BorrowedFd<'_>, size_before: Option<u64>, looks_whole: bool) {
        if let Some(unsent) = &mut *self.0.lock() {
            unsent.stored = match unsent.stored {
                Stored::Untouched if looks_whole && set_times(fd, None, Some(unsent.shown)).is_ok() => {
                    Stored::PutBack
                }
                Stored::Untouched => Stored::Moved { spent_size: None },
                Stored::PutBack | Stored::Sent => Stored::Moved { spent_size: size_before },
                moved => moved,
            };
        }
    }

    /// The kernel has sent `modified`. Returns whether the stored time hides that a write has arrived.
    pub(super) fn hear(&self, modified: Timespec) -> bool {
        let unsent = self.0.lock().take_if(|unsent| unsent.shown != modified);
        unsent.is_some_and(|unsent| unsent.stored == Stored::PutBack)
    }

    /// The kernel has sent `shown` for written data, some of which may still come.
    pub(super) fn keep(&self, shown: Timespec, is_stored: bool) {
        let stored = if is_stored { Stored::Sent } else { Stored::Moved { spent_size: None } };
        self.0.lock().get_or_insert(Unsent { shown, stored });
    }
}

impl<L: Layer> Tree<L> {
    /// To be called when the last writer closes the file, which is after its last write.
    pub(super) fn settle_first_time(&self, node: &Node<L>, open: &OpenFile<L>) {
        let mut first = open.first_time.0.lock();
        if let Some(Unsent { shown, stored: Stored::Moved { spent_size } }) = first.take() {
            let fd = open.fd();
            // The time of the flush is a little late, and does no harm.
            if let Ok(change) = self.begin_change(node, &fd)
                && change.before.is_some_and(|now| Some(now.size) != spent_size)
            {
                let _ = set_times(fd.as_fd(), None, Some(shown));
            }
        }
    }
}
