//! The time that programs get to save their work before a view locks under them.
//!
//! At a logout or a shutdown they are told to end at the same moment as the view is, and many save only then.

use std::path::Path;
use std::time::{Duration, Instant};

use super::view::ServedView;
use crate::access::AccessEntry;
use crate::control::client::Connection;
use crate::control::handle::DaemonHandle;
use crate::os::process::{self, Process};
use crate::os::programs::{self, SearchArea};

/// The view has to go unused for this long. A program that is about to save need not have anything open yet.
const QUIET_TIME: Duration = Duration::from_secs(3);
/// A grace period ends after this in any case, which leaves the last sync most of the 90 seconds that systemd allows.
const MAX_GRACE: Duration = Duration::from_secs(20);
/// A view that stores another waits this much longer for that one to lock.
const NESTING_TIME: Duration = Duration::from_secs(5);
/// How often to ask whether a grace period [is over](GracePeriod::is_over).
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A grace period that has begun.
#[derive(Clone)]
pub struct GracePeriod {
    began: Instant,
    /// A cgroup whose programs have been told to end. The view waits for them even if they do not use it.
    ending_cgroup: Option<Vec<u8>>,
}

impl GracePeriod {
    /// For a key holder whose session or last login has ended.
    pub fn since(began: Instant) -> Self {
        Self { began, ending_cgroup: None }
    }

    /// For a daemon that has been told to end. systemd sends its signal to the daemon's whole cgroup.
    pub fn after_signal_from(sender: i32) -> Self {
        let is_systemd = process::name_of(sender).as_deref() == Some("systemd");
        Self {
            began: Instant::now(),
            ending_cgroup: is_systemd.then(|| process::cgroup_of("self")).flatten(),
        }
    }

    /// Whether the programs that get in under the chosen entries of the access list have had their time.
    pub fn is_over(&self, view: &ServedView, is_chosen: impl Fn(&AccessEntry) -> bool) -> bool {
        let elapsed = self.began.elapsed();
        (elapsed >= MAX_GRACE || self.are_programs_done(view, is_chosen))
            && (elapsed >= MAX_GRACE + NESTING_TIME || !stores_unlocked_view(view))
    }

    fn are_programs_done(&self, view: &ServedView, is_chosen: impl Fn(&AccessEntry) -> bool) -> bool {
        let is_open_to_all = view.allows_others() && !view.checks_callers();
        let gets_in =
            |it: &Process| is_open_to_all || view.access.matching(it).iter().any(|it| is_chosen(it));
        let is_busy = |it: &Process| {
            SearchArea::Device(view.device_of_files()).holds_cwd_of(it.pid)
                || self.ending_cgroup.is_some() && process::cgroup_of(it.pid) == self.ending_cgroup
        };
        let elapsed = self.began.elapsed();
        let running = Vec::from_iter(programs::running().filter(gets_in));
        running.is_empty() && !view.has_writers()
            || elapsed.min(view.unused_for()) >= QUIET_TIME && !running.iter().any(is_busy)
    }
}

/// The daemon of a volume that is stored in this view needs the view for its own last writes.
fn stores_unlocked_view(view: &ServedView) -> bool {
    let others = Connection::to_all(false).filter(|it| it.device != view.device).filter_map(DaemonHandle::at);
    let point = &view.args.view;
    others
        .map(|other| other.volume)
        .any(|it| !it.locked && Path::new(&it.dir).starts_with(point) && it.dir != *point)
}
