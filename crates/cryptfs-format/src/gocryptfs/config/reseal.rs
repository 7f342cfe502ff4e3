//! Sealing the master key under a new passphrase, in a config that otherwise stays as it is to the byte.

use std::collections::BTreeMap;
use std::ops::Range;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use super::{Config, OLD_NONCE_LEN, Scrypt};
use crate::gocryptfs::block::{AssociatedData, BlockCipher};
use crate::gocryptfs::{Key, Settings};
use crate::kdf::OutOfMemory;
use crate::{MasterKey, random};

/// gocryptfs refuses a shorter salt.
const SALT_LEN: usize = 32;

impl Config {
    /// The file with a new salt, and with `master` sealed under `passphrase` at the same cost.
    pub fn with_passphrase(&self, master: &MasterKey, passphrase: &[u8]) -> Result<Vec<u8>, OutOfMemory> {
        let scrypt = Scrypt { salt: random::public::<SALT_LEN>().into(), ..self.scrypt };
        let derived = scrypt.derive(passphrase)?;
        let sealed_key = self.seal_key(derived.clone(), master);

        let mut bytes = self.bytes.clone();
        for (path, value) in [(&["ScryptObject", "Salt"][..], &scrypt.salt), (&["EncryptedKey"], &sealed_key)]
        {
            let range = range_of(&bytes, path).expect("the config has parsed");
            bytes.splice(range, format!("\"{}\"", STANDARD.encode(value)).into_bytes());
        }
        // The result replaces the only copy of the key.
        let written = Self::parse_any_length(&bytes).expect("only two strings have changed");
        let opens = written.open_key(derived).is_ok_and(|key| key.bytes() == master.bytes());
        assert!(opens && written.scrypt.salt == scrypt.salt, "the new config does not open");
        Ok(bytes)
    }

    /// The reverse of `open_key`.
    fn seal_key(&self, derived: MasterKey, master: &MasterKey) -> Vec<u8> {
        if self.settings.hkdf {
            let cipher = BlockCipher::new(&Key { master: derived, settings: Settings::default() });
            return cipher.seal_value(master.bytes());
        }
        let (nonce, mut body) = (random::public::<OLD_NONCE_LEN>(), Zeroizing::new(*master.bytes()));
        let tag = Aes256Gcm::new(derived.bytes().into())
            .encrypt_inout_detached(
                (&nonce).into(),
                AssociatedData::NO_FILE.bytes(),
                body.as_mut_slice().into(),
            )
            .expect("a key is far below the cipher's limit");
        [&nonce[..], &body[..], &tag[..]].concat()
    }
}

/// Where in `json` the value lies that the field names in `path` lead to.
fn range_of(json: &[u8], path: &[&str]) -> Option<Range<usize>> {
    let mut value = json;
    for &name in path {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(value).ok()?;
        value = fields.get(name).copied()?.get().as_bytes();
    }
    let start = value.as_ptr().addr() - json.as_ptr().addr();
    Some(start..start + value.len())
}
