//! What people do to a Cryptfs volume: create, unlock, check and repair it.
//!
//! Errors carry paths and causes, and leave advice to the caller. Secrets are asked for only after
//! every check that needs none.
//!
//! This crate is internal to Cryptfs: its items may change in any release.

#![forbid(unsafe_code)]

mod calibrate;
pub mod check;
mod create;
mod disk;
mod entries;
mod error;
mod location;
mod memory;
mod publish;
pub mod repair;
mod survey;
mod volume;

pub use create::{CreateOptions, Created, KdfCost, create};
pub use cryptfs_format::header::{Cap, Damage};
pub use cryptfs_format::{
    Cipher, FORMAT, NameLimit, Passphrase, PassphraseError, RecoveryKey, RecoveryKeyError, VolumeKey,
};
pub use entries::KEPT;
pub use error::{Error, HeaderFault};
pub use location::Location;
pub use survey::clear_files;
pub use volume::{SpareInUse, Volume, unlock_with_recovery_key};
