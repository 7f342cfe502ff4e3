//! Who may use a view.

mod gate;
mod session;

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use wrapfs::internal::Right;

pub use self::gate::Gate;
pub use self::session::Session;
use crate::os::clock::Moment;
use crate::os::process::Process;

/// The most entries that a view has.
pub const MAX_ENTRIES: usize = 256;

/// Whom an entry lets in. Users and groups are the real ones.
pub enum Whom {
    User(u32),
    Group(u32),
    Session(Session),
}

/// Why an entry is there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// They have shown the key.
    Key,
    /// `cryptfs run` has shown it for them.
    Run,
    Grant,
}

/// One line of the list. Open files keep it, so it is changed in place and never replaced.
pub struct Entry {
    pub whom: Whom,
    pub basis: Basis,
    terms: Mutex<(Right, Option<Moment>)>,
}

/// The entries of one view. Those that had the key stay through a lock, without a right.
#[derive(Default)]
pub struct List {
    entries: Mutex<Vec<Arc<Entry>>>,
    additions: AtomicU64,
}

impl Whom {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::User(one), Self::User(other)) | (Self::Group(one), Self::Group(other)) => one == other,
            (Self::Session(one), Self::Session(other)) => one.is(other),
            _ => false,
        }
    }

    /// The user, also of a session.
    pub fn user(&self) -> Option<u32> {
        if let Self::User(uid) = self { Some(*uid) } else { self.session().map(Session::uid) }
    }

    /// The session, if it is one.
    pub fn session(&self) -> Option<&Session> {
        if let Self::Session(session) = self { Some(session) } else { None }
    }
}

impl Entry {
    /// What it allows now.
    pub fn right(&self) -> Right {
        let (right, until) = *self.terms.lock();
        if until.is_some_and(Moment::has_passed) { Right::None } else { right }
    }

    /// When it ends by the clock.
    pub fn until(&self) -> Option<Moment> {
        self.terms.lock().1
    }

    /// Gives it a right, or takes it away.
    pub fn set(&self, right: Right, until: Option<Moment>) {
        *self.terms.lock() = (right, until);
    }

    /// Whether the view stays unlocked for its sake.
    pub fn holds_key(&self) -> bool {
        self.basis != Basis::Grant && self.right() != Right::None
    }

    /// Whether its time is up or its session has ended.
    pub fn is_over(&self) -> bool {
        self.until().is_some_and(Moment::has_passed)
            || self.whom.session().is_some_and(|session| !session.head().is_alive())
    }
}

impl List {
    /// The entries at this moment, oldest first.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.entries.lock().clone()
    }

    /// The entry for `whom`, made without a right if there is none. `None` if the list is full.
    pub fn entry(&self, whom: Whom, basis: Basis) -> Option<Arc<Entry>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.iter().find(|entry| entry.basis == basis && entry.whom.is(&whom)) {
            return Some(entry.clone());
        }
        let entry = Arc::new(Entry { whom, basis, terms: Mutex::new((Right::None, None)) });
        (entries.len() < MAX_ENTRIES).then(|| {
            entries.push(entry.clone());
            self.additions.fetch_add(1, Ordering::SeqCst);
            entry
        })
    }

    /// Returns whether any went.
    pub fn remove(&self, goes: impl Fn(&Entry) -> bool) -> bool {
        let gone = Vec::from_iter(self.entries.lock().extract_if(.., |entry| goes(entry)));
        gone.iter().for_each(|entry| entry.set(Right::None, None));
        !gone.is_empty()
    }

    /// The entries that `process` comes under.
    pub fn matching(&self, process: &Process) -> Vec<Arc<Entry>> {
        let lineage = LazyCell::new(|| process.lineage());
        let mut entries = self.entries();
        entries.retain(|entry| match &entry.whom {
            Whom::User(uid) => process.uid == *uid,
            Whom::Group(gid) => process.groups.contains(gid),
            Whom::Session(session) => session.holds(process, &lineage),
        });
        entries
    }
}
