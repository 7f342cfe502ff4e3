//! Counts logins, and takes access away, after a grace period, when a login, a session or the daemon itself ends.

use std::ptr;
use std::sync::Arc;

use super::KeyManager;
use super::holder::Login;
use crate::access::{AccessEntry, AccessKind, MAX_ENTRIES};
use crate::control::RequestError;
use crate::daemon::grace::GracePeriod;
use crate::os::pidfd::PidFd;

impl KeyManager {
    /// Counts a login, unless it is counted already.
    pub fn add_login(&mut self, login: Login) -> Result<(), RequestError> {
        let logins = &mut self.state.write().logins;
        if !logins.iter().any(|known| known.pid == login.pid && known.can_log_out()) {
            if logins.len() == MAX_ENTRIES {
                return Err(RequestError::Full);
            }
            logins.push(login);
            self.has_had_logins = true;
        }
        Ok(())
    }

    /// Ends the login that the process `pid` manages. Failing that, it ends one whose own process has gone.
    pub fn log_out(&mut self, pid: i32) -> Result<(), RequestError> {
        if !self.remove_login(|login| login.pid == pid) {
            self.remove_login(|login| !login.can_log_out());
        }
        Ok(())
    }

    pub fn has_had_logins(&self) -> bool {
        self.has_had_logins
    }

    /// Begins the grace period after which the daemon ends, unless one has begun.
    pub fn begin_shutdown(&mut self, grace: GracePeriod) -> Result<(), RequestError> {
        self.state.write().shutdown.get_or_insert(grace);
        self.expire()
    }

    /// Whether that grace period is over.
    pub fn is_shutdown_due(&self) -> bool {
        let shutdown = self.state.read().shutdown.clone();
        shutdown.is_some_and(|grace| self.is_locked() || grace.is_over(&self.view, |_| true))
    }

    /// The processes at whose exit [`expire`](Self::expire) has to be called.
    pub fn watched_processes(&self) -> Vec<Arc<PidFd>> {
        let staying = self.view.access.entries().into_iter().filter(|entry| entry.leaving_since().is_none());
        let roots = staying.filter_map(|entry| Some(entry.party.session()?.root.clone()));
        roots.chain(self.state.read().logins.iter().filter_map(|login| login.leader.clone())).collect()
    }

    /// Acts on the logins, sessions, grants and grace periods that have ended.
    pub(super) fn remove_departed(&self) {
        while self.remove_login(Login::has_ended) {}
        self.end_access(AccessEntry::has_ended);
        // During a shutdown, its own grace period is the one that counts.
        let is_shutting_down = self.state.read().shutdown.is_some();
        for entry in self.view.access.entries() {
            let Some(grace) = entry.leaving_since().map(GracePeriod::since) else { continue };
            let is_this = |other: &AccessEntry| ptr::eq(other, &*entry);
            if !entry.holds_key() || !is_shutting_down && grace.is_over(&self.view, is_this) {
                self.remove(is_this);
            }
        }
    }

    /// Ends the first login that is chosen, and returns whether there was one. The last one takes all key holders along.
    fn remove_login(&self, is_chosen: impl Fn(&Login) -> bool) -> bool {
        let mut state = self.state.write();
        let Some(index) = state.logins.iter().position(is_chosen) else { return false };
        let (login, was_last) = (state.logins.remove(index), state.logins.is_empty());
        drop(state);
        self.end_access(|entry| entry.kind == AccessKind::Key && (was_last || entry.is_rooted_at(login.pid)));
        true
    }

    /// A grant or a `run` ends at once. Those who have shown the key get a grace period.
    fn end_access(&self, is_chosen: impl Fn(&AccessEntry) -> bool) {
        self.remove(|entry| entry.kind != AccessKind::Key && is_chosen(entry));
        for entry in self.view.access.entries() {
            if entry.kind == AccessKind::Key && is_chosen(&entry) {
                entry.begin_leaving();
            }
        }
    }
}
