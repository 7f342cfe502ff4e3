//! Targets of symbolic links.

use crate::key::SubkeyPurpose;
use crate::siv::{NONCE_LEN, Siv, TAG_LEN};
use crate::{MasterKey, NotAuthentic, encoding};

/// Seals and opens link targets.
pub struct LinkCipher(Siv);

impl LinkCipher {
    /// The cipher for a volume's links.
    pub fn new(master: &MasterKey) -> Self {
        Self(Siv::new(master, SubkeyPurpose::LINKS))
    }

    /// The stored target. `nonce` must be random.
    pub fn seal(&self, target: &[u8], nonce: [u8; NONCE_LEN]) -> String {
        encoding::encode(&self.0.seal_with_nonce(b"", nonce, target))
    }

    /// The clear target.
    pub fn open(&self, stored: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        self.0.open_with_nonce(b"", &encoding::decode(stored).ok_or(NotAuthentic)?)
    }
}

/// The length of the clear target, from the length of the stored one.
pub fn clear_len(stored_len: u64) -> u64 {
    (stored_len.saturating_mul(3) / 4).saturating_sub((NONCE_LEN + TAG_LEN) as u64)
}
