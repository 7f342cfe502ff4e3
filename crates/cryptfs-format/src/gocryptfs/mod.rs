//! Format 2 of gocryptfs, as its releases 0.7 to 2.6 write it.

pub mod attribute;
pub mod block;
pub mod config;
mod key;
mod key_text;
pub mod link;
pub mod name;
pub mod size;
#[cfg(test)]
mod tests;

pub use key::{Base64, Cipher, Key, Names, Settings};
pub use key_text::{MasterKeyError, parse_master_key};

/// The number in the configuration and in each file's header.
pub const FORMAT: u16 = 2;
