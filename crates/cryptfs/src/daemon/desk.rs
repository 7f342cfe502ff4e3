//! Who may ask what of a daemon. Questions are answered here, and changes go to the keeper.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cryptfs_layers::AnyLayer;
use cryptfs_volume::Key;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use wrapfs::internal::{Controls, Coverage, LowerState, Reading, Right};

use super::events::Post;
use super::holder::{Holder, Login};
use super::keeper::{Custody, Order};
use super::keyed::{KeyFacts, LayerOptions, View};
use crate::access::{Basis, Entry, Session, Whom};
use crate::claim::{Claim, Mark};
use crate::control::packet::send_with;
use crate::control::server::{Client, Handler};
use crate::control::{Access, Bearings, Party, Purpose, Refusal, Reply, Request, Requests, Status, Volume};
use crate::diagnostic::reason;
use crate::mount_options::Scope;
use crate::os::clock::Moment;
use crate::os::own_user;
use crate::os::process::Process;
use crate::output::Console;

/// A user who has shown this many wrong keys is not heard until the minute of the first is over.
const GUESSES: u32 = 5;
const GUESSING_TIME: Duration = Duration::from_secs(60);

pub struct Desk {
    /// As they were at the mount.
    pub status: Status,
    pub volume: Volume,
    pub scope: Scope,
    pub allows_others: bool,
    pub console: Console,
    pub header_mark: Option<Mark>,
    pub layer_options: LayerOptions,
    pub lower: OwnedFd,
    pub namespaces: Vec<OwnedFd>,
    pub custody: Arc<Custody>,
    pub view: View,
    pub keeper: Post,
    /// For each user: when the count starts again, and the count.
    pub wrong_keys: HashMap<u32, (Moment, u32)>,
}

impl Handler for Desk {
    fn hears_others(&self) -> bool {
        self.allows_others
    }

    fn answer(&mut self, client: Client, request: Request, key: &[u8]) {
        match request {
            Request::Status if client.is_master() => client.reply(&Reply::Status(self.status())),
            Request::Describe => self.describe(&client),
            request => match self.order(&client, request, key) {
                Ok(order) => self.keeper.order(order, client),
                Err(refusal) => client.reply(&Reply::Refused(refusal)),
            },
        }
    }
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}

impl Desk {
    fn order(&mut self, client: &Client, request: Request, key: &[u8]) -> Result<Order, Refusal> {
        let caller = client.process().ok_or(Refusal::NoSuchSession)?;
        let is_owner = caller.uid == own_user();
        let holds_key = || self.custody.list.matching(&caller).iter().any(|entry| entry.holds_key());
        // The owner and root could end the daemon, which takes away more than these requests do.
        let may_restrict = || require(client.is_master() || holds_key(), Refusal::Stranger);
        match request {
            Request::Unlock(purpose) => {
                require(is_owner || purpose == Purpose::Caller, Refusal::Stranger)?;
                let is_let_in = is_owner || self.allows_others;
                require(is_let_in || self.scope == Scope::User, Refusal::ShutToOthers)?;
                let layer = self.layer_for(client.uid(), key)?;
                Ok(Order::Unlock(
                    layer,
                    match Holder::new(purpose, &caller, self.scope, &self.custody.list)? {
                        Holder::User(_) if !is_let_in => Holder::User(own_user()),
                        holder => holder,
                    },
                ))
            }
            Request::FirstUnlock(purpose, bearings) => {
                require(is_owner, Refusal::Keyless)?;
                self.take_first_key(key, bearings)?;
                self.order(client, Request::Unlock(purpose), key)
            }
            Request::Login(pid) if is_owner => Ok(Order::Login(Login::of(pid))),
            Request::Logout(pid) if is_owner => Ok(Order::Logout(pid)),
            Request::Leave if is_owner => Ok(Order::Leave(caller.pid)),
            Request::Lock { force } => may_restrict().map(|()| Order::Lock { force }),
            Request::Sync => may_restrict().map(|()| Order::Sync),
            Request::Revoke(party) => may_restrict().map(|()| Order::Revoke(party)),
            Request::Grant { to, read_only, seconds } => {
                require(!self.custody.state.lock().locked, Refusal::Locked)?;
                require(holds_key(), Refusal::NotHolder)?;
                let right = if read_only { Right::Read } else { Right::Write };
                let time = seconds.map(|seconds| Duration::from_secs(seconds.into()));
                Ok(Order::Grant { whom: self.grantee(to)?, right, time })
            }
            _ => Err(Refusal::Stranger),
        }
    }

    /// Refuses a grant that would change nothing.
    fn grantee(&self, party: Party) -> Result<Whom, Refusal> {
        let whom = match party {
            Party::User(uid) => Whom::User(uid),
            Party::Group(gid) => Whom::Group(gid),
            Party::Session(pid) => {
                Whom::Session(Process::of(pid).and_then(|it| Session::of(&it)).ok_or(Refusal::NoSuchSession)?)
            }
        };
        let is_owner = whom.user() == Some(own_user());
        require(is_owner || self.allows_others, Refusal::ShutToOthers)?;
        require(self.status.has_gate && !(is_owner && self.scope == Scope::User), Refusal::NoGate)?;
        Ok(whom)
    }

    /// Another login may have been first, and then this changes nothing.
    fn take_first_key(&self, key: &[u8], bearings: Bearings) -> Result<(), Refusal> {
        if self.custody.key.get().is_some() {
            return Ok(());
        }
        let facts = KeyFacts::of(&Key::from_bytes(key).ok_or(Refusal::WrongKey)?, bearings);
        Claim::new(&self.lower, facts.mark)
            .take(self.console, Path::new(&self.volume.dir))
            .map_err(|_| Refusal::Claimed)?;
        self.advertise(facts.mark).map_err(|_| Refusal::Claimed)?;
        self.custody.key.get_or_init(|| facts);
        Ok(())
    }

    /// Makes the view known to those who want to claim the key with this `mark`.
    pub fn advertise(&self, mark: Mark) -> io::Result<()> {
        let advertise =
            |mark| Claim::new(&self.lower, mark).advertise(self.volume.device, Path::new(&self.volume.dir));
        self.header_mark.into_iter().chain([mark]).try_for_each(advertise)
    }

    fn layer_for(&mut self, uid: u32, key: &[u8]) -> Result<AnyLayer, Refusal> {
        let facts = self.custody.key.get().ok_or(Refusal::Keyless)?;
        require(!self.custody.state.lock().is_superseded, Refusal::Spent)?;
        self.wrong_keys.retain(|_, (until, _)| !until.has_passed());
        require(
            self.wrong_keys.get(&uid).is_none_or(|&(_, count)| count < GUESSES),
            Refusal::TooManyGuesses,
        )?;
        let Some(key) = Key::from_bytes(key).filter(|key| key.identity() == facts.identity) else {
            self.wrong_keys.entry(uid).or_insert((Moment::now() + GUESSING_TIME, 0)).1 += 1;
            tracing::warn!(uid, "a wrong key was shown");
            return Err(Refusal::WrongKey);
        };
        Ok(self.layer_options.layer(&key, facts))
    }

    fn describe(&self, client: &Client) {
        let state = *self.custody.state.lock();
        let volume = Volume {
            locked: state.locked,
            deserted: state.is_deserted,
            logins: self.custody.logins.lock().clone(),
            landmarks: self.custody.key.get().map(|key| key.bearings.landmarks.clone()),
            keyless: self.custody.key.get().is_none(),
            spent: state.is_superseded || state.is_ending,
            ..self.volume.clone()
        };
        // Opened anew, or it would share the daemon's claim. Others would get past the folders above it.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let lower = client.is_master().then(|| rustix::fs::openat(&self.lower, ".", flags, Mode::empty()));
        let descriptors = match &lower {
            Some(Ok(lower)) => Vec::from_iter([lower].into_iter().chain(&self.namespaces).map(AsFd::as_fd)),
            _ => Vec::new(),
        };
        let _ = send_with(&client.socket, &Reply::Volume(volume), &[], &descriptors);
    }

    fn status(&self) -> Status {
        // A folder that was only moved still works. A network file system calls a deleted one stale.
        let links = rustix::fs::fstat(&self.lower).map(|status| status.st_nlink);
        let state = *self.custody.state.lock();
        let (shared, unwatched_folders, why) = match self.view.coverage() {
            Coverage::All => (false, 0, None),
            Coverage::AllBut { folders, why } => (false, folders, Some(why)),
            Coverage::Nothing(why) => (true, 0, Some(why)),
        };
        let (lower_replaced, lower_moved_to) = match self.view.lower_state() {
            LowerState::Replaced { moved_to } => (true, moved_to.map(Into::into)),
            LowerState::Usable | LowerState::Deleted => (false, None),
        };
        let key = self.custody.key.get();
        Status {
            format: key.map(|key| key.format.name().into()),
            cipher: key.map(|key| key.cipher.into()),
            superseded: state.is_superseded,
            header_replaced: state.is_header_replaced,
            shared,
            lower_replaced,
            lower_moved_to,
            why_unwatched: why.map(|why| why.to_string()),
            unwatched_folders,
            lower_deleted: matches!(links, Ok(0) | Err(Errno::STALE | Errno::NOENT)),
            lost: self.view.losses().map(|lost| reason(&lost.into())),
            locked: state.locked,
            logins: self.custody.logins.lock().len(),
            key_may_swap: !cryptfs_volume::keys_are_locked(),
            access: self.custody.list.entries().iter().filter_map(|entry| access(entry)).collect(),
            seconds_left: state.expires.map(seconds_left),
            requests: self.view.requests().into_iter().map(requests).collect(),
            ..self.status.clone()
        }
    }
}

fn access(entry: &Entry) -> Option<Access> {
    let right = Some(entry.right()).filter(|&right| right != Right::None)?;
    Some(Access {
        party: match &entry.whom {
            Whom::User(uid) => Party::User(*uid),
            Whom::Group(gid) => Party::Group(*gid),
            Whom::Session(session) => Party::Session(session.head().pid()),
        },
        uid: entry.whom.session().map(Session::uid),
        granted: entry.basis == Basis::Grant,
        read_only: right == Right::Read,
        seconds_left: entry.until().map(seconds_left),
    })
}

fn requests(Reading { kind, count, total, median, p99, max }: Reading) -> Requests {
    let [total_ns, median_ns, p99_ns, max_ns] = [total, median, p99, max].map(|time| time.as_nanos() as u64);
    Requests { kind: kind.into(), count, total_ns, median_ns, p99_ns, max_ns }
}

fn seconds_left(moment: Moment) -> u64 {
    moment.time_left().as_secs_f64().ceil() as u64
}
