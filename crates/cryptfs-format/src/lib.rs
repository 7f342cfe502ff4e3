//! The stored format of Cryptfs, from bytes to bytes. `docs/format.md` is its specification.
//!
//! This crate is internal to Cryptfs: its items may change in any release.

#![forbid(unsafe_code)]

pub mod attribute;
mod encoding;
pub mod gocryptfs;
pub mod header;
pub mod holes;
pub mod intent;
pub mod kdf;
mod key;
mod key_file;
pub mod link;
pub mod marker;
pub mod name;
pub mod page;
mod passphrase;
pub mod random;
mod recovery_key;
pub mod rescue;
mod secret;
mod siv;
pub mod size;
#[cfg(test)]
mod tests;
pub mod text;
mod volume_key;
pub mod vote;

pub use key::MasterKey;
pub use key_file::{KeyFile, KeyFileError};
pub use passphrase::{Passphrase, PassphraseError};
pub use recovery_key::{RecoveryKey, RecoveryKeyError, Typo};
pub use secret::keys_are_locked;
pub use volume_key::{Cipher, NameLimit, VolumeKey};

/// The number of the format that this crate reads and writes.
pub const FORMAT: u8 = 1;

/// The bytes were not sealed with this key for this place, or have changed since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stored bytes do not authenticate")]
pub struct NotAuthentic;
