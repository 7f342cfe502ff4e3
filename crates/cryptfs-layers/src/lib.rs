//! The `wrapfs` layers of Cryptfs: [`Native`] and [`Gocryptfs`]. Each is also the [`NameResolver`] of its format's names.
//!
//! This crate is internal to Cryptfs: its items may change in any release.

#![forbid(unsafe_code)]

mod any;
mod conflict_index;
mod gocryptfs;
mod made_up;
mod native;
mod probe;
mod range_lock;
mod resolver;
mod scratch;

use std::io::{Error, ErrorKind};

pub use any::AnyLayer;
pub use gocryptfs::Gocryptfs;
pub use native::{IntentLog, Native, NativeNames};
pub use resolver::{NameResolver, Resolved};

/// The error for stored bytes that do not authenticate. `wrapfs` logs it and answers `EIO`.
fn damage(what: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidData, what.into())
}
