//! The users, groups and sessions that can be let into a view, and which processes belong to a session: those of one user
//! in it, and their descendants.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::os::pidfd::PidFd;
use crate::os::process::{Process, name_of};

/// How many members are remembered. Beyond that, a process loses its access when its parent or the root exits.
const MAX_KNOWN_MEMBERS: usize = 256;

/// Someone who can be let in. In a control message a session is the ID of one of its processes. In the access list it
/// is a `Session`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Party<S = i32> {
    /// By the real user ID.
    User(u32),
    /// By the real or a supplementary group ID.
    Group(u32),
    /// The processes of one user in one session, with their descendants.
    Session(S),
}

impl<S> Party<S> {
    /// The same party, with its session in another form. `None` if `convert` fails.
    pub fn resolve<T>(&self, convert: impl FnOnce(&S) -> Option<T>) -> Option<Party<T>> {
        match self {
            Self::User(uid) => Some(Party::User(*uid)),
            Self::Group(gid) => Some(Party::Group(*gid)),
            Self::Session(session) => convert(session).map(Party::Session),
        }
    }

    /// The session, if it is one.
    pub fn session(&self) -> Option<&S> {
        if let Self::Session(session) = self { Some(session) } else { None }
    }
}

/// A tree of processes. Once its root has exited, only the known members and their descendants belong to it.
pub struct Session {
    /// The user whose processes these are.
    pub uid: u32,
    /// The session ID. `None` stands for all that descends from the root, in any session.
    id: Option<i32>,
    /// The session's leader or, where that cannot be seen, the oldest ancestor in the session. The session ends with it.
    pub root: Arc<PidFd>,
    /// The processes that were found to belong. They can be reparented, and the session ID can be reused once the root
    /// has exited.
    known_members: Mutex<HashMap<i32, PidFd>>,
}

impl Session {
    /// The session that `process` is in.
    pub fn of(process: &Process) -> Option<Self> {
        let id = process.session?;
        let eldest = || process.ancestry().into_iter().take_while(|it| it.session == Some(id)).last();
        // No new process gets the session's ID while `process` is in it.
        let root = PidFd::of_process(id).or_else(|| PidFd::of_process(eldest()?.pid))?;
        Some(Self { uid: process.uid, id: Some(id), root: root.into(), known_members: Mutex::default() })
    }

    /// The session of `command`, unless it would end with that command.
    pub fn outlasting(command: &Process) -> Option<Self> {
        // With `use_pty`, its default, sudo leads a new session for each command.
        let is_sudo = |parent: &Process| matches!(name_of(parent.pid).as_deref(), Some("sudo" | "sudo-rs"));
        let ends_with_it = [Some(command.pid), command.parent().filter(is_sudo).map(|sudo| sudo.pid)];
        Self::of(command).filter(|session| !ends_with_it.contains(&Some(session.root.pid())))
    }

    /// The processes of `uid` that descend from `root`.
    pub fn descendants_of(uid: u32, root: i32) -> Option<Self> {
        Some(Self { uid, id: None, root: PidFd::of_process(root)?.into(), known_members: Mutex::default() })
    }

    /// Whether `process` belongs. Its `ancestry` is read only if its user and session ID do not settle that.
    pub fn contains(
        &self,
        process: &Process,
        ancestry: &LazyCell<Vec<Process>, impl FnOnce() -> Vec<Process>>,
    ) -> bool {
        let mut known = self.known_members.lock();
        let descends = |from: usize| {
            let process = &ancestry[from];
            process.uid == self.uid
                && (self.id.is_none() || process.session == self.id)
                && ancestry[from..].iter().any(|ancestor| ancestor.pid == self.root.pid())
                // This comes last: if the root is alive now, its ID had not been reused when the ancestry was read.
                && self.root.is_alive()
        };
        let is_known = |process: &Process| known.get(&process.pid).is_some_and(PidFd::is_alive);
        let belongs =
            |&at: &usize| self.is_led_by_root(&ancestry[at]) || is_known(&ancestry[at]) || descends(at);
        let members = if self.is_led_by_root(process) {
            std::slice::from_ref(process)
        } else {
            let Some(member) = (0..ancestry.len()).find(belongs) else { return false };
            &ancestry[..=member]
        };
        for member in members {
            if known.len() == MAX_KNOWN_MEMBERS {
                known.retain(|_, process| process.is_alive());
            }
            if known.len() < MAX_KNOWN_MEMBERS {
                let pidfd = PidFd::of_process(member.pid).and_then(PidFd::unless_reserved);
                known.extend(pidfd.map(|pidfd| (member.pid, pidfd)));
            }
        }
        true
    }

    /// Whether `process` is the user's and has the root as its session leader, so that its ancestors do not matter.
    fn is_led_by_root(&self, process: &Process) -> bool {
        let leader = Some(self.root.pid());
        (process.uid, process.session, self.id) == (self.uid, leader, leader) && self.root.is_alive()
    }
}

/// A session whose root has exited equals no other, since its IDs can have been reused.
impl PartialEq for Session {
    fn eq(&self, other: &Self) -> bool {
        (self.uid, self.id, self.root.pid()) == (other.uid, other.id, other.root.pid())
            && self.root.is_alive()
    }
}

impl Party<Session> {
    /// The user, also of a session.
    pub fn user(&self) -> Option<u32> {
        if let Self::User(uid) = self { Some(*uid) } else { self.session().map(|session| session.uid) }
    }
}
