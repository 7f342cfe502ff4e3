//! The users, groups and sessions that can be let into a view.

use serde::{Deserialize, Serialize};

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
