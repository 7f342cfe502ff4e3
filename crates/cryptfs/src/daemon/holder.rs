//! Those for whom a view is unlocked.

use std::sync::Arc;

use crate::access::{Basis, Entry, List, Session};
use crate::control::{Purpose, Refusal};
use crate::mount_options::Scope;
use crate::os::process::{Anchor, Process, own_pid, session_of};

/// Someone who has shown the key.
pub enum Holder {
    /// In user scope. The owner gets in too.
    User(u32),
    Session(Session),
    Run(Session),
    /// In session scope, with the processes of the login.
    Login(Login, Option<Session>),
    /// Runs that have the key from one of their own processes.
    Again(Vec<Arc<Entry>>),
    /// Those whom a timeout locked out. The daemon's own child shows the key for them.
    Interrupted,
}

/// A login that PAM has announced.
pub struct Login {
    pub pid: i32,
    /// `None` if it had ended by then.
    process: Option<Anchor>,
    /// The login is over when this has ended, even if no logout was announced.
    pub leader: Option<Anchor>,
}

impl Login {
    /// The login that the process `pid` manages.
    pub fn of(pid: i32) -> Self {
        Self { pid, process: Anchor::of_process(pid), leader: session_of(pid).and_then(Anchor::of_process) }
    }

    /// Whether its own process is there to announce the logout.
    pub fn is_attended(&self) -> bool {
        self.process.as_ref().is_some_and(Anchor::is_alive)
    }
}

impl Holder {
    /// Whom `caller` unlocks a view for.
    pub fn new(purpose: Purpose, caller: &Process, scope: Scope, list: &List) -> Result<Self, Refusal> {
        let family = |head| Session::family(caller.uid, head).ok_or(Refusal::NoSuchSession);
        match purpose {
            Purpose::Run(head) => return Ok(Self::Run(family(head)?)),
            Purpose::Login(pid) => {
                let processes = (scope == Scope::Session).then(|| family(pid)).transpose()?;
                return Ok(Self::Login(Login::of(pid), processes));
            }
            Purpose::Caller => {}
        }
        if caller.lineage()[1..].iter().any(|ancestor| ancestor.pid == own_pid()) {
            return Ok(Self::Interrupted);
        }
        let runs =
            Vec::from_iter(list.matching(caller).into_iter().filter(|entry| entry.basis == Basis::Run));
        Ok(match scope {
            _ if !runs.is_empty() => Self::Again(runs),
            Scope::User => Self::User(caller.uid),
            Scope::Session => Self::Session(Session::outlasting(caller).ok_or(Refusal::FleetingSession)?),
        })
    }
}
