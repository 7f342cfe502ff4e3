//! Extended attributes of every namespace, ACLs aside. Names here are full ones, like `user.colour`.
//!
//! They are encrypted in volumes with plain names too. Nothing ties a value to its name or file,
//! and an empty value is stored empty.

use super::block::BlockCipher;
use super::name::{FolderIv, NameCipher};
use super::{Base64, Key};
use crate::NotAuthentic;

/// What every stored name begins with.
pub const STORED_PREFIX: &str = "user.gocryptfs.";
/// The longest clear name whose stored name fits the 255 bytes that Linux allows.
pub const MAX_NAME_LEN: usize = 175;

/// Seals and opens attributes.
pub struct AttributeCipher {
    names: NameCipher,
    values: BlockCipher,
    base64: Base64,
}

impl AttributeCipher {
    /// The cipher for a volume's attributes.
    pub fn new(key: &Key) -> Self {
        Self { names: NameCipher::new(key), values: BlockCipher::new(key), base64: key.settings.base64 }
    }

    /// The name that the attribute `name` is stored under, if it has 1 to [`MAX_NAME_LEN`] bytes.
    pub fn stored_name(&self, name: &[u8]) -> Option<String> {
        (1..=MAX_NAME_LEN)
            .contains(&name.len())
            .then(|| STORED_PREFIX.to_owned() + &self.names.encrypt(FolderIv::ATTRIBUTES, name))
    }

    /// The clear name of a stored attribute.
    pub fn open_name(&self, stored_name: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        let encrypted = stored_name.strip_prefix(STORED_PREFIX.as_bytes()).ok_or(NotAuthentic)?;
        self.names.decrypt(FolderIv::ATTRIBUTES, encrypted)
    }

    /// The stored value, with a fresh nonce.
    pub fn seal_value(&self, value: &[u8]) -> Vec<u8> {
        self.values.seal_value(value)
    }

    /// The clear value. The first releases with attributes stored values in base64.
    pub fn open_value(&self, stored: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        let old = |_| self.values.open_value(&self.base64.decode(stored).ok_or(NotAuthentic)?);
        self.values.open_value(stored).or_else(old)
    }
}
