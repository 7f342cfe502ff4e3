//! Works out whom a request to unlock is for.

use std::sync::Arc;

use crate::access::{AccessEntry, AccessKind, AccessList, Session};
use crate::control::{RequestError, UnlockPurpose};
use crate::mount_options::Scope;
use crate::os::pidfd::PidFd;
use crate::os::process::{Process, own_pid, session_of};

/// Someone who has shown the key.
pub enum KeyHolder {
    /// In user scope. The view's owner gets in too.
    User(u32),
    Session(Session),
    /// The descendants of a `cryptfs run`.
    Run(Session),
    /// In session scope, it comes with the descendants of the login.
    Login(Login, Option<Session>),
    /// The runs that the caller is a part of, which are on the list already.
    ListedRuns(Vec<Arc<AccessEntry>>),
    /// Those whom a timeout locked out. The daemon's own child shows the key for them.
    TimedOut,
}

impl KeyHolder {
    /// Whom `caller` unlocks a view for.
    pub fn new(
        purpose: UnlockPurpose,
        caller: &Process,
        scope: Scope,
        list: &AccessList,
    ) -> Result<Self, RequestError> {
        let descendants = |root| Session::descendants_of(caller.uid, root).ok_or(RequestError::NoSuchSession);
        match purpose {
            UnlockPurpose::Run(pid) => return Ok(Self::Run(descendants(pid)?)),
            UnlockPurpose::Login(pid) => {
                let processes = (scope == Scope::Session).then(|| descendants(pid)).transpose()?;
                return Ok(Self::Login(Login::of(pid), processes));
            }
            UnlockPurpose::Caller => {}
        }
        if caller.ancestry()[1..].iter().any(|ancestor| ancestor.pid == own_pid()) {
            return Ok(Self::TimedOut);
        }
        let mut runs = list.matching(caller);
        runs.retain(|entry| entry.kind == AccessKind::Run);
        Ok(match scope {
            _ if !runs.is_empty() => Self::ListedRuns(runs),
            Scope::User => Self::User(caller.uid),
            Scope::Session => {
                Self::Session(Session::outlasting(caller).ok_or(RequestError::TransientSession)?)
            }
        })
    }
}

/// A login that PAM has announced.
#[derive(Clone)]
pub struct Login {
    /// The process that manages it.
    pub pid: i32,
    /// `None` if that process had exited by then.
    process: Option<Arc<PidFd>>,
    /// The leader of that process's session.
    pub(super) leader: Option<Arc<PidFd>>,
}

impl Login {
    pub fn of(pid: i32) -> Self {
        let open = |pid| PidFd::of_process(pid).map(Arc::new);
        Self { pid, process: open(pid), leader: session_of(pid).and_then(open) }
    }

    /// Whether its own process is still there to announce the logout.
    pub(super) fn can_log_out(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.is_alive())
    }

    /// A login ends with its session's leader, even if no logout was announced.
    pub(super) fn has_ended(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| !leader.is_alive())
    }
}
