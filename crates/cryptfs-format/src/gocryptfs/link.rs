//! Targets of symbolic links. A volume with plain names stores them as they are.

use super::block::BlockCipher;
use super::{Base64, Key, Names};
use crate::NotAuthentic;

/// Seals and opens link targets.
pub struct LinkCipher(Option<(BlockCipher, Base64)>);

impl LinkCipher {
    /// The cipher for a volume's links.
    pub fn new(key: &Key) -> Self {
        Self((key.settings.names != Names::Plain).then(|| (BlockCipher::new(key), key.settings.base64)))
    }

    /// The stored target, with a fresh nonce.
    pub fn seal(&self, target: &[u8]) -> Vec<u8> {
        match &self.0 {
            Some((blocks, base64)) => base64.encode(&blocks.seal_value(target)).into_bytes(),
            None => target.to_vec(),
        }
    }

    /// The clear target.
    pub fn open(&self, stored: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        match &self.0 {
            Some((blocks, base64)) => blocks.open_value(&base64.decode(stored).ok_or(NotAuthentic)?),
            None => Ok(stored.to_vec()),
        }
    }

    /// The length of the clear target, from the length of the stored one. With padded base64 it
    /// can be up to two too high.
    pub fn clear_len(&self, stored_len: u64) -> u64 {
        let Some((blocks, _)) = &self.0 else { return stored_len };
        (stored_len.saturating_mul(3) / 4).saturating_sub(blocks.cipher().overhead() as u64)
    }
}
