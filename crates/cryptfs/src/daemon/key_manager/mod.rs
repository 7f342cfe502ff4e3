//! Locks and unlocks a view, and changes its access list. Only the main thread does that, so nothing here races.

mod container;
mod holder;
mod logouts;
mod timeouts;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cryptfs_layers::AnyLayer;
use parking_lot::RwLock;
use wrapfs::internal::{AccessLevel, without_residue};

pub use self::holder::{KeyHolder, Login};
use super::container::Container;
use super::grace::GracePeriod;
use super::view::ServedView;
use crate::access::{AccessEntry, AccessKind, Session};
use crate::control::{Party, RequestError, errors};
use crate::diagnostic::reason;
use crate::os::clock::BootTime;
use crate::os::own_user;
use crate::os::process::session_of;

/// The kernel sends RELEASE a moment after `close` has returned. So writers are counted this often, this far apart.
const RELEASE_CHECKS: usize = 5;
const RELEASE_DELAY: Duration = Duration::from_millis(20);

/// The work for one authorised request.
pub type KeyTask = Box<dyn FnOnce(&mut KeyManager) -> Result<(), RequestError> + Send>;

/// Whether the view is unlocked, until when, and for which logins.
#[derive(Clone, Default)]
pub struct KeyState {
    pub locked: bool,
    /// When `--expire` locks the view.
    pub expires: Option<BootTime>,
    pub logins: Vec<Login>,
    /// Whether the view has locked for good, because the volume has moved on to another key.
    pub is_superseded: bool,
    /// The grace period after which the daemon ends, once it has been told to.
    pub shutdown: Option<GracePeriod>,
}

/// Lets another thread read the [`KeyState`].
pub struct KeyStateReader(Arc<RwLock<KeyState>>);

impl KeyStateReader {
    pub fn get(&self) -> KeyState {
        self.0.read().clone()
    }
}

pub struct KeyManager {
    view: Arc<ServedView>,
    state: Arc<RwLock<KeyState>>,
    has_had_logins: bool,
    /// The entries that held the key when the view last timed out.
    timed_out: Vec<Arc<AccessEntry>>,
    /// The thread that waits for the command of `--on-timeout`.
    timeout_command: Option<JoinHandle<()>>,
    /// When a container was last found to be in use, and when it was last asked.
    last_use: (BootTime, BootTime),
}

impl KeyManager {
    /// `holder` has shown the key that the view was mounted with. Without one, the view was mounted locked.
    pub fn new(view: Arc<ServedView>, holder: Option<KeyHolder>) -> Result<Self, RequestError> {
        let logins = Vec::from_iter(view.config.logins.iter().map(|&pid| Login::of(pid)));
        let state = Arc::new(RwLock::new(KeyState { locked: holder.is_none(), ..KeyState::default() }));
        let (timed_out, last_use) = (Vec::new(), (BootTime::now(), BootTime::now()));
        let mut keys =
            Self { view, state, has_had_logins: false, timed_out, timeout_command: None, last_use };
        holder.into_iter().try_for_each(|holder| keys.admit(holder))?;
        logins.into_iter().try_for_each(|login| keys.add_login(login))?;
        if !keys.is_locked() {
            keys.attach(None)?;
        }
        Ok(keys)
    }

    pub fn state(&self) -> KeyStateReader {
        KeyStateReader(self.state.clone())
    }

    /// Returns once `task` has taken effect, and so has any lock that follows from it.
    pub fn apply(&mut self, task: KeyTask) -> Result<(), RequestError> {
        task(self).and(self.expire())
    }

    /// Lets `holder` in. `layer` is dropped unused if the view is unlocked already.
    pub fn unlock(&mut self, layer: AnyLayer, holder: KeyHolder) -> Result<(), RequestError> {
        if self.state.read().is_superseded {
            return Err(RequestError::Obsolete);
        }
        self.admit(holder)?;
        if self.is_locked() {
            without_residue(|| self.view.mount.unlock(layer));
            self.view.mount.enforce_permits();
            self.state.write().locked = false;
            self.attach(None)?;
            tracing::info!("unlocked");
        }
        Ok(())
    }

    /// Gives `holder` access, and starts the time of `--expire` again.
    fn admit(&mut self, holder: KeyHolder) -> Result<(), RequestError> {
        let list = self.view.access.clone();
        let entry = |party, kind| list.find_or_add(party, kind).ok_or(RequestError::Full);
        let owner = || entry(Party::User(own_user()), AccessKind::Key);
        let admitted = match holder {
            KeyHolder::User(uid) => vec![owner()?, entry(Party::User(uid), AccessKind::Key)?],
            KeyHolder::Session(session) => vec![entry(Party::Session(session), AccessKind::Key)?],
            KeyHolder::Run(processes) => vec![entry(Party::Session(processes), AccessKind::Run)?],
            KeyHolder::Login(login, processes) => {
                self.add_login(login)?;
                vec![processes.map_or_else(owner, |it| entry(Party::Session(it), AccessKind::Key))?]
            }
            KeyHolder::ListedRuns(entries) => entries,
            KeyHolder::TimedOut => std::mem::take(&mut self.timed_out),
        };
        // An entry that has left the list stays void, for the files that were opened under it.
        for entry in list.entries().iter().filter(|it| admitted.iter().any(|other| Arc::ptr_eq(it, other))) {
            entry.allow(AccessLevel::Write, None);
        }
        self.state.write().expires = self.view.config.expire.map(|time| BootTime::now() + time);
        Ok(())
    }

    /// Without `force`, it refuses while files are open for writing.
    pub fn lock_on_request(&mut self, force: bool) -> Result<(), RequestError> {
        let still_has_writers = |_| self.view.has_writers().then(|| thread::sleep(RELEASE_DELAY)).is_some();
        if !force && !self.is_locked() && (0..RELEASE_CHECKS).all(still_has_writers) {
            return Err(RequestError::Writers);
        }
        self.lock("on request")
    }

    /// Locks for good after a rekey elsewhere. Someone whom that has shut out may have this key.
    pub fn lock_for_good(&mut self) -> Result<(), RequestError> {
        self.state.write().is_superseded = true;
        let locked = self.lock("for good");
        tracing::warn!("the volume has been rekeyed or moved elsewhere; {}", errors::AFTER_A_REKEY);
        locked
    }

    /// Drops the key, and syncs the storage. `why` is for the log.
    pub fn lock(&mut self, why: &str) -> Result<(), RequestError> {
        if self.is_locked() {
            return Ok(());
        }
        let detached = self.view.container.as_ref().map_or(Ok(()), |container| container.detach(true));
        without_residue(|| self.view.mount.lock());
        self.view.access.key_holders().iter().for_each(|entry| entry.deny());
        let mut state = self.state.write();
        (state.locked, state.expires) = (true, None);
        drop(state);
        tracing::info!("locked {why}");
        self.sync_lower(|| self.view.intent_log.close())
            .inspect_err(|error| {
                tracing::error!("not all that was written could be stored: {}", reason(error))
            })
            .map_err(not_stored)
            .and(detached)
    }

    /// Stores all that programs have written, also to mappings.
    pub fn sync(&mut self) -> Result<(), RequestError> {
        self.view.container.iter().try_for_each(Container::sync)?;
        self.view.mount.flush();
        let finished = self.take_finished_change();
        self.sync_lower(|| finished.into_iter().for_each(|change| self.view.intent_log.close_after(change)))
            .map_err(not_stored)
    }

    /// Calls `once_synced` if the sync succeeds. It also fails if a write has been lost since the last call.
    fn sync_lower(&self, once_synced: impl FnOnce()) -> io::Result<()> {
        let synced = self.view.mount.sync_lower().map(|()| once_synced());
        self.view.mount.take_new_losses().map_or(synced, |lost| Err(lost.into()))
    }

    /// Fails if any write has been lost since the mount.
    pub fn check_nothing_lost(&self) -> Result<(), RequestError> {
        self.view.loss().map_or(Ok(()), |reason| Err(RequestError::NotStored(reason)))
    }

    /// Replaces any earlier grant to `party`.
    pub fn grant(
        &mut self,
        party: Party<Session>,
        level: AccessLevel,
        time: Option<Duration>,
    ) -> Result<(), RequestError> {
        if self.is_locked() {
            return Err(RequestError::Locked);
        }
        let entry = self.view.access.find_or_add(party, AccessKind::Grant).ok_or(RequestError::Full)?;
        entry.allow(level, time.map(|time| BootTime::now() + time));
        self.view.mount.enforce_permits();
        Ok(())
    }

    /// Without a `party`, it ends every grant.
    pub fn revoke(&mut self, party: Option<Party>) -> Result<(), RequestError> {
        let is_named = |entry: &AccessEntry| match party {
            None => entry.kind == AccessKind::Grant,
            Some(Party::User(uid)) => {
                entry.party.user() == Some(uid) && (entry.kind == AccessKind::Grant || uid != own_user())
            }
            Some(Party::Group(gid)) => matches!(entry.party, Party::Group(listed) if listed == gid),
            Some(Party::Session(pid)) => {
                entry.is_rooted_at(pid) || session_of(pid).is_some_and(|leader| entry.is_rooted_at(leader))
            }
        };
        if self.remove(is_named) || party.is_none() { Ok(()) } else { Err(RequestError::NotListed) }
    }

    /// Removes the `cryptfs run` with this process ID, whose command has ended.
    pub fn end_run(&mut self, pid: i32) -> Result<(), RequestError> {
        self.remove(|entry| entry.kind == AccessKind::Run && entry.is_rooted_at(pid));
        self.check_nothing_lost()
    }

    /// Whether any `cryptfs run` is left, even one that has been locked out.
    pub fn has_runs(&self) -> bool {
        self.view.access.entries().iter().any(|entry| entry.kind == AccessKind::Run)
    }

    /// Removes the chosen entries, and returns whether there were any.
    fn remove(&self, is_chosen: impl Fn(&AccessEntry) -> bool) -> bool {
        let any_removed = self.view.access.remove(is_chosen);
        // If no key holder is left, a lock follows, which invalidates all caches anyway.
        if any_removed && !self.view.access.key_holders().is_empty() {
            self.view.mount.enforce_permits();
        }
        any_removed
    }

    fn is_locked(&self) -> bool {
        self.state.read().locked
    }
}

fn not_stored(error: io::Error) -> RequestError {
    RequestError::NotStored(reason(&error))
}
