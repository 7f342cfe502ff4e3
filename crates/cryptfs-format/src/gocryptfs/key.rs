//! Everything needed to read and write a volume's files.

use std::num::NonZeroU8;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, URL_SAFE, URL_SAFE_NO_PAD};
use sha2::{Digest, Sha512};
use zeroize::Zeroizing;

use crate::MasterKey;
use crate::key::Subkey;

/// The master key, which is wiped when dropped, with the volume's settings.
#[derive(Clone, Debug)]
pub struct Key {
    /// The secret.
    pub master: MasterKey,
    /// How it is used.
    pub settings: Settings,
}

/// What a volume's feature flags say. The default is that of `gocryptfs -init`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// What seals contents, link targets and attribute values.
    pub cipher: Cipher,
    /// How names are stored.
    pub names: Names,
    /// How names, link targets and the names of attributes are spelled.
    pub base64: Base64,
    /// Whether each purpose has a subkey. Volumes from before gocryptfs 1.3 use the master key for all.
    pub hkdf: bool,
}

/// The cipher for file contents. A move's marker stores these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Cipher {
    /// AES-256-GCM with nonces of 16 bytes, the default.
    #[strum(serialize = "aes-256-gcm")]
    AesGcm = 0,
    /// `-xchacha`.
    #[strum(serialize = "xchacha20-poly1305")]
    XChaCha20Poly1305 = 1,
    /// `-aessiv`, and copies of a reverse mount.
    #[strum(serialize = "aes-256-siv")]
    AesSiv = 2,
}

/// How names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    /// `-plaintextnames`: names and link targets are clear. Attributes are still encrypted.
    Plain,
    /// Encrypted with EME.
    Encrypted {
        /// Whether each folder has an IV in a side file. False with `-deterministic-names`.
        folder_ivs: bool,
        /// `-longnamemax`: a longer encrypted name is stored as its hash, with a side file.
        long_name_max: NonZeroU8,
    },
}

/// A kind of base64url. A move's marker stores these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base64 {
    /// The flag `Raw64`.
    Unpadded = 0,
    /// Volumes from before gocryptfs 1.3, and all volumes with plain names.
    Padded = 1,
}

impl Default for Settings {
    fn default() -> Self {
        let names = Names::Encrypted { folder_ivs: true, long_name_max: NonZeroU8::MAX };
        Self { cipher: Cipher::AesGcm, names, base64: Base64::Unpadded, hkdf: true }
    }
}

impl Cipher {
    /// Every cipher of the format.
    pub const ALL: [Self; 3] = [Self::AesGcm, Self::XChaCha20Poly1305, Self::AesSiv];
}

impl Base64 {
    fn engine(self) -> &'static GeneralPurpose {
        match self {
            Self::Unpadded => &URL_SAFE_NO_PAD,
            Self::Padded => &URL_SAFE,
        }
    }

    pub(super) fn encode(self, bytes: &[u8]) -> String {
        self.engine().encode(bytes)
    }

    /// Accepts only the spelling that [`encode`](Self::encode) gives.
    pub(super) fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        self.engine().decode(text).ok()
    }
}

impl Key {
    /// The key as bytes, for another process or for a move's marker.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new([&self.master.bytes()[..], &self.settings_as_bytes()].concat())
    }

    /// A public value that differs if the master key or a setting does.
    pub fn identity(&self) -> [u8; 32] {
        self.master.identity("gocryptfs", &self.settings_as_bytes())
    }

    fn settings_as_bytes(&self) -> [u8; 5] {
        let Settings { cipher, names, base64, hkdf } = self.settings;
        let (folder_ivs, long_name_max) = match names {
            Names::Plain => (false, 0),
            Names::Encrypted { folder_ivs, long_name_max } => (folder_ivs, long_name_max.get()),
        };
        [cipher as u8, folder_ivs.into(), long_name_max, base64 as u8, hkdf.into()]
    }

    /// The key that [`to_bytes`](Self::to_bytes) gave these bytes for.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (master, &[cipher, folder_ivs @ 0..=1, long_name_max, base64, hkdf @ 0..=1]) =
            bytes.split_first_chunk()?
        else {
            return None;
        };
        let names = match NonZeroU8::new(long_name_max) {
            Some(long_name_max) => Names::Encrypted { folder_ivs: folder_ivs == 1, long_name_max },
            None if folder_ivs == 0 => Names::Plain,
            None => return None,
        };
        let settings = Settings {
            cipher: Cipher::ALL.into_iter().find(|&known| known as u8 == cipher)?,
            names,
            base64: [Base64::Unpadded, Base64::Padded].into_iter().find(|&known| known as u8 == base64)?,
            hkdf: hkdf == 1,
        };
        Some(Self { master: MasterKey::from_bytes(master), settings })
    }

    pub(super) fn subkey(&self, label: &str) -> Subkey<32> {
        if self.settings.hkdf {
            return self.master.labelled(label);
        }
        Subkey::filled(|subkey| subkey.copy_from_slice(self.master.bytes()))
    }

    pub(super) fn double_subkey(&self, label: &str) -> Subkey<64> {
        if self.settings.hkdf {
            return self.master.labelled(label);
        }
        Subkey::filled(|subkey| Sha512::new_with_prefix(self.master.bytes()).finalize_into(subkey.into()))
    }
}
