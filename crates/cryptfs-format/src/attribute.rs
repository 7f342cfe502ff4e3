//! Extended attributes in the `user.` namespace. Names here come without that prefix.
//!
//! Only the tag of the sealed name is stored as a name. The rest of it goes in front of the
//! value, so that the longest clear name fits too.

use crate::key::SubkeyPurpose;
use crate::siv::{NAME_STEP, NONCE_LEN, Siv, TAG_LEN};
use crate::{MasterKey, NotAuthentic, encoding};

/// Seals and opens attributes.
pub struct AttributeCipher {
    names: Siv,
    values: Siv,
}

impl AttributeCipher {
    /// The cipher for a volume's attributes.
    pub fn new(master: &MasterKey) -> Self {
        Self {
            names: Siv::new(master, SubkeyPurpose::ATTRIBUTE_NAMES),
            values: Siv::new(master, SubkeyPurpose::ATTRIBUTE_VALUES),
        }
    }

    /// The name that the attribute `name` is stored under.
    pub fn stored_name(&self, name: &[u8]) -> String {
        encoding::encode(&self.names.seal_name(b"", name)[..TAG_LEN])
    }

    /// The stored value, for a name of 1 to 255 bytes. `nonce` must be random.
    pub fn seal(&self, name: &[u8], value: &[u8], nonce: [u8; NONCE_LEN]) -> Vec<u8> {
        let sealed_name = self.names.seal_name(b"", name);
        let (tag, rest) = sealed_name.split_at(TAG_LEN);
        let steps = u8::try_from(rest.len() / NAME_STEP).expect("names have at most 255 bytes");
        [&[steps], rest, &self.values.seal_with_nonce(tag, nonce, value)].concat()
    }

    /// The clear name of a stored attribute.
    pub fn open_name(&self, stored_name: &[u8], stored_value: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        let tag = encoding::decode(stored_name).filter(|tag| tag.len() == TAG_LEN).ok_or(NotAuthentic)?;
        self.names.open_name(b"", &[&tag, split(stored_value)?.0].concat())
    }

    /// The clear value of the attribute `name`.
    pub fn open_value(&self, name: &[u8], stored_value: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        let sealed_name = self.names.seal_name(b"", name);
        let (rest, value) = split(stored_value)?;
        if rest != &sealed_name[TAG_LEN..] {
            return Err(NotAuthentic);
        }
        self.values.open_with_nonce(&sealed_name[..TAG_LEN], value)
    }
}

/// Whether `stored_name` is shaped like the name of a sealed attribute, and not another program's.
pub fn looks_stored(stored_name: &[u8]) -> bool {
    stored_name.len() == encoding::encoded_len(TAG_LEN) && !stored_name.contains(&b'.')
}

/// The name's ciphertext and the sealed value.
fn split(stored_value: &[u8]) -> Result<(&[u8], &[u8]), NotAuthentic> {
    let (&steps, rest) = stored_value.split_first().ok_or(NotAuthentic)?;
    rest.split_at_checked(usize::from(steps) * NAME_STEP).ok_or(NotAuthentic)
}
