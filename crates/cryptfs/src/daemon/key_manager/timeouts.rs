//! The key manager's deadlines: `--idle`, `--expire`, grants that end, and the removal of the intent log.

use std::process::Stdio;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cryptfs_volume::intent::LastChange;
use wrapfs::internal::without_residue;

use super::KeyManager;
use crate::control::RequestError;
use crate::daemon::grace::POLL_INTERVAL;
use crate::os;
use crate::os::clock::BootTime;

/// The intent log is removed once no file has changed for this long, which is just after the view's own sync.
const INTENT_LOG_TTL: Duration = Duration::from_secs(5);

impl KeyManager {
    /// Acts on every deadline that has passed, and on every session or login that has ended.
    pub fn expire(&mut self) -> Result<(), RequestError> {
        self.remove_departed();
        if self.view.intent_log.last_change().is_some_and(|change| change.age() >= INTENT_LOG_TTL) {
            self.retire_intent_log();
        }
        let holders = self.view.access.key_holders();
        let has_timed_out = self.view.config.idle.is_some_and(|idle| self.is_idle_for(idle))
            || self.state.read().expires.is_some_and(BootTime::has_passed);
        if self.is_locked() {
            Ok(())
        } else if holders.is_empty() {
            self.lock("as its last holder has gone")
        } else if has_timed_out {
            self.timed_out = holders;
            let locked = self.lock("after a timeout");
            self.start_timeout_command();
            locked
        } else {
            Ok(())
        }
    }

    /// When to call [`expire`](Self::expire) at the latest.
    pub fn next_deadline(&self) -> Option<BootTime> {
        let (view, state, entries) = (&self.view, self.state.read(), self.view.access.entries());
        let idle = view.config.idle.filter(|_| !state.locked);
        let has_grace = state.shutdown.is_some() || entries.iter().any(|it| it.leaving_since().is_some());
        let delays = [
            idle.map(|idle| self.next_idle_check(idle)),
            view.intent_log.last_change().map(|change| INTENT_LOG_TTL.saturating_sub(change.age())),
            has_grace.then_some(POLL_INTERVAL),
        ];
        let soonest = delays.into_iter().flatten().min().map(|delay| BootTime::now() + delay);
        entries.iter().filter_map(|entry| entry.until()).chain(state.expires).chain(soonest).min()
    }

    /// The latest change to a file, unless one may still be under way.
    pub(super) fn take_finished_change(&self) -> Option<LastChange> {
        self.view.intent_log.take_last_change().filter(|_| !self.view.mount.has_writers())
    }

    /// Syncs and removes the log on another thread, so that locking never waits behind that sync. If the thread does
    /// not start, the log stays, which is safe.
    fn retire_intent_log(&self) {
        let Some(change) = self.take_finished_change() else { return };
        let view = self.view.clone();
        let retire =
            move || without_residue(|| view.mount.sync_lower()).map(|()| view.intent_log.close_after(change));
        let _ = thread::Builder::new().name("intent-log".into()).spawn(retire);
    }

    /// Starts `unlock_by_command` in a child process, unless one still runs from an earlier timeout. The child runs
    /// the user's command and derives the key, so the daemon sees no passphrase.
    fn start_timeout_command(&mut self) {
        let is_free = self.timeout_command.as_ref().is_none_or(JoinHandle::is_finished);
        let Some(command) = self.view.config.on_timeout.as_ref().filter(|_| is_free) else { return };
        let mut child = os::own_program("prompt");
        child.arg(self.view.device.to_string()).arg("--").arg(command);
        child.stdin(Stdio::null()).stdout(Stdio::null());
        let started = thread::Builder::new().spawn(move || {
            if !child.status().is_ok_and(|status| status.success()) {
                tracing::warn!("the command of --on-timeout did not unlock the view");
            }
        });
        self.timeout_command = started
            .inspect_err(|error| tracing::warn!(%error, "could not start the command of --on-timeout"))
            .ok();
    }
}
