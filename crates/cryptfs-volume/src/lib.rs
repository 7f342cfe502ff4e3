//! What people do to a Cryptfs volume: create, unlock, check and repair it.
//!
//! [`Locked`] is the way in for a volume of either format. [`Volume`] is a native volume's header.
//!
//! Errors carry paths and causes, and leave advice to the caller. Secrets are asked for only after
//! every check that needs none.
//!
//! This crate is internal to Cryptfs: its items may change in any release.

#![forbid(unsafe_code)]
#![allow(missing_docs)]

mod calibrate;
pub mod clear_files;
mod conflicts;
mod create;
pub mod disk;
pub mod edit;
pub mod entries;
mod error;
pub mod gocryptfs;
pub mod header_file;
pub mod intent;
mod key;
mod key_name;
pub mod keys;
pub mod location;
mod locked;
pub mod marker;
mod memory;
pub mod neighbours;
pub mod publish;
mod recognise;
mod recovery;
mod retired;
mod standing;
pub mod storage;
mod strays;
pub mod survey;
mod tally;
mod volume;

pub use calibrate::{KdfCost, Pricing};
pub use clear_files::{Naming, clear_files, is_unencrypted};
pub use conflicts::Lookalikes;
pub use create::{CreateOptions, Created, create, prepare, probe_place};
pub use cryptfs_format::header::{Cap, Damage};
pub use cryptfs_format::{
    Cipher, NameLimit, Passphrase, PassphraseError, RecoveryKey, RecoveryKeyError, VolumeKey,
    keys_are_locked, text,
};
pub use edit::change_passphrase;
pub use error::{Error, HeaderFault};
pub use key::{Format, Key};
pub use key_name::KeyName;
pub use location::Location;
pub use locked::{Locked, Secrets, Unlocked, unlock_header_alone};
pub use recognise::is_volume;
pub use recovery::{neighbour_with, unlock_with_recovery_key};
pub use retired::Retired;
pub use standing::{
    Standing, copies_differ, has_names_of_unknown_key, is_alone_and_opens_nothing, is_stranger_to_names,
};
pub use strays::{Landmarks, QUICK_ENTRIES, QUICK_TIME, Strays};
pub use volume::{SpareInUse, Volume};
