//! Decides who may ask what of a daemon. It answers queries itself, and passes changes on to the key manager.
//!
//! It runs on the control thread, so it never waits for the key manager, which may be waiting for the storage.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cryptfs_layers::AnyLayer;
use cryptfs_volume::Key;
use lowerfs::GivenPath;
use wrapfs::internal::AccessLevel;

use super::events::EventSender;
use super::key_manager::{KeyHolder, KeyManager, KeyStateReader, KeyTask, Login};
use super::report;
use super::view::{KeyFacts, ServedView};
use crate::access::Session;
use crate::container::refusals;
use crate::control::packet::send_with;
use crate::control::server::ControlClient;
use crate::control::{Party, Reply, Request, RequestError, UnlockPurpose, VolumeFacts};
use crate::mount_options::Scope;
use crate::os::clock::BootTime;
use crate::os::own_user;
use crate::os::process::Process;
use crate::volume_lock::VolumeLock;

/// A user who has sent this many wrong keys is refused until the window, which begins with the first, is over.
const MAX_WRONG_KEYS: u32 = 5;
const WRONG_KEY_WINDOW: Duration = Duration::from_secs(60);

pub struct RequestHandler {
    view: Arc<ServedView>,
    state: KeyStateReader,
    events: EventSender,
    /// For each user: the end of the window, and the count.
    wrong_keys: HashMap<u32, (BootTime, u32)>,
}

impl RequestHandler {
    pub fn new(view: Arc<ServedView>, state: KeyStateReader, events: EventSender) -> Self {
        Self { view, state, events, wrong_keys: HashMap::new() }
    }

    /// Answers `client`, or leaves that to the main thread. `key` is empty unless one came with the request.
    pub fn handle(&mut self, client: ControlClient, request: Request, key: &[u8]) {
        match request {
            Request::Status if client.is_privileged() => {
                client.reply(&Reply::Status(report::status(&self.view, &self.state.get())));
            }
            Request::Describe => self.describe(&client),
            request => match self.authorize(&client, request, key) {
                Ok(task) => self.events.submit(task, client),
                Err(refusal) => client.reply(&Reply::Refused(refusal)),
            },
        }
    }

    /// Checks a request, and returns the work for the key manager. The process IDs in it become pidfds here, before
    /// they can be reused.
    fn authorize(
        &mut self,
        client: &ControlClient,
        request: Request,
        key: &[u8],
    ) -> Result<KeyTask, RequestError> {
        let caller = client.process().ok_or(RequestError::NoSuchSession)?;
        let is_owner = caller.uid == own_user();
        let holds_key = || self.view.access.matching(&caller).iter().any(|entry| entry.holds_key());
        // The owner and root could kill the daemon, which takes away more than these requests do.
        let may_restrict = || client.is_privileged() || holds_key();
        Ok(match request {
            Request::Grant { .. } if self.view.container.is_some() => {
                return Err(self.unfit("`cryptfs grant`"));
            }
            Request::Unlock(UnlockPurpose::Run(_)) if self.view.container.is_some() => {
                return Err(self.unfit("`cryptfs run`"));
            }
            Request::Unmount if client.is_privileged() => Box::new(KeyManager::unmount_container),
            Request::Grow(size) if client.is_privileged() => Box::new(move |keys| keys.grow(size)),
            Request::Unlock(purpose) => {
                require(is_owner || purpose == UnlockPurpose::Caller, RequestError::NotPermitted)?;
                let can_get_in = is_owner || self.view.allows_others();
                let scope = self.view.config.scope;
                require(can_get_in || scope == Scope::User, RequestError::NoAllowOther)?;
                let layer = self.check_key(client.uid(), key)?;
                let holder = match KeyHolder::new(purpose, &caller, scope, &self.view.access)? {
                    KeyHolder::User(_) if !can_get_in => KeyHolder::User(own_user()),
                    holder => holder,
                };
                Box::new(move |keys| keys.unlock(layer, holder))
            }
            Request::FirstUnlock(purpose, volume) => {
                require(is_owner, RequestError::Keyless)?;
                self.accept_first_key(key, volume)?;
                self.authorize(client, Request::Unlock(purpose), key)?
            }
            Request::Login(pid) if is_owner => {
                let login = Login::of(pid);
                Box::new(move |keys| keys.add_login(login))
            }
            Request::Logout(pid) if is_owner => Box::new(move |keys| keys.log_out(pid)),
            Request::Leave if is_owner => Box::new(move |keys| keys.end_run(caller.pid)),
            Request::Lock { force } if may_restrict() => Box::new(move |keys| keys.lock_on_request(force)),
            Request::Sync if may_restrict() => Box::new(KeyManager::sync),
            Request::Revoke(party) if may_restrict() => Box::new(move |keys| keys.revoke(party)),
            Request::Grant { to, read_only, seconds } => {
                require(!self.state.get().locked, RequestError::Locked)?;
                require(holds_key(), RequestError::NotHolder)?;
                let grantee = self.grantee(to)?;
                let level = if read_only { AccessLevel::Read } else { AccessLevel::Write };
                let time = seconds.map(|seconds| Duration::from_secs(seconds.into()));
                Box::new(move |keys| keys.grant(grantee, level, time))
            }
            _ => return Err(RequestError::NotPermitted),
        })
    }

    /// The refusal of `what` for a container.
    fn unfit(&self, what: &str) -> RequestError {
        refusals::unfit(&self.view.args.dir, what, refusals::NEEDS_ORDINARY_VOLUME).into()
    }

    /// Looks up the session of a party, and refuses a grant that would change nothing.
    fn grantee(&self, party: Party) -> Result<Party<Session>, RequestError> {
        let grantee =
            party.resolve(|&pid| Session::of(&Process::of(pid)?)).ok_or(RequestError::NoSuchSession)?;
        let is_owner = grantee.user() == Some(own_user());
        require(is_owner || self.view.allows_others(), RequestError::NoAllowOther)?;
        let is_in_already = is_owner && self.view.config.scope == Scope::User;
        require(self.view.checks_callers() && !is_in_already, RequestError::AlreadyOpen)?;
        Ok(grantee)
    }

    /// Takes the volume lock for the first key of a keyless daemon. If another login was first, it does nothing.
    fn accept_first_key(&self, key: &[u8], volume: VolumeFacts) -> Result<(), RequestError> {
        let view = &self.view;
        if view.key.get().is_some() {
            return Ok(());
        }
        let facts = KeyFacts::of(&Key::from_bytes(key).ok_or(RequestError::WrongKey)?, volume);
        let lock = VolumeLock::new(&view.lower, facts.lock_id);
        lock.take(view.args.console, &view.args.dir).map_err(|_| RequestError::VolumeInUse)?;
        view.advertise(&facts).map_err(|_| RequestError::VolumeInUse)?;
        view.key.get_or_init(|| facts);
        Ok(())
    }

    /// Returns the layer for `key`, if that is the view's key. Otherwise it counts the attempt against `uid`.
    fn check_key(&mut self, uid: u32, key: &[u8]) -> Result<AnyLayer, RequestError> {
        let facts = self.view.key.get().ok_or(RequestError::Keyless)?;
        require(!self.state.get().is_superseded, RequestError::Obsolete)?;
        self.wrong_keys.retain(|_, (until, _)| !until.has_passed());
        let failures = self.wrong_keys.get(&uid).map_or(0, |&(_, count)| count);
        require(failures < MAX_WRONG_KEYS, RequestError::TooManyGuesses)?;
        let Some(key) = Key::from_bytes(key).filter(|key| key.identity() == facts.identity) else {
            self.wrong_keys.entry(uid).or_insert((BootTime::now() + WRONG_KEY_WINDOW, 0)).1 += 1;
            tracing::warn!(uid, "a wrong key was shown");
            return Err(RequestError::WrongKey);
        };
        Ok(facts.layer(&key, &self.view.args, &self.view.intent_log))
    }

    fn describe(&self, client: &ControlClient) {
        // The folder is opened anew, since a duplicate would share the daemon's volume lock. Other users get no
        // descriptor, because it would take them past the modes of the folders above.
        let reopen = || GivenPath::from_dir(&self.view.lower, Path::new(".")).open_dir().ok();
        let lower = client.is_privileged().then(reopen).flatten();
        let namespaces = self.view.namespaces.iter().map(AsFd::as_fd).filter(|_| lower.is_some());
        let descriptors = Vec::from_iter(lower.iter().map(AsFd::as_fd).chain(namespaces));
        let reply = Reply::Volume(report::view_info(&self.view, &self.state.get()));
        let _ = send_with(client, &reply, &[], &descriptors);
    }
}

fn require(condition: bool, refusal: RequestError) -> Result<(), RequestError> {
    if condition { Ok(()) } else { Err(refusal) }
}
