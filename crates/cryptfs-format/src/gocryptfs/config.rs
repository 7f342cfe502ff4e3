//! `gocryptfs.conf`: the settings, and the master key sealed under a passphrase.
//!
//! Nothing authenticates the settings. Whoever can write the file can change them, and so can turn
//! the encryption of new names off.

mod flags;
mod reseal;

use std::num::NonZeroU8;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use zeroize::Zeroizing;

use super::block::{AssociatedData, BlockCipher};
use super::size::TAG_LEN;
use super::{FORMAT, Key, Settings};
use crate::kdf::{OutOfMemory, can_allocate};
use crate::{MasterKey, NotAuthentic};

/// The file's name in a volume's root.
pub const FILE_NAME: &str = "gocryptfs.conf";
/// The longest file that is parsed. Real ones have about 400 bytes.
pub const MAX_LEN: usize = 64 << 10;
/// The cap on scrypt's memory times its passes (128 N r p): 256 GiB. That is `-scryptn 28`, the
/// most that gocryptfs offers. Its default of 16 takes 64 MiB.
pub const MAX_SCRYPT_WORK: u64 = 256 << 30;

const KEY_LEN: usize = 32;
/// The nonce of the sealed master key in volumes without HKDF.
const OLD_NONCE_LEN: usize = 12;

/// A configuration whose every flag is known.
#[derive(Clone, Debug)]
pub struct Config {
    settings: Settings,
    fido2: bool,
    scrypt: Scrypt,
    sealed_key: Vec<u8>,
    bytes: Vec<u8>,
}

impl Config {
    /// Parses the file. Unknown fields are ignored, since the format announces changes by flags.
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        if bytes.len() > MAX_LEN {
            return Err(ConfigError::TooLarge);
        }
        Self::parse_any_length(bytes)
    }

    fn parse_any_length(bytes: &[u8]) -> Result<Self, ConfigError> {
        let root = serde_json::from_slice(bytes).ok().filter(Value::is_object).ok_or(ConfigError::Syntax)?;
        // The version and the flags come first: what is unknown there may change any other field.
        let version = field(&root, "Version", Value::as_u64)?;
        if version != u64::from(FORMAT) {
            return Err(ConfigError::Version(version));
        }
        let flags = flags::Flags::new(field(&root, "FeatureFlags", |flags| match flags {
            Value::Null => Some(Vec::new()),
            flags => flags.as_array()?.iter().map(Value::as_str).collect(),
        })?)?;
        let settings = flags.settings(field(&root, "LongNameMax", |max| match max {
            Value::Null => Some(None),
            max => u8::try_from(max.as_u64()?).ok().map(NonZeroU8::new),
        })?)?;

        let kdf = field(&root, "ScryptObject", |kdf| kdf.is_object().then_some(kdf))?;
        field(kdf, "KeyLen", |len| (*len == KEY_LEN).then_some(()))?;
        let number = |name| field(kdf, name, Value::as_u64);
        let scrypt = Scrypt::new(field(kdf, "Salt", binary)?, number("N")?, number("R")?, number("P")?)?;

        let nonce_len = if settings.hkdf { Settings::default().cipher.nonce_len() } else { OLD_NONCE_LEN };
        let sealed_key = field(&root, "EncryptedKey", |key| {
            binary(key).filter(|key| key.len() == nonce_len + KEY_LEN + TAG_LEN)
        })?;
        Ok(Self { settings, fido2: flags.has(flags::FIDO2), scrypt, sealed_key, bytes: bytes.into() })
    }

    /// The file that it was parsed from.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What the flags say.
    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Whether a FIDO2 token takes the place of the passphrase.
    pub fn needs_fido2(&self) -> bool {
        self.fido2
    }

    /// The bytes of memory that [`unlock`](Self::unlock) needs.
    pub fn memory(&self) -> u64 {
        self.scrypt.memory()
    }

    /// The key, for a passphrase that is taken byte for byte.
    pub fn unlock(&self, passphrase: &[u8]) -> Result<Key, UnlockError> {
        if self.fido2 {
            return Err(UnlockError::NeedsFido2);
        }
        let master = self.open_key(self.scrypt.derive(passphrase)?);
        Ok(Key { master: master.map_err(|_| UnlockError::WrongPassphrase)?, settings: self.settings })
    }

    /// The master key is sealed with AES-GCM, whatever seals the files.
    fn open_key(&self, derived: MasterKey) -> Result<MasterKey, NotAuthentic> {
        let mut master = Zeroizing::new([0; KEY_LEN]);
        if self.settings.hkdf {
            let cipher = BlockCipher::new(&Key { master: derived, settings: Settings::default() });
            cipher.open_at(AssociatedData::NO_FILE, &self.sealed_key, master.as_mut_slice())?;
        } else {
            let (nonce, rest) = self.sealed_key.split_first_chunk::<OLD_NONCE_LEN>().ok_or(NotAuthentic)?;
            let (sealed, tag) = rest.split_last_chunk::<TAG_LEN>().ok_or(NotAuthentic)?;
            master.copy_from_slice(sealed);
            let body = master.as_mut_slice().into();
            Aes256Gcm::new(derived.bytes().into())
                .decrypt_inout_detached(nonce.into(), AssociatedData::NO_FILE.bytes(), body, tag.into())
                .map_err(|_| NotAuthentic)?;
        }
        Ok(MasterKey::from_bytes(&master))
    }
}

/// A missing field reaches `read` as null.
fn field<'a, T>(
    object: &'a Value,
    name: &'static str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T, ConfigError> {
    read(&object[name]).ok_or(ConfigError::Field(name))
}

fn binary(value: &Value) -> Option<Vec<u8>> {
    STANDARD.decode(value.as_str()?).ok()
}

/// scrypt makes each guess at a passphrase expensive. This is its salt, and a cost that is within the cap.
#[derive(Clone, Debug)]
struct Scrypt {
    salt: Vec<u8>,
    params: scrypt::Params,
}

impl Scrypt {
    fn new(salt: Vec<u8>, n: u64, r: u64, p: u64) -> Result<Self, ConfigError> {
        let invalid = || ConfigError::Field("ScryptObject");
        if n < 2 || !n.is_power_of_two() || r == 0 || p == 0 {
            return Err(invalid());
        }
        let work = [n, r, p].into_iter().try_fold(128, u64::checked_mul);
        if work.is_none_or(|work| work > MAX_SCRYPT_WORK) {
            return Err(ConfigError::OverCap);
        }
        // The cap keeps r times p within 2^30.
        let params = scrypt::Params::new(n.ilog2() as u8, r as u32, p as u32).map_err(|_| invalid())?;
        Ok(Self { salt, params })
    }

    fn memory(&self) -> u64 {
        128 * u64::from(self.params.r()) * (self.params.n() + u64::from(self.params.p()) + 1)
    }

    fn derive(&self, passphrase: &[u8]) -> Result<MasterKey, OutOfMemory> {
        // The library aborts if it cannot allocate, so ask first.
        let needed = self.memory();
        if !can_allocate(needed) {
            return Err(OutOfMemory { needed });
        }
        let mut secret = Zeroizing::new([0; 32]);
        scrypt::scrypt(passphrase, &self.salt, &self.params, secret.as_mut_slice())
            .expect("scrypt can give 32 bytes");
        Ok(MasterKey::from_bytes(&secret))
    }
}

/// Why some bytes are no usable `gocryptfs.conf`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    /// It is longer than [`MAX_LEN`].
    #[error("it is too large")]
    TooLarge,
    /// It is not a JSON object.
    #[error("it does not parse")]
    Syntax,
    /// This field is missing or has no valid value.
    #[error("its field `{0}` is missing or invalid")]
    Field(&'static str),
    /// It belongs to this other format.
    #[error("it is of gocryptfs format {0}")]
    Version(u64),
    /// It has this feature flag. The text is the file's, so escape it before showing it.
    #[error("it has the feature flag {0:?}, which is unknown to this version")]
    UnknownFlag(String),
    /// It lacks a flag that its other settings need. Volumes from before gocryptfs 0.7 do.
    #[error("it lacks the feature flag {0}")]
    MissingFlag(&'static str),
    /// It has two flags that exclude each other.
    #[error("its feature flags {0} and {1} contradict each other")]
    ContradictoryFlags(&'static str, &'static str),
    /// It asks for more than [`MAX_SCRYPT_WORK`].
    #[error("it exceeds the cap on the cost of scrypt")]
    OverCap,
}

/// Why a passphrase gave no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnlockError {
    /// The passphrase is wrong, or the salt or the sealed key is damaged. Nothing tells these apart.
    #[error("the passphrase does not open the master key")]
    WrongPassphrase,
    /// A FIDO2 token guards the key, so of what Cryptfs takes only the master key opens the volume.
    #[error("the master key is guarded by a FIDO2 token")]
    NeedsFido2,
    /// The passphrase could not be tried.
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}
