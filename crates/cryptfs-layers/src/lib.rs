//! The `wrapfs` layers of Cryptfs.
//!
//! This crate is internal to Cryptfs: its items may change in any release.

#![forbid(unsafe_code)]

mod any;
mod conflict_index;
mod evidence;
mod gocryptfs;
mod made_up;
mod native;
mod range_lock;
mod scratch;

use std::io::{Error, ErrorKind, Result};

use rustix::io::Errno;
use wrapfs::{LowerFolder, StoredName};

pub use any::AnyLayer;
pub use gocryptfs::Gocryptfs;
pub use native::{IntentLog, Native};

/// `wrapfs` logs this and answers `EIO`.
fn damage(what: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidData, what.into())
}

fn is_fault_of_one_file(error: &Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::ACCESS))
}

/// Reads a long name's side file. A fault of this one file must not take the folder's other
/// entries with it.
fn read_long_name(below: &dyn LowerFolder, side: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
    match below.read_side_file(side, limit) {
        Err(error) if is_fault_of_one_file(&error) => {
            tracing::warn!(%error, "the side file of a long name cannot be read");
            Ok(None)
        }
        result => result,
    }
}
