//! The threads that keep the kernel's caches true.
//!
//! Dropping names or a file's pages waits for locks that a request may hold, so no thread that serves
//! requests may do it. No signal ends that wait: see `internal::connection`.

use std::io;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use fuser::{INodeNo, Notifier};
use lowerfs::retry;
use rustix::event::{PollFd, PollFlags, poll};

use super::barrier::Barrier;
use crate::Layer;
use crate::residue::without_residue;
use crate::tree::{NodeId, Notice, Tree};
use crate::watch::Event;

/// Our own changes cause events too. Reading them in batches saves a wake-up for each.
const BATCH_TIME: Duration = Duration::from_millis(20);

pub(super) enum Job {
    Notify(Notice),
    /// Flushes a file, and then runs.
    Flush(NodeId, Box<dyn FnOnce() + Send>),
    Stop,
}

/// Returns once the notice has taken effect. Dropping a file's contents makes the kernel write its
/// dirty pages, and wait for those. Pages that it had queued before need the [`Barrier`].
pub(super) fn notify(kernel: &Notifier, notice: Notice) {
    let result = match notice {
        Notice::Attributes(node) => kernel.inval_inode(INodeNo(node.0), -1, 0),
        Notice::Contents(node) => kernel.inval_inode(INodeNo(node.0), 0, 0),
        // Expiring, which needs Linux 6.2, spares what is mounted on a name that stays.
        Notice::Name(parent, name) => kernel
            .expire_entry(INodeNo(parent.0), &name)
            .or_else(|_| kernel.inval_entry(INodeNo(parent.0), &name)),
    };
    // Most often the kernel has nothing cached.
    if let Err(error) = result {
        tracing::debug!(%error, "the kernel refused a notice");
    }
}

pub(super) fn run_jobs(kernel: &Notifier, barrier: &Barrier, jobs: &Receiver<Job>) {
    for job in jobs {
        match job {
            Job::Notify(notice) => notify(kernel, notice),
            Job::Flush(file, run) => {
                notify(kernel, Notice::Contents(file));
                barrier.wait(&[file]);
                without_residue(run);
            }
            Job::Stop => return,
        }
    }
}

/// Returns when `stop` becomes readable.
pub(super) fn follow_changes<L: Layer>(tree: &Tree<L>, stop: &OwnedFd) -> io::Result<()> {
    let Some(watch) = tree.watch() else { return Ok(()) };
    loop {
        let mut fds = [PollFd::new(stop, PollFlags::IN), PollFd::new(watch, PollFlags::IN)];
        retry(|| poll(&mut fds, None))?;
        if !fds[0].revents().is_empty() {
            return Ok(());
        }
        while let Some(events) = watch.read()? {
            if !events.is_empty() {
                without_residue(|| events.iter().for_each(|event| handle(tree, event)));
            }
        }
        std::thread::sleep(BATCH_TIME);
    }
}

fn handle<L: Layer>(tree: &Tree<L>, event: &Event) {
    match catch_unwind(AssertUnwindSafe(|| tree.handle_event(event))) {
        Ok(Ok(())) => {}
        // Most often the folder has gone since, which has an event of its own.
        Ok(Err(error)) => tracing::debug!(%error, "could not follow a change from outside"),
        Err(_) => tracing::error!("panic while following a change from outside"),
    }
}
