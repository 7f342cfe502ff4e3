//! Decides how many worker threads serve a view, and waits until they have started.
//!
//! fuser starts its threads only after the mount. One that cannot start ends the session, and one that cannot have
//! its buffer ends the process. So the process first tries whether it has room for them.

use std::hint::black_box;
use std::io::{Error, ErrorKind, Result};
use std::path::Path;
use std::thread;

use parking_lot::RwLock;
use rustix::fs::{Mode, OFlags};

const LOCAL: usize = 8;
/// Where requests mostly wait for a network, more are of use.
const REMOTE: usize = 16;
/// A request can wait for a page that another is to fill.
const FEWEST: usize = 2;
/// This many are left for the mount's other threads, for those of its program, and for `fusermount3`.
const SPARE: usize = 13;
/// The address space of a thread: fuser's buffer of 16 MiB, of which it uses one, and ours.
const THREAD_SIZE: usize = 20 << 20;

/// As many threads as a view has use for, but no more than half of what the process's limits leave room for.
pub(super) fn affordable_workers(waits_for_network: bool) -> Result<usize> {
    let wanted = if waits_for_network { REMOTE } else { LOCAL };
    let trial = RwLock::new(());
    let (by_processes, by_memory) = thread::scope(|scope| {
        let running = trial.write();
        let start = |_| thread::Builder::new().spawn_scoped(scope, || drop(trial.read())).ok();
        let threads = Vec::from_iter((0..SPARE + 2 * wanted).map_while(start));
        let reserve = |_| {
            let mut buffer = Vec::<u8>::new();
            buffer.try_reserve_exact(2 * THREAD_SIZE).is_ok().then(|| black_box(buffer))
        };
        let by_memory = Vec::from_iter((0..wanted).map_while(reserve)).len();
        drop(running);
        // Unlike the end of the scope, this waits until their stacks are free.
        let started = threads.into_iter().filter_map(|thread| thread.join().ok()).count();
        (started.saturating_sub(SPARE) / 2, by_memory)
    });
    // A lack of memory stops threads too.
    if by_memory < FEWEST {
        Err(Error::new(ErrorKind::OutOfMemory, "too little memory is left to serve a view"))
    } else if by_processes < FEWEST {
        Err(Error::new(ErrorKind::WouldBlock, "too few threads may be started to serve a view"))
    } else {
        Ok(by_processes.min(by_memory))
    }
}

/// Sends a new view a request for each of its threads, and so returns once the scheduler has seen them all.
///
/// It also tells the kernel who owns the view's root, which it takes to be root's until it has asked.
pub fn await_workers(view: &Path) -> Result<()> {
    let root = rustix::fs::open(view, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    Ok((0..REMOTE).try_for_each(|_| lowerfs::Status::fresh(&root).map(drop))?)
}
