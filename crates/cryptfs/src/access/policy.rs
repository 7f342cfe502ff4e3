//! Checks the caller of a FUSE request against the access list. Each thread is looked up in `/proc` once, then cached.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wrapfs::internal::{self, AccessLevel, Permit};

use super::list::{AccessEntry, AccessList};
use crate::os::pidfd::PidFd;
use crate::os::process::{Process, own_pid};

/// How many threads are cached. Each takes a descriptor.
const MAX_CACHED_THREADS: usize = 256;

/// The access policy of a view with session scope or with grants.
pub struct ListPolicy {
    list: Arc<AccessList>,
    cache: Mutex<HashMap<u32, CachedThread>>,
}

struct CachedThread {
    thread: PidFd,
    /// The user, the group and the list's generation. The thread is looked up again if one of them changes.
    valid_for: (u32, u32, u64),
    permit: Arc<dyn Permit>,
}

/// The permit of a caller to whom these entries apply.
struct EntryPermit(Vec<Arc<AccessEntry>>);

/// The permit of the daemon, which opens its own view to have the kernel write it back.
struct DaemonPermit;

impl Permit for EntryPermit {
    fn level(&self) -> AccessLevel {
        self.0.iter().map(|entry| entry.level()).max().unwrap_or(AccessLevel::None)
    }
}

impl Permit for DaemonPermit {
    fn level(&self) -> AccessLevel {
        AccessLevel::Write
    }
}

impl ListPolicy {
    /// Follows `list` as it changes.
    pub fn new(list: Arc<AccessList>) -> Self {
        Self { list, cache: Mutex::default() }
    }

    fn insert(&self, tid: u32, cached: CachedThread) {
        let mut cache = self.cache.lock();
        if cache.len() == MAX_CACHED_THREADS {
            cache.retain(|_, cached| cached.thread.is_alive());
            // If the cache stayed nearly full, each new thread would poll all the pidfds again.
            if cache.len() > MAX_CACHED_THREADS / 2 {
                cache.clear();
            }
        }
        cache.insert(tid, cached);
    }
}

impl internal::AccessPolicy for ListPolicy {
    fn permit_of(&self, tid: u32, uid: u32, gid: u32) -> Arc<dyn Permit> {
        let valid_for = (uid, gid, self.list.generation());
        if let Some(cached) = self.cache.lock().get(&tid)
            && cached.valid_for == valid_for
            && cached.thread.is_alive()
        {
            return cached.permit.clone();
        }
        // The thread waits for our answer, so its ID cannot be reused meanwhile.
        let process = Process::of_caller(tid as i32, uid, gid);
        if process.pid == own_pid() {
            return Arc::new(DaemonPermit);
        }
        let entries = self.list.matching(&process);
        let thread = if entries.is_empty() { None } else { PidFd::of_thread(tid as i32) };
        let permit = Arc::new(EntryPermit(entries));
        if let Some(thread) = thread.and_then(PidFd::unless_reserved) {
            self.insert(tid, CachedThread { thread, valid_for, permit: permit.clone() });
        }
        permit
    }
}
