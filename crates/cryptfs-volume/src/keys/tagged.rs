//! The stanzas `p256tag` and `mlkem768p256tag` of the age specification, for `age1tag1…` and `age1tagpq1…`.
//!
//! The `age` crate writes only their successors, whose names end in `v2`. age-plugin-tpm 1.0 and age-plugin-se 0.2 ignore
//! those, and so could not open the slot. A slot therefore gets both, and a plugin passes over the one that it does not know.

use std::collections::HashSet;

use age::EncryptError;
use age::secrecy::ExposeSecret;
use age_core::format::{FileKey, Stanza};
use age_core::primitives::hpke_seal;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hkdf::Hkdf;
use hpke::kem::{DhP256HkdfSha256, MlKem768P256};
use hpke::{Deserializable, Kem, Serializable};
use p256::elliptic_curve::sec1::ToSec1Point;
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;
use sha2::{Digest, Sha256};

/// The length of the ML-KEM key, which comes before the P-256 point in a hybrid recipient.
const ML_KEM_LEN: usize = 1184;

/// A tagged recipient that gets a stanza of each version.
pub(super) struct TaggedRecipient<K: Kem> {
    /// Writes the `v2` stanza.
    newer: Box<dyn age::Recipient>,
    stanza: &'static str,
    key: K::PublicKey,
    /// The P-256 point as the recipient encodes it. A plugin knows its stanza by a hash of this.
    point: Vec<u8>,
}

impl TaggedRecipient<DhP256HkdfSha256> {
    /// `bytes` are what the text of `newer` encodes: a compressed point.
    pub(super) fn classic(newer: impl age::Recipient + 'static, bytes: &[u8]) -> Option<Self> {
        let uncompressed = p256::PublicKey::from_sec1_bytes(bytes).ok()?.to_sec1_point(false);
        let key = Deserializable::from_bytes(uncompressed.as_bytes()).ok()?;
        Some(Self { newer: Box::new(newer), stanza: "p256tag", key, point: bytes.into() })
    }
}

impl TaggedRecipient<MlKem768P256> {
    /// `bytes` are what the text of `newer` encodes.
    pub(super) fn hybrid(newer: impl age::Recipient + 'static, bytes: &[u8]) -> Option<Self> {
        let (key, point) = (Deserializable::from_bytes(bytes).ok()?, bytes.get(ML_KEM_LEN..)?.into());
        Some(Self { newer: Box::new(newer), stanza: "mlkem768p256tag", key, point })
    }
}

impl<K: Kem> age::Recipient for TaggedRecipient<K> {
    fn wrap_file_key(&self, file_key: &FileKey) -> Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let info = format!("age-encryption.org/{}", self.stanza);
        let (enc, body) =
            hpke_seal::<K, _>(&self.key, info.as_bytes(), file_key.expose_secret(), &mut UnwrapErr(SysRng));
        let enc = enc.to_bytes();
        let tagged = [&enc[..], &Sha256::digest(&self.point)[..4]].concat();
        let (tag, _) = Hkdf::<Sha256>::extract(Some(info.as_bytes()), &tagged);
        let args = [&tag[..4], &enc[..]].map(|bytes| STANDARD_NO_PAD.encode(bytes)).into();

        let (mut stanzas, labels) = self.newer.wrap_file_key(file_key)?;
        stanzas.push(Stanza { tag: self.stanza.into(), args, body });
        Ok((stanzas, labels))
    }
}

#[cfg(test)]
mod tests;
