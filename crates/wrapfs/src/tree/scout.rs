//! Runs ahead of a program that walks the tree, so that the lower file system has cached what the
//! program comes to. It keeps nothing and changes nothing, so errors are ignored.
//!
//! Its priority is the usual one: a thread that was starved inside a lookup would hold up the walk.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::fs::{Advice, FileType, OFlags, fadvise};
use rustix::io::Result;

use crate::StoredName;
use lowerfs::{DirReader, Status, Widening, entry};

/// A walk is over after this long without a step.
const PAUSE: Duration = Duration::from_millis(500);
/// How many folders must be listed in a row to be taken for a walk.
const WALK: u64 = 3;
/// These three bound the work that is wasted when a walk stops.
const MAX_FOLDERS: usize = 256;
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: u64 = 128 << 10;

pub(crate) struct Scout(Arc<Shared>);

#[derive(Default)]
struct Shared {
    walk: Mutex<Walk>,
    wake: Condvar,
}

#[derive(Default)]
struct Walk {
    last_step: Option<Instant>,
    folders_listed: u64,
    files_read: u64,
    /// Folders by parent and name, in the order of a walk that goes deep first.
    ahead: VecDeque<(Weak<OwnedFd>, StoredName)>,
    closed: bool,
}

impl Walk {
    fn is_over(&self) -> bool {
        self.last_step.is_none_or(|step| step.elapsed() > PAUSE)
    }

    fn step(&mut self) -> &mut Self {
        if self.is_over() {
            *self = Self::default();
        }
        self.last_step = Some(Instant::now());
        self
    }
}

impl Scout {
    pub(crate) fn start() -> std::io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let scout = Self(Arc::clone(&shared));
        thread::Builder::new().name("wrapfs-scout".into()).spawn(move || shared.run())?;
        Ok(scout)
    }

    /// A program has listed `folder` for the first time, and met `subfolders`.
    pub(crate) fn listed(&self, folder: &Arc<OwnedFd>, subfolders: Vec<StoredName>) {
        let mut walk = self.0.walk.lock();
        walk.step().folders_listed += 1;
        for name in subfolders.into_iter().rev() {
            walk.ahead.push_front((Arc::downgrade(folder), name));
        }
        walk.ahead.truncate(MAX_FOLDERS);
        if walk.folders_listed >= WALK && !walk.ahead.is_empty() {
            self.0.wake.notify_one();
        }
    }

    /// A program has opened a file for the first time, to read it.
    pub(crate) fn read(&self) {
        self.0.walk.lock().step().files_read += 1;
    }
}

impl Drop for Scout {
    fn drop(&mut self) {
        self.0.walk.lock().closed = true;
        self.0.wake.notify_one();
    }
}

impl Shared {
    fn run(&self) {
        let mut walk = self.walk.lock();
        while !walk.closed {
            let next =
                if walk.folders_listed < WALK || walk.is_over() { None } else { walk.ahead.pop_front() };
            let Some((parent, name)) = next else {
                self.wake.wait(&mut walk);
                continue;
            };
            // A walk that reads one file in each folder, as git does, is not reading the tree.
            let with_contents = walk.files_read >= 2 * walk.folders_listed;
            drop(walk);
            if let Some(parent) = parent.upgrade() {
                let _ = visit(parent.as_fd(), &name, with_contents);
            }
            walk = self.walk.lock();
        }
    }
}

fn visit(parent: BorrowedFd<'_>, name: &StoredName, with_contents: bool) -> Result<()> {
    let folder = entry::open(parent, name, OFlags::PATH | OFlags::DIRECTORY, 0)?;
    let mut reader = DirReader::open(folder.as_fd(), 0, OFlags::NOATIME, Widening::Never)?;
    for _ in 0..MAX_ENTRIES {
        let Some(entry) = reader.peek()? else { break };
        if let Ok(name) = StoredName::new(entry.name.as_slice()) {
            let status = Status::at(folder.as_fd(), &name)?;
            if with_contents && status.kind == FileType::RegularFile && status.size > 0 {
                let file = entry::open(folder.as_fd(), &name, OFlags::RDONLY, 0)?;
                fadvise(file, 0, MAX_BYTES.try_into().ok(), Advice::WillNeed)?;
            }
        }
        reader.advance();
    }
    Ok(())
}
