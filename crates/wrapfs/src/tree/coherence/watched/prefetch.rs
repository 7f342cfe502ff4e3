//! Runs ahead of a program that walks the tree, so that the lower file system has cached what the
//! program comes to. It keeps nothing and changes nothing, so errors are ignored.
//!
//! Its priority is the usual one: a thread that was starved inside a lookup would hold up the walk.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lowerfs::{DirReader, Status, Widening, entry, page_cache};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{FileType, OFlags};
use rustix::io::Result;

use crate::StoredName;
use crate::sys::thread::spawn;

/// A walk is over after this long without a step.
const WALK_TIMEOUT: Duration = Duration::from_millis(500);
/// How many directories must be listed in a row to be taken for a walk.
const MIN_WALK_DIRS: u64 = 3;
/// These three bound the work that is wasted when a walk stops.
const MAX_DIRS: usize = 256;
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: u64 = 128 << 10;

pub(crate) struct DirPrefetcher(Arc<PrefetchQueue>);

#[derive(Default)]
struct PrefetchQueue {
    /// A leaf lock.
    walk: Mutex<ObservedWalk>,
    wake: Condvar,
}

#[derive(Default)]
struct ObservedWalk {
    last_step: Option<Instant>,
    dirs_listed: u64,
    files_read: u64,
    /// The directories to visit, by parent and name, in the order of a depth-first walk.
    ahead: VecDeque<(Weak<OwnedFd>, StoredName)>,
    is_closed: bool,
}

impl ObservedWalk {
    fn is_over(&self) -> bool {
        self.last_step.is_none_or(|step| step.elapsed() > WALK_TIMEOUT)
    }

    fn step(&mut self) -> &mut Self {
        if self.is_over() {
            *self = Self::default();
        }
        self.last_step = Some(Instant::now());
        self
    }
}

impl DirPrefetcher {
    pub(crate) fn start() -> std::io::Result<Self> {
        let queue = Arc::<PrefetchQueue>::default();
        let prefetcher = Self(Arc::clone(&queue));
        spawn("prefetch", move || queue.run())?;
        Ok(prefetcher)
    }

    /// A program has listed `dir` for the first time, and met `subdirs`.
    pub(crate) fn note_first_listing(&self, dir: &Arc<OwnedFd>, subdirs: Vec<StoredName>) {
        let mut walk = self.0.walk.lock();
        walk.step().dirs_listed += 1;
        for name in subdirs.into_iter().rev() {
            walk.ahead.push_front((Arc::downgrade(dir), name));
        }
        walk.ahead.truncate(MAX_DIRS);
        if walk.dirs_listed >= MIN_WALK_DIRS && !walk.ahead.is_empty() {
            self.0.wake.notify_one();
        }
    }

    /// A program has opened a file for the first time, to read it.
    pub(crate) fn note_first_read(&self) {
        self.0.walk.lock().step().files_read += 1;
    }
}

impl Drop for DirPrefetcher {
    fn drop(&mut self) {
        self.0.walk.lock().is_closed = true;
        self.0.wake.notify_one();
    }
}

impl PrefetchQueue {
    fn run(&self) {
        let mut walk = self.walk.lock();
        while !walk.is_closed {
            let next = if walk.dirs_listed < MIN_WALK_DIRS || walk.is_over() {
                None
            } else {
                walk.ahead.pop_front()
            };
            let Some((parent, name)) = next else {
                self.wake.wait(&mut walk);
                continue;
            };
            // A walk that reads one file in each directory, as git does, is not reading the tree.
            let with_contents = walk.files_read >= 2 * walk.dirs_listed;
            drop(walk);
            if let Some(parent) = parent.upgrade() {
                let _ = visit(parent.as_fd(), &name, with_contents);
            }
            walk = self.walk.lock();
        }
    }
}

fn visit(parent: BorrowedFd<'_>, name: &StoredName, with_contents: bool) -> Result<()> {
    let dir = entry::open(parent, name, OFlags::PATH | OFlags::DIRECTORY, 0)?;
    let mut reader = DirReader::open(dir.as_fd(), 0, OFlags::NOATIME, Widening::Never)?;
    for _ in 0..MAX_ENTRIES {
        let Some(entry) = reader.peek()? else { break };
        if let Ok(name) = StoredName::new(entry.name.as_slice()) {
            let status = Status::at(dir.as_fd(), &name)?;
            if with_contents && status.kind == FileType::RegularFile && status.size > 0 {
                let file = entry::open(dir.as_fd(), &name, OFlags::RDONLY, 0)?;
                page_cache::prefetch(file.as_fd(), MAX_BYTES)?;
            }
        }
        reader.advance();
    }
    Ok(())
}
