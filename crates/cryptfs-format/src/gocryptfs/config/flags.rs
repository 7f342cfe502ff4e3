//! Feature flags, and the settings that they stand for.

use std::num::NonZeroU8;

use super::ConfigError;
use crate::gocryptfs::{Base64, Cipher, Names, Settings};

const AES_SIV: &str = "AESSIV";
const DIR_IV: &str = "DirIV";
const EME_NAMES: &str = "EMENames";
pub(super) const FIDO2: &str = "FIDO2";
const GCM_IV_128: &str = "GCMIV128";
const HKDF: &str = "HKDF";
const LONG_NAME_MAX: &str = "LongNameMax";
/// Changes nothing: gocryptfs hashes long names in volumes that lack this flag too.
const LONG_NAMES: &str = "LongNames";
const PLAINTEXT_NAMES: &str = "PlaintextNames";
const RAW_64: &str = "Raw64";
const XCHACHA: &str = "XChaCha20Poly1305";

const OF_ENCRYPTED_NAMES: [&str; 5] = [EME_NAMES, DIR_IV, LONG_NAMES, LONG_NAME_MAX, RAW_64];
const OTHERS: [&str; 6] = [AES_SIV, FIDO2, GCM_IV_128, HKDF, PLAINTEXT_NAMES, XCHACHA];

/// A volume's flags, all of them known.
pub(super) struct Flags<'a>(Vec<&'a str>);

impl<'a> Flags<'a> {
    pub(super) fn new(flags: Vec<&'a str>) -> Result<Self, ConfigError> {
        match flags.iter().find(|flag| !OF_ENCRYPTED_NAMES.contains(flag) && !OTHERS.contains(flag)) {
            Some(&unknown) => Err(ConfigError::UnknownFlag(unknown.to_owned())),
            None => Ok(Self(flags)),
        }
    }

    pub(super) fn settings(&self, long_name_max: Option<NonZeroU8>) -> Result<Settings, ConfigError> {
        Ok(Settings {
            cipher: self.cipher()?,
            names: self.names(long_name_max)?,
            base64: if self.has(RAW_64) { Base64::Unpadded } else { Base64::Padded },
            hkdf: self.has(HKDF),
        })
    }

    fn cipher(&self) -> Result<Cipher, ConfigError> {
        if self.has(XCHACHA) {
            self.exclude(XCHACHA, &[AES_SIV, GCM_IV_128])?;
            self.require(HKDF)?;
            return Ok(Cipher::XChaCha20Poly1305);
        }
        self.require(GCM_IV_128)?;
        Ok(if self.has(AES_SIV) { Cipher::AesSiv } else { Cipher::AesGcm })
    }

    fn names(&self, long_name_max: Option<NonZeroU8>) -> Result<Names, ConfigError> {
        if long_name_max.is_some() {
            self.require(LONG_NAME_MAX)?;
        }
        if self.has(PLAINTEXT_NAMES) {
            self.exclude(PLAINTEXT_NAMES, &OF_ENCRYPTED_NAMES)?;
            return Ok(Names::Plain);
        }
        self.require(EME_NAMES)?;
        if self.has(LONG_NAME_MAX) && long_name_max.is_none() {
            return Err(ConfigError::Field(LONG_NAME_MAX));
        }
        let long_name_max = long_name_max.unwrap_or(NonZeroU8::MAX);
        Ok(Names::Encrypted { folder_ivs: self.has(DIR_IV), long_name_max })
    }

    pub(super) fn has(&self, flag: &str) -> bool {
        self.0.contains(&flag)
    }

    fn require(&self, flag: &'static str) -> Result<(), ConfigError> {
        if self.has(flag) { Ok(()) } else { Err(ConfigError::MissingFlag(flag)) }
    }

    fn exclude(&self, flag: &'static str, others: &[&'static str]) -> Result<(), ConfigError> {
        let other = others.iter().find(|other| self.has(other));
        other.map_or(Ok(()), |other| Err(ConfigError::ContradictoryFlags(flag, other)))
    }
}
