//! What all shared files of a tree have in common: the timer of their leases, and what is known about the storage.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use lowerfs::{File, storage};
use parking_lot::Mutex;

use super::lease_lock::LeaseWaits;
use crate::sys::thread::spawn;

const TICK: Duration = Duration::from_millis(25);
/// This much free space is plenty. GlusterFS counts a folder's quota in the free space that it reports.
const MIN_FREE_BYTES: u64 = 256 << 20;
/// Asking for the free space takes a round trip, so the answer is used for this long.
const FREE_SPACE_TTL: Duration = Duration::from_secs(1);

type TimerTask = Box<dyn Fn() -> bool + Send>;

pub(crate) struct SharedContext {
    pub(crate) waits: Arc<LeaseWaits>,
    pub(crate) is_smb: bool,
    is_gluster: bool,
    /// A leaf lock.
    has_room: Mutex<Option<(Instant, bool)>>,
    timer: Sender<TimerTask>,
}

impl SharedContext {
    pub(crate) fn start(root: BorrowedFd<'_>) -> Result<Self> {
        let (is_smb, is_gluster) = (storage::is_smb(root)?, storage::is_gluster(root)?);
        let (timer, tasks) = channel();
        spawn("timer", move || run_timer(&tasks))?;
        Ok(Self { waits: Arc::default(), is_smb, is_gluster, has_room: Mutex::default(), timer })
    }

    /// Calls `task` at every tick, until it returns false.
    pub(super) fn repeat(&self, task: impl Fn() -> bool + Send + 'static) {
        self.timer.send(Box::new(task)).expect("the thread lives as long as its sender");
    }

    /// Buffering writes delays the storage's errors, and a shell looks only at the result of `write`. So it is done only on
    /// GlusterFS, which sends overlapping writes one round trip apart, and only while that has plenty of room.
    pub(super) fn may_buffer(&self, file: &File) -> bool {
        if !(self.is_gluster && file.is_remote()) {
            return false;
        }
        let known = self.has_room.lock().filter(|(asked, _)| asked.elapsed() < FREE_SPACE_TTL);
        known.map(|(_, has_room)| has_room).unwrap_or_else(|| {
            let space = storage::space(file.as_fd());
            let has_room =
                space.is_ok_and(|space| space.f_bavail.saturating_mul(space.f_frsize) >= MIN_FREE_BYTES);
            *self.has_room.lock() = Some((Instant::now(), has_room));
            has_room
        })
    }
}

/// Without tasks, it does not tick.
fn run_timer(new: &Receiver<TimerTask>) {
    while let Ok(first) = new.recv() {
        let mut tasks = vec![first];
        while !tasks.is_empty() {
            thread::sleep(TICK);
            tasks.extend(new.try_iter());
            // A task drops a layer's state, which could panic.
            tasks.retain(|task| catch_unwind(AssertUnwindSafe(task)).unwrap_or(false));
        }
    }
}
