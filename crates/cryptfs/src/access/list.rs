//! A view's access list.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use wrapfs::internal::AccessLevel;

use super::session::{Party, Session};
use crate::os::clock::BootTime;
use crate::os::process::Process;

/// The most entries that a list has.
pub const MAX_ENTRIES: usize = 256;

/// Why an entry is on the list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessKind {
    /// The party has shown the key.
    Key,
    /// `cryptfs run` has shown the key for its command.
    Run,
    Grant,
}

/// One line of the list. Open files keep a reference to it, so it is changed in place and never replaced.
pub struct AccessEntry {
    pub party: Party<Session>,
    pub kind: AccessKind,
    /// What it allows, and until when.
    allowed: Mutex<(AccessLevel, Option<BootTime>)>,
    leaving_since: Mutex<Option<Instant>>,
}

impl AccessEntry {
    /// What it allows now.
    pub fn level(&self) -> AccessLevel {
        let (level, until) = *self.allowed.lock();
        if until.is_some_and(BootTime::has_passed) { AccessLevel::None } else { level }
    }

    /// When it expires.
    pub fn until(&self) -> Option<BootTime> {
        self.allowed.lock().1
    }

    /// Sets what it allows. That also cancels its grace period.
    pub fn allow(&self, level: AccessLevel, until: Option<BootTime>) {
        *self.allowed.lock() = (level, until);
        *self.leaving_since.lock() = None;
    }

    pub fn deny(&self) {
        *self.allowed.lock() = (AccessLevel::None, None);
    }

    /// Starts the grace period at whose end it is removed, unless that has begun.
    pub fn begin_leaving(&self) {
        self.leaving_since.lock().get_or_insert_with(Instant::now);
    }

    /// When its grace period began, if it has one.
    pub fn leaving_since(&self) -> Option<Instant> {
        *self.leaving_since.lock()
    }

    /// Whether the view stays unlocked for its sake.
    pub fn holds_key(&self) -> bool {
        self.kind != AccessKind::Grant && self.level() != AccessLevel::None
    }

    /// Whether it has expired, or its session has ended.
    pub fn has_ended(&self) -> bool {
        self.until().is_some_and(BootTime::has_passed)
            || self.party.session().is_some_and(|session| !session.root.is_alive())
    }

    /// Whether it is for the session whose root is the process `pid`.
    pub fn is_rooted_at(&self, pid: i32) -> bool {
        self.party.session().is_some_and(|session| session.root.pid() == pid)
    }
}

/// The entries of one view. While the view is locked, those of key holders stay on the list and allow nothing.
#[derive(Default)]
pub struct AccessList {
    entries: Mutex<Vec<Arc<AccessEntry>>>,
    generation: AtomicU64,
}

impl AccessList {
    /// The entries at this moment, oldest first.
    pub fn entries(&self) -> Vec<Arc<AccessEntry>> {
        self.entries.lock().clone()
    }

    /// The entries for whose sake the view stays unlocked.
    pub fn key_holders(&self) -> Vec<Arc<AccessEntry>> {
        self.entries().into_iter().filter(|entry| entry.holds_key()).collect()
    }

    /// The entries that apply to `process`.
    pub fn matching(&self, process: &Process) -> Vec<Arc<AccessEntry>> {
        let ancestry = LazyCell::new(|| process.ancestry());
        let mut entries = self.entries();
        entries.retain(|entry| match &entry.party {
            Party::User(uid) => process.uid == *uid,
            Party::Group(gid) => process.groups.contains(gid),
            Party::Session(session) => session.contains(process, &ancestry),
        });
        entries
    }

    /// A new entry allows nothing yet. `None` if the list is full.
    pub fn find_or_add(&self, party: Party<Session>, kind: AccessKind) -> Option<Arc<AccessEntry>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.iter().find(|entry| entry.kind == kind && entry.party == party) {
            return Some(entry.clone());
        }
        let allowed = Mutex::new((AccessLevel::None, None));
        let entry = Arc::new(AccessEntry { party, kind, allowed, leaving_since: Mutex::default() });
        (entries.len() < MAX_ENTRIES).then(|| {
            entries.push(entry.clone());
            self.generation.fetch_add(1, Ordering::SeqCst);
            entry
        })
    }

    /// Removes the chosen entries, and returns whether there were any.
    pub fn remove(&self, is_chosen: impl Fn(&AccessEntry) -> bool) -> bool {
        let removed = Vec::from_iter(self.entries.lock().extract_if(.., |entry| is_chosen(entry)));
        removed.iter().for_each(|entry| entry.deny());
        !removed.is_empty()
    }

    /// A number that grows whenever an entry is added.
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }
}
