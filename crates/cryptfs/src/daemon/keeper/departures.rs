//! Counts logins, and sees out those whose login or session has ended, or whose daemon is ending.

use std::sync::Arc;
use std::{ptr, slice};

use super::{Keeper, Outcome, is_headed_by};
use crate::access::{Basis, Entry, MAX_ENTRIES};
use crate::control::Refusal;
use crate::daemon::grace::{Grace, Usage};
use crate::daemon::holder::Login;

impl Keeper {
    /// Begins the grace period after which the daemon ends, unless it has begun.
    pub fn wind_down(&mut self, grace: Grace) -> Outcome {
        self.last_grace.get_or_insert(grace);
        self.custody.state.lock().is_ending = true;
        self.review()
    }

    /// Whether that is over.
    pub fn has_wound_down(&self) -> bool {
        let is_over = |grace: &Grace| grace.is_over(&self.usage(), &self.custody.list.entries());
        self.last_grace.as_ref().is_some_and(|grace| self.state().locked || is_over(grace))
    }

    /// Counts a login, unless it has been.
    pub fn count(&mut self, login: Login) -> Outcome {
        if !self.logins.iter().any(|known| known.pid == login.pid && known.is_attended()) {
            if self.logins.len() == MAX_ENTRIES {
                return Err(Refusal::Full);
            }
            self.logins.push(login);
            self.has_had_logins = true;
        }
        self.publish_logins();
        Ok(())
    }

    /// A login whose own process has gone can be ended by any other.
    pub(super) fn announce_logout(&mut self, pid: i32) {
        let own = self.logins.iter().position(|login| login.pid == pid);
        let login = own.or_else(|| self.logins.iter().position(|login| !login.is_attended()));
        login.into_iter().for_each(|login| self.log_out(login));
    }

    /// Acts on the logins, sessions, grants and grace periods that have ended.
    pub(super) fn review_departures(&mut self) {
        let is_over = |login: &Login| login.leader.as_ref().is_some_and(|leader| !leader.is_alive());
        while let Some(login) = self.logins.iter().position(is_over) {
            self.log_out(login);
        }
        self.dismiss(Entry::is_over);
        self.end_grace_periods();
    }

    fn publish_logins(&self) {
        *self.custody.logins.lock() = self.logins.iter().map(|login| login.pid).collect();
    }

    fn log_out(&mut self, index: usize) {
        let login = self.logins.remove(index);
        self.publish_logins();
        let was_last = self.logins.is_empty();
        self.dismiss(|entry| entry.basis == Basis::Key && (was_last || is_headed_by(entry, login.pid)));
    }

    /// Those who have shown the key get a grace period. A grant or a `run` ends at once.
    fn dismiss(&mut self, goes: impl Fn(&Entry) -> bool) {
        self.remove(|entry| entry.basis != Basis::Key && goes(entry));
        for entry in self.custody.list.entries() {
            if entry.basis == Basis::Key && goes(&entry) && !self.is_leaving(&entry) {
                self.leaving.push((entry, Grace::begin()));
            }
        }
    }

    /// While the daemon winds down, that grace period is the one that counts.
    fn end_grace_periods(&mut self) {
        for (entry, grace) in std::mem::take(&mut self.leaving) {
            let is_over =
                || self.last_grace.is_none() && grace.is_over(&self.usage(), slice::from_ref(&entry));
            if !entry.holds_key() || is_over() {
                self.remove(|listed| ptr::eq(listed, &*entry));
            } else {
                self.leaving.push((entry, grace));
            }
        }
        let stays = |entry: &Arc<Entry>| entry.basis == Basis::Key && !self.is_leaving(entry);
        self.custody.state.lock().is_deserted = !self.holders().iter().any(stays);
    }

    pub(super) fn is_leaving(&self, entry: &Arc<Entry>) -> bool {
        self.leaving.iter().any(|(leaving, _)| Arc::ptr_eq(leaving, entry))
    }

    fn usage(&self) -> Usage<'_> {
        let list = &self.custody.list;
        Usage {
            view: &*self.view,
            path: &self.path,
            device: self.device,
            list,
            is_open_to_all: self.is_open_to_all,
        }
    }
}
