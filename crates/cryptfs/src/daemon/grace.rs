//! The time that programs get to save their work before a view locks under them.
//!
//! At a logout or a shutdown they are told to end at the same moment as the view is, and many save only then.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wrapfs::internal::Controls;

use crate::access::{Entry, List};
use crate::control::client::Connection;
use crate::control::reach::Found;
use crate::os::process::Process;
use crate::os::programs::{self, Place};

/// The view has to go unused for this long. A program that is about to save need not have anything open yet.
const QUIET_TIME: Duration = Duration::from_secs(3);
/// It ends after this in any case, which leaves the last sync most of the 90 seconds that systemd allows.
const LIMIT: Duration = Duration::from_secs(20);
/// A view that stores another waits this much longer for that one to lock.
const NESTING_TIME: Duration = Duration::from_secs(5);
/// How often to [look](Grace::is_over).
pub const TICK: Duration = Duration::from_millis(200);

/// A grace period that has begun.
pub struct Grace {
    began: Instant,
    /// A control group whose programs have been told to end, and are waited for even if they leave the view alone.
    ending_group: Option<Vec<u8>>,
}

/// What tells whether a view is in use.
pub struct Usage<'a> {
    pub view: &'a dyn Controls,
    pub path: &'a Path,
    pub device: u64,
    pub list: &'a List,
    /// Whether those who are not on the list get in too.
    pub is_open_to_all: bool,
}

impl Grace {
    /// For someone whose session has ended, or after a signal to the daemon alone.
    pub fn begin() -> Self {
        Self { began: Instant::now(), ending_group: None }
    }

    /// After a signal to the daemon's whole control group.
    pub fn begin_with_own_group() -> Self {
        Self { ending_group: programs::control_group("self"), ..Self::begin() }
    }

    /// Whether those who get in under `entries` have had their time.
    pub fn is_over(&self, usage: &Usage<'_>, entries: &[Arc<Entry>]) -> bool {
        self.have_programs_had_time(usage, entries)
            && (self.began.elapsed() >= LIMIT + NESTING_TIME || !stores_unlocked_view(usage))
    }

    fn have_programs_had_time(&self, usage: &Usage<'_>, entries: &[Arc<Entry>]) -> bool {
        let is_listed = |entry: &Arc<Entry>| entries.iter().any(|it| Arc::ptr_eq(it, entry));
        let gets_in = |it: &Process| usage.is_open_to_all || usage.list.matching(it).iter().any(is_listed);
        let is_busy = |it: &Process| {
            Place::Device(usage.device).is_working_folder_of(it.pid)
                || self.ending_group.is_some()
                    && programs::control_group(&it.pid.to_string()) == self.ending_group
        };
        let elapsed = self.began.elapsed();
        if elapsed >= LIMIT {
            return true;
        }
        let left = Vec::from_iter(programs::running().filter(gets_in));
        if left.is_empty() && !usage.view.has_writers() {
            return true;
        }
        elapsed.min(usage.view.pauses().present) >= QUIET_TIME && !left.iter().any(is_busy)
    }
}

/// The daemon of such a view needs this one for its own last writes.
fn stores_unlocked_view(usage: &Usage<'_>) -> bool {
    let others = Connection::to_all(false).filter(|it| it.device() != usage.device).filter_map(Found::at);
    others
        .map(|found| found.volume)
        .any(|it| !it.locked && Path::new(&it.dir).starts_with(usage.path) && it.dir != usage.path)
}
