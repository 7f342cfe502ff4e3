//! The parsers of gocryptfs's format.

pub mod config;
pub mod contents;
pub mod master_key;
pub mod names;

use std::num::NonZeroU8;

use cryptfs_format::gocryptfs::{Base64, Cipher, Key, Names, Settings};

use crate::input::Input;

/// Takes three bytes.
fn key(input: &mut Input<'_>) -> Key {
    let master = input.key();
    let (cipher, base64) = (input.choose(&Cipher::ALL), input.choose(&[Base64::Unpadded, Base64::Padded]));
    let long_name_max = NonZeroU8::new(input.byte()).unwrap_or(NonZeroU8::MAX);
    let names = Names::Encrypted { folder_ivs: true, long_name_max };
    Key { master, settings: Settings { cipher, names, base64, hkdf: true } }
}
