//! Judges the callers of a view by its list. A thread is looked up once, and then remembered.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use wrapfs::internal::{self, Pass, Right};

use super::{Entry, List};
use crate::os::process::{Anchor, Process, own_pid};

/// How many threads are remembered. Each takes a descriptor.
const REMEMBERED: usize = 256;

/// The gate of a view with session scope or with grants.
pub struct Gate {
    list: Arc<List>,
    known: Mutex<HashMap<u32, Known>>,
}

struct Known {
    thread: Anchor,
    /// The user, the group and the list's additions. The thread is judged again if one changes.
    judged_on: (u32, u32, u64),
    pass: Arc<dyn Pass>,
}

struct Entries(Vec<Arc<Entry>>);

/// The daemon opens its own view to have it written back.
struct Daemon;

impl Pass for Entries {
    fn right(&self) -> Right {
        self.0.iter().map(|entry| entry.right()).max().unwrap_or(Right::None)
    }
}

impl Pass for Daemon {
    fn right(&self) -> Right {
        Right::Write
    }
}

impl Gate {
    /// Follows `list` as it changes.
    pub fn new(list: Arc<List>) -> Self {
        Self { list, known: Mutex::default() }
    }

    fn remember(&self, id: u32, known: Known) {
        let mut all = self.known.lock();
        if all.len() == REMEMBERED {
            all.retain(|_, known| known.thread.is_alive());
            // Or each newcomer would look through them all.
            if all.len() > REMEMBERED / 2 {
                all.clear();
            }
        }
        all.insert(id, known);
    }
}

impl internal::Gate for Gate {
    fn pass_of(&self, id: u32, uid: u32, gid: u32) -> Arc<dyn Pass> {
        let judged_on = (uid, gid, self.list.additions.load(Ordering::SeqCst));
        if let Some(known) = self.known.lock().get(&id)
            && known.judged_on == judged_on
            && known.thread.is_alive()
        {
            return known.pass.clone();
        }
        // The thread waits for our answer, so the ID is its own meanwhile.
        let process = Process::asking(id as i32, uid, gid);
        if process.pid == own_pid() {
            return Arc::new(Daemon);
        }
        let entries = self.list.matching(&process);
        let thread = if entries.is_empty() { None } else { Anchor::of_thread(id as i32) };
        let pass = Arc::new(Entries(entries));
        if let Some(thread) = thread.and_then(Anchor::unless_reserved) {
            self.remember(id, Known { thread, judged_on, pass: pass.clone() });
        }
        pass
    }
}
