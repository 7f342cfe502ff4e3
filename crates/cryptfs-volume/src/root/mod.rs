//! What a volume's root folder holds. Every question is a method of [`RootScan`].
//!
//! `scan` does the reading. The other modules draw conclusions from it.

mod headers;
mod marker;
mod other_vaults;
mod scan;
mod stored_names;

pub(crate) use self::headers::missing_header;
pub use self::headers::{is_volume, not_native};
pub use self::marker::{MoveState, command_of, unfinished_move, ways_out};
pub use self::scan::RootScan;
pub use self::stored_names::{KeyFit, NameMatch};
