//! A native volume's slots: the ways in, and changing who has one.

mod dialogue;
mod identity;
mod merge;
mod recipient;
mod recover;
mod refusal;
mod rotate;
mod slots;
mod ways_in;

pub use cryptfs_format::header::{
    Access, Holder, HolderKind, Lineage, MAX_RETIRED, MAX_SLOTS, Member, Shortfall, SlotLabel, WrapError,
};
pub use cryptfs_format::kdf::Factors;
pub use cryptfs_format::{KeyFile, KeyFileError};

pub use self::dialogue::Dialogue;
pub use self::identity::{Identity, IdentityError};
pub use self::merge::{Candidate, Merge, Merged, Support, Versions};
pub use self::recipient::{RecipientError, parse_recipient};
pub use self::recover::{header_is_lost, rebuild_header};
pub use self::refusal::Refusal;
pub use self::rotate::{Rotated, Rotation, rotate_key};
pub use self::slots::{Edited, Placing, put_slot, remove_slot};
pub use self::ways_in::Keys;
pub use self::ways_in::{Credentials, Outcome};
