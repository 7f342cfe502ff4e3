//! Decides when a view is locked, and for whom it is not. One thread does that, so nothing here races.

mod departures;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cryptfs_layers::AnyLayer;
use cryptfs_volume::intent::{LastChange, LogFile};
use parking_lot::Mutex;
use wrapfs::internal::{Controls, Right, without_residue};

use super::grace::{Grace, TICK};
use super::holder::{Holder, Login};
use super::keyed::{KeyFacts, View};
use super::prompt::Prompt;
use crate::access::{Basis, Entry, List, Whom};
use crate::control::{Party, Refusal, errors};
use crate::diagnostic::reason;
use crate::os;
use crate::os::clock::Moment;
use crate::os::process::{Anchor, session_of};

/// The kernel tells of a closed file a moment after `close` has returned.
const CLOSING_TIME: Duration = Duration::from_millis(20);

/// The intent log goes once no file has changed for this long, which is just after the view's own sync.
const REST: Duration = Duration::from_secs(5);

/// A request from someone who may make it.
pub enum Order {
    Unlock(AnyLayer, Holder),
    Login(Login),
    Logout(i32),
    /// The command of the `run` with this ID has ended.
    Leave(i32),
    Lock {
        force: bool,
    },
    Sync,
    Grant {
        whom: Whom,
        right: Right,
        time: Option<Duration>,
    },
    Revoke(Option<Party>),
}

/// What other threads may read.
#[derive(Default)]
pub struct Custody {
    pub list: Arc<List>,
    pub state: Mutex<State>,
    /// The processes that manage the logins.
    pub logins: Mutex<Vec<i32>>,
    /// Set by the first key, and no other is taken afterwards.
    pub key: OnceLock<KeyFacts>,
}

#[derive(Clone, Copy, Default)]
pub struct State {
    pub locked: bool,
    pub expires: Option<Moment>,
    /// Whether all who have shown the key have left, and at most have their grace period.
    pub is_deserted: bool,
    pub is_superseded: bool,
    pub is_header_replaced: bool,
    pub is_ending: bool,
}

pub struct Keeper {
    pub view: View,
    pub path: PathBuf,
    pub device: u64,
    /// Whether those who are not on the list get in too.
    pub is_open_to_all: bool,
    pub intent_log: Arc<LogFile>,
    pub custody: Arc<Custody>,
    pub idle: Option<Duration>,
    pub expire: Option<Duration>,
    pub prompt: Option<Prompt>,
    pub logins: Vec<Login>,
    pub has_had_logins: bool,
    /// Those who held the key when the view last timed out.
    pub interrupted: Vec<Arc<Entry>>,
    /// Holders whose session or last login has ended.
    pub leaving: Vec<(Arc<Entry>, Grace)>,
    /// That of everyone, once the daemon has been told to end.
    pub last_grace: Option<Grace>,
}

type Outcome = Result<(), Refusal>;

fn stored(result: io::Result<()>) -> Outcome {
    result.map_err(|error| Refusal::NotStored(reason(&error)))
}

impl Keeper {
    /// Returns once it has taken effect.
    pub fn obey(&mut self, order: Order) -> Outcome {
        let obeyed = match order {
            Order::Unlock(layer, holder) => self.unlock(layer, holder),
            Order::Login(login) => self.count(login),
            Order::Logout(pid) => {
                self.announce_logout(pid);
                Ok(())
            }
            Order::Leave(pid) => {
                self.remove(|entry| entry.basis == Basis::Run && is_headed_by(entry, pid));
                self.nothing_lost()
            }
            Order::Lock { force } if !force && self.has_writers() => Err(Refusal::Writers),
            Order::Lock { .. } => self.lock("on request"),
            Order::Sync => {
                self.view.flush();
                let ended = self.take_ended_change();
                self.sync(|| ended.into_iter().for_each(|change| self.intent_log.close_after(change)))
            }
            Order::Grant { whom, right, time } => self.grant(whom, right, time),
            Order::Revoke(party) => self.revoke(party),
        };
        obeyed.and(self.review())
    }

    /// Acts on what has ended or run out.
    pub fn review(&mut self) -> Outcome {
        self.review_departures();
        if self.intent_log.last_change().is_some_and(|change| change.age() >= REST) {
            self.retire_intent_log();
        }
        let holders = self.holders();
        let is_idle = self.idle.is_some_and(|idle| self.view.pauses().longest >= idle);
        if self.state().locked {
            Ok(())
        } else if holders.is_empty() {
            self.lock("as its last holder has gone")
        } else if is_idle || self.state().expires.is_some_and(Moment::has_passed) {
            self.interrupted = holders;
            let locked = self.lock("after a timeout");
            self.prompt.iter().for_each(Prompt::show);
            locked
        } else {
            Ok(())
        }
    }

    /// For a key that the volume has left behind, and that someone who was shut out may have.
    pub fn lock_for_good(&mut self) -> Outcome {
        self.custody.state.lock().is_superseded = true;
        let locked = self.lock("for good");
        tracing::warn!("the volume has been rekeyed or moved elsewhere; {}", errors::AFTER_A_REKEY);
        locked
    }

    /// Fails if any write has been lost since the mount.
    pub fn nothing_lost(&self) -> Outcome {
        stored(self.view.losses().map_or(Ok(()), |lost| Err(lost.into())))
    }

    /// When to [review](Self::review) at the latest.
    pub fn next_review(&self) -> Option<Moment> {
        let pause = || self.view.pauses().present;
        let idle = self
            .idle
            .filter(|_| !self.state().locked)
            .map(|idle| Moment::now() + idle.saturating_sub(pause()));
        let grants = self.custody.list.entries().into_iter().filter_map(|entry| entry.until());
        let rest =
            self.intent_log.last_change().map(|change| Moment::now() + REST.saturating_sub(change.age()));
        let grace = (!self.leaving.is_empty() || self.last_grace.is_some()).then(|| Moment::now() + TICK);
        grants.chain(idle).chain(rest).chain(grace).chain(self.state().expires).min()
    }

    /// The processes whose end calls for a review. `entries` are the list's.
    pub fn anchors<'a>(&'a self, entries: &'a [Arc<Entry>]) -> impl Iterator<Item = &'a Anchor> {
        let staying = entries.iter().filter(|entry| !self.is_leaving(entry));
        let heads = staying.filter_map(|entry| Some(entry.whom.session()?.head()));
        heads.chain(self.logins.iter().filter_map(|login| login.leader.as_ref()))
    }

    /// Whether any `cryptfs run` is left, even one that has been locked out.
    pub fn has_runs(&self) -> bool {
        self.custody.list.entries().iter().any(|entry| entry.basis == Basis::Run)
    }

    /// Lets `holder` in, and starts the time of `--expire` again.
    pub fn admit(&mut self, holder: Holder) -> Outcome {
        let custody = self.custody.clone();
        let entry = |whom, basis| custody.list.entry(whom, basis).ok_or(Refusal::Full);
        let owner = || entry(Whom::User(os::own_user()), Basis::Key);
        let entries = match holder {
            Holder::User(uid) => vec![owner()?, entry(Whom::User(uid), Basis::Key)?],
            Holder::Session(session) => vec![entry(Whom::Session(session), Basis::Key)?],
            Holder::Run(family) => vec![entry(Whom::Session(family), Basis::Run)?],
            Holder::Login(login, family) => {
                self.count(login)?;
                vec![family.map_or_else(owner, |family| entry(Whom::Session(family), Basis::Key))?]
            }
            Holder::Again(entries) => entries,
            Holder::Interrupted => std::mem::take(&mut self.interrupted),
        };
        // One that has left the list stays void, for the files that were opened under it.
        let listed = custody.list.entries();
        for entry in entries.iter().filter(|entry| listed.iter().any(|it| Arc::ptr_eq(it, entry))) {
            entry.set(Right::Write, None);
            self.leaving.retain(|(leaving, _)| !Arc::ptr_eq(leaving, entry));
        }
        custody.state.lock().expires = self.expire.map(|expire| Moment::now() + expire);
        Ok(())
    }

    fn unlock(&mut self, layer: AnyLayer, holder: Holder) -> Outcome {
        if self.state().is_superseded {
            return Err(Refusal::Spent);
        }
        self.admit(holder)?;
        if self.state().locked {
            without_residue(|| self.view.unlock(layer));
            self.view.enforce_passes();
            self.custody.state.lock().locked = false;
            tracing::info!("unlocked");
        }
        Ok(())
    }

    /// `reason` is for the log.
    pub fn lock(&mut self, reason: &str) -> Outcome {
        if self.state().locked {
            return Ok(());
        }
        without_residue(|| self.view.lock());
        self.holders().iter().for_each(|entry| entry.set(Right::None, None));
        let mut state = self.custody.state.lock();
        (state.locked, state.expires) = (true, None);
        drop(state);
        tracing::info!("locked {reason}");
        self.sync(|| self.intent_log.close()).inspect_err(|refusal| {
            if let Refusal::NotStored(reason) = refusal {
                tracing::error!("not all that was written could be stored: {reason}");
            }
        })
    }

    /// Calls `once_synced` if the storage has been. Fails too if a write has been lost since the last call.
    fn sync(&self, once_synced: impl FnOnce()) -> Outcome {
        let synced = self.view.sync_lower().map(|()| once_synced());
        stored(self.view.take_new_losses().map_or(synced, |lost| Err(lost.into())))
    }

    /// The latest change to a file, unless one may still be under way.
    fn take_ended_change(&self) -> Option<LastChange> {
        self.intent_log.take_last_change().filter(|_| !self.view.has_writers())
    }

    /// On a thread of its own, since no lock may have to wait for the storage. Without one the log stays, which is safe.
    fn retire_intent_log(&self) {
        let Some(change) = self.take_ended_change() else { return };
        let (view, log) = (self.view.clone(), self.intent_log.clone());
        let retire = move || without_residue(|| view.sync_lower()).map(|()| log.close_after(change));
        let _ = std::thread::Builder::new().name("intent-log".into()).spawn(retire);
    }

    fn grant(&self, whom: Whom, right: Right, time: Option<Duration>) -> Outcome {
        if self.state().locked {
            return Err(Refusal::Locked);
        }
        let entry = self.custody.list.entry(whom, Basis::Grant).ok_or(Refusal::Full)?;
        entry.set(right, time.map(|time| Moment::now() + time));
        self.view.enforce_passes();
        Ok(())
    }

    fn revoke(&self, party: Option<Party>) -> Outcome {
        let is_named = |entry: &Entry| match (party, &entry.whom) {
            (None, _) => entry.basis == Basis::Grant,
            (Some(Party::User(uid)), whom) => {
                whom.user() == Some(uid) && (entry.basis == Basis::Grant || uid != os::own_user())
            }
            (Some(Party::Group(gid)), Whom::Group(listed)) => gid == *listed,
            (Some(Party::Session(pid)), _) => {
                is_headed_by(entry, pid) || session_of(pid).is_some_and(|leader| is_headed_by(entry, leader))
            }
            _ => false,
        };
        if self.remove(is_named) || party.is_none() { Ok(()) } else { Err(Refusal::NotListed) }
    }

    /// Returns whether any went.
    fn remove(&self, goes: impl Fn(&Entry) -> bool) -> bool {
        let any_went = self.custody.list.remove(goes);
        // Without a holder a lock follows, which does more.
        if any_went && !self.holders().is_empty() {
            self.view.enforce_passes();
        }
        any_went
    }

    fn has_writers(&self) -> bool {
        let still_has = |_| self.view.has_writers().then(|| std::thread::sleep(CLOSING_TIME)).is_some();
        !self.state().locked && (0..5).all(still_has)
    }

    fn holders(&self) -> Vec<Arc<Entry>> {
        self.custody.list.entries().into_iter().filter(|entry| entry.holds_key()).collect()
    }

    fn state(&self) -> State {
        *self.custody.state.lock()
    }
}

fn is_headed_by(entry: &Entry, pid: i32) -> bool {
    entry.whom.session().is_some_and(|session| session.head().pid() == pid)
}
