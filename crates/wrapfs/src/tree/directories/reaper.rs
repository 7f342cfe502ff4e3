//! Closes deleted files on a thread of its own. The last close is what frees a file, which costs
//! the lower file system more than the unlink did, and no program is waiting for it.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

/// How many descriptors may wait.
const BACKLOG: usize = 48;
/// Closing in batches saves a wake-up for each.
const BATCH_TIME: Duration = Duration::from_millis(1);

pub(super) struct Reaper(SyncSender<Arc<OwnedFd>>);

impl Reaper {
    pub(super) fn start() -> Result<Self> {
        let (sender, waiting) = sync_channel(BACKLOG);
        thread::Builder::new().name("wrapfs-reaper".into()).spawn(move || {
            while let Ok(first) = waiting.recv() {
                drop(first);
                thread::sleep(BATCH_TIME);
                waiting.try_iter().for_each(drop);
            }
        })?;
        Ok(Self(sender))
    }

    /// With the backlog full, this closes it at once.
    pub(super) fn close(&self, fd: Arc<OwnedFd>) {
        let _ = self.0.try_send(fd);
    }
}
