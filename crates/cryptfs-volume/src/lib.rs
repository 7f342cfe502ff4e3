//! A volume on the lower storage: finding out what a folder holds, unlocking it, and changing its keys.
//!
//! A [`Location`] says where a volume lies. A [`RootScan`] answers all questions about its root folder, from one
//! listing and one read of the header. [`LockedVolume`] leads from there to a [`ReadKey`], in either format. Whatever
//! writes takes a [`WriteKey`], which a `ReadKey` gives after its checks.
//!
//! An error is a [`diagnostic::Diagnostic`], worded where it is found. Secrets are asked for only after
//! every check that needs none. Only the sync of a new intent log may widen the mode of a lower file.
//!
//! Whatever only reads also builds for WASI, for the browser reader.
//!
//! This crate is internal to Cryptfs: its items may change in any release.

#![forbid(unsafe_code)]
#![cfg_attr(
    target_os = "wasi",
    expect(dead_code, unused_imports, reason = "the modules that write are left out")
)]

pub mod container;
pub mod diagnostic;
pub mod gocryptfs;
mod header;
#[cfg(target_os = "linux")]
pub mod intent;
mod key;
mod key_name;
#[cfg(target_os = "linux")]
pub mod keys;
mod location;
mod memory;
pub mod names;
mod root;
#[cfg(target_os = "linux")]
pub mod storage;
mod strays;
mod unlock;

pub use age::Callbacks as PluginUi;
pub use age::secrecy::SecretString;
pub use cryptfs_format::header::{HeaderCap, HeaderDamage};
pub use cryptfs_format::{
    Cipher, NameLimit, Passphrase, PassphraseError, RecoveryKey, RecoveryKeyError, VolumeKey,
    keys_are_locked, text,
};
pub use header::{
    HeaderCopies, HeaderFault, HeaderFile, HeaderPair, SpareInUse, VerifiedHeader, VolumeHeader,
};
#[cfg(target_os = "linux")]
pub use header::{HeaderLock, complete_header, volume_exists};
pub use key::{Format, Key, Naming};
pub use key_name::KeyName;
pub use location::Location;
pub use root::{
    KeyFit, MoveState, NameMatch, RootScan, command_of, is_volume, not_native, unfinished_move, ways_out,
};
pub use strays::{EntryClass, QUICK_ENTRIES, QUICK_TIME, Strays, VolumeLayout};
pub use unlock::{
    IdentityFile, KeyFiles, LockedVolume, ReadKey, Secrets, UnlockMethod, WriteKey, lone_file_keys,
    unlock_header_alone, unlock_with_recovery_key,
};
