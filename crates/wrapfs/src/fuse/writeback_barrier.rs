//! Waits for the writes that the kernel has queued, which come from mappings.
//!
//! Before Linux 6.16 or so, the kernel calls a page clean once its WRITE is queued, so neither `syncfs` nor
//! dropping a file's contents waits for it. `close` and `fsync` do, but the daemon cannot use them: it may have
//! no path to the view, and would take the error that is meant for the writer. So it watches the queue empty.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::device::FuseDevice;
use super::scheduler::Scheduler;
use crate::sys;
use crate::tree::{Invalidation, NodeId};

/// The device signals when it has a request, but not when it has none. So it is polled at this interval.
const TICK: Duration = Duration::from_micros(50);
/// A queued write waits behind two requests at most of each thread that uses the view, and behind twice as many
/// that forget nodes. So this allows for over 2,000 such threads.
const LONGEST_QUEUE: u64 = 1 << 14;

pub(super) struct WritebackBarrier {
    device: Arc<FuseDevice>,
    scheduler: Arc<Scheduler>,
    writes: Mutex<ArrivedWrites>,
    answered: Condvar,
}

#[derive(Default)]
struct ArrivedWrites {
    /// How many pages have arrived. A write's number is the count before it.
    pages: u64,
    unanswered: Vec<(u64, NodeId)>,
}

impl WritebackBarrier {
    pub(super) fn new(device: Arc<FuseDevice>, scheduler: Arc<Scheduler>) -> Self {
        Self { device, scheduler, writes: Mutex::default(), answered: Condvar::new() }
    }

    /// Notes a WRITE from the page cache, which counts as answered when the result is dropped. This must come before the
    /// [`Scheduler`] lets another thread read.
    pub(super) fn arrive(&self, file: NodeId, len: usize) -> impl Sized {
        let mut writes = self.writes.lock();
        let number = writes.pages;
        writes.pages += len.div_ceil(rustix::param::page_size()).max(1) as u64;
        writes.unanswered.push((number, file));
        scopeguard::guard((), move |()| {
            self.writes.lock().unanswered.retain(|&(other, _)| other != number);
            self.answered.notify_all();
        })
    }

    /// Has the kernel write and drop the pages of `files`, and returns once those writes and all that were queued for them
    /// before have been answered. No thread that serves requests may call this.
    pub(super) fn flush(&self, files: &[NodeId]) {
        if files.is_empty() {
            return;
        }
        files.iter().for_each(|&file| self.device.invalidate(Invalidation::Data(file)));
        // A page that was written again while it was queued is held back until the first write is answered.
        for _ in 0..2 {
            // The last request may still be on its way from the kernel to `arrive`. Only one thread reads at a
            // time, so it has arrived once another has been taken. An inode that takes no marker has no writes left.
            if self.await_empty_queue() && files.iter().any(|&file| self.device.queue_marker(file)) {
                self.await_empty_queue();
            }
            self.await_arrived(files);
        }
    }

    /// Returns once the writes to `files` that have arrived are answered.
    fn await_arrived(&self, files: &[NodeId]) {
        let mut writes = self.writes.lock();
        let end = writes.pages;
        let is_awaited = |(number, file): &(u64, NodeId)| *number < end && files.contains(file);
        self.answered.wait_while(&mut writes, |writes| writes.unanswered.iter().any(is_awaited));
    }

    /// The kernel keeps writes from the device while more are unanswered than there are threads to take them. So none
    /// of those is left when the device has no request. It also keeps a file's writes until a call that truncates or
    /// syncs that file returns, and those cannot be seen from here.
    ///
    /// Busy programs can keep the queue full for ever. But it keeps its order, so this returns false once more requests
    /// have come than can have been ahead of the awaited writes.
    fn await_empty_queue(&self) -> bool {
        // The kernel lets a FUSE mount have a hundredth of the pages that may be dirty.
        let most_pages = sys::process::memory_pages() / 100;
        let first = self.writes.lock().pages;
        let (mut pages, mut last_write) = (first, self.scheduler.requests_begun());
        while self.device.has_request() && !self.device.has_ended() {
            let (begun, now) = (self.scheduler.requests_begun(), self.writes.lock().pages);
            if now != pages {
                (pages, last_write) = (now, begun);
            }
            if pages - first > most_pages || begun - last_write > LONGEST_QUEUE {
                return false;
            }
            std::thread::sleep(TICK);
        }
        true
    }
}
