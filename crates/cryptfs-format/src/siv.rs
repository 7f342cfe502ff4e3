//! AES-256-SIV, which seals everything but pages.

use aes::Aes256Enc;
use aes_siv::KeyInit;
use aes_siv::siv::CmacSiv;

use crate::key::{Subkey, SubkeyPurpose};
use crate::{MasterKey, NotAuthentic};

pub(crate) const TAG_LEN: usize = 16;
pub(crate) const NONCE_LEN: usize = 16;
/// Names are padded to a multiple of this.
pub(crate) const NAME_STEP: usize = 16;

pub(crate) struct Siv(Subkey<64>);

impl Siv {
    pub(crate) fn new(master: &MasterKey, purpose: SubkeyPurpose) -> Self {
        Self(master.subkey(purpose))
    }

    /// SIV runs AES only forwards, so the key schedule for decrypting is left out.
    fn cipher(&self) -> CmacSiv<Aes256Enc> {
        CmacSiv::new((&*self.0).into())
    }

    /// Returns tag ‖ ciphertext.
    pub(crate) fn seal(&self, associated: &[&[u8]], clear: &[u8]) -> Vec<u8> {
        self.cipher().encrypt(associated, clear).expect("SIV takes up to 126 associated strings")
    }

    pub(crate) fn open(&self, associated: &[&[u8]], sealed: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        self.cipher().decrypt(associated, sealed).map_err(|_| NotAuthentic)
    }

    /// Returns nonce ‖ tag ‖ ciphertext, so that equal values look different.
    pub(crate) fn seal_with_nonce(&self, context: &[u8], nonce: [u8; NONCE_LEN], clear: &[u8]) -> Vec<u8> {
        [&nonce[..], &self.seal(&[context, &nonce], clear)].concat()
    }

    pub(crate) fn open_with_nonce(&self, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        let (nonce, sealed) = sealed.split_at_checked(NONCE_LEN).ok_or(NotAuthentic)?;
        self.open(&[context, nonce], sealed)
    }

    /// Seals a name padded with NULs, which names cannot contain.
    pub(crate) fn seal_name(&self, context: &[u8], name: &[u8]) -> Vec<u8> {
        let mut padded = name.to_vec();
        padded.resize(name.len().next_multiple_of(NAME_STEP), 0);
        self.seal(&[context], &padded)
    }

    /// Accepts only what [`seal_name`](Self::seal_name) gives for a name that is not empty.
    pub(crate) fn open_name(&self, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        let mut name = self.open(&[context], sealed)?;
        let len = name.iter().rposition(|&byte| byte != 0).ok_or(NotAuthentic)? + 1;
        if len.next_multiple_of(NAME_STEP) != name.len() || name[..len].contains(&0) {
            return Err(NotAuthentic);
        }
        name.truncate(len);
        Ok(name)
    }
}
