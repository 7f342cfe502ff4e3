//! Who may use a view: the access list, and the check of each FUSE caller against it.

mod list;
mod policy;
mod session;

pub use self::list::{AccessEntry, AccessKind, AccessList, MAX_ENTRIES};
pub use self::policy::ListPolicy;
pub use self::session::{Party, Session};
