//! Identity files: age's, plain or under a passphrase, and SSH private keys.
//!
//! A plugin runs only because such a file names it, and never because a header does.

use std::io::Read;
use std::iter;

use age::armor::ArmoredReader;
use age::plugin::ResolveError;
use age::secrecy::SecretString;
use age::{DecryptError, Decryptor, scrypt, ssh};
use cryptfs_format::text;
use zeroize::Zeroizing;

use crate::PluginUi;

/// The private keys in one file.
pub struct IdentityFile(pub(super) Vec<Box<dyn age::Identity>>);

/// Why a file gives no identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IdentityError {
    /// It holds something else.
    NotAnIdentity,
    /// It holds no identity as it is, and has the NULs of UTF-16.
    UnmarkedUtf16,
    /// It is longer than [`IdentityFile::MAX_LEN`], or has more than [`IdentityFile::MAX_KEYS`] keys.
    TooLarge,
    /// It is an SSH key of a type or under a cipher that age does not take.
    UnsupportedSsh,
    /// It is under a passphrase, and none was given.
    NoPassphrase,
    /// It is under another passphrase.
    WrongPassphrase,
    /// The program of this name is not installed.
    PluginMissing(String),
}

impl IdentityFile {
    /// The most bytes in an identity file.
    pub const MAX_LEN: usize = 64 << 10;
    /// The most keys in one.
    pub const MAX_KEYS: usize = 64;

    /// Reads a file's bytes. `passphrase` is called if they are under one.
    pub fn parse(
        bytes: &[u8],
        passphrase: impl FnOnce() -> Option<SecretString>,
        ui: &impl PluginUi,
    ) -> Result<Self, IdentityError> {
        if bytes.len() > Self::MAX_LEN {
            return Err(IdentityError::TooLarge);
        }
        let passphrase = || passphrase().ok_or(IdentityError::NoPassphrase);
        let text = text::decode(bytes).text;
        // An age file is either binary or armored text.
        let as_age_file = |bytes| Decryptor::new_buffered(ArmoredReader::new(bytes)).ok();
        if let Some(file) =
            [bytes, text.as_bytes()].into_iter().find_map(as_age_file).filter(Decryptor::is_scrypt)
        {
            return Self::of_age(&decrypt(file, passphrase()?)?, ui);
        }
        let key = match ssh::Identity::from_buffer(text.as_bytes(), None) {
            Ok(ssh::Identity::Unencrypted(key)) => key,
            Ok(ssh::Identity::Encrypted(key)) => {
                key.decrypt(passphrase()?).map_err(|_| IdentityError::WrongPassphrase)?
            }
            Ok(ssh::Identity::Unsupported(_)) => return Err(IdentityError::UnsupportedSsh),
            Err(_) => return Self::of_age(bytes, ui),
        };
        Ok(Self(vec![Box::new(ssh::Identity::from(key))]))
    }

    fn of_age(bytes: &[u8], ui: &impl PluginUi) -> Result<Self, IdentityError> {
        let file = age::IdentityFile::from_buffer(text::decode(bytes).text.as_bytes()).map_err(|_| {
            if text::looks_like_unmarked_utf16(bytes) {
                IdentityError::UnmarkedUtf16
            } else {
                IdentityError::NotAnIdentity
            }
        })?;
        match file.with_callbacks(ui.clone()).into_identities() {
            Ok(keys) if keys.len() > Self::MAX_KEYS => Err(IdentityError::TooLarge),
            Ok(keys) if !keys.is_empty() => Ok(Self(keys.into_iter().map(|key| key as _).collect())),
            Err(DecryptError::PluginResolve(ResolveError::MissingPlugin { binary_name })) => {
                Err(IdentityError::PluginMissing(binary_name))
            }
            _ => Err(IdentityError::NotAnIdentity),
        }
    }
}

fn decrypt(
    file: Decryptor<impl Read>,
    passphrase: SecretString,
) -> Result<Zeroizing<Vec<u8>>, IdentityError> {
    let identity = scrypt::Identity::new(passphrase);
    let mut reader = file.decrypt(iter::once(&identity as _)).map_err(|_| IdentityError::WrongPassphrase)?;
    // Growing would leave a copy behind.
    let mut clear = Zeroizing::new(Vec::with_capacity(IdentityFile::MAX_LEN));
    reader.read_to_end(&mut clear).map_err(|_| IdentityError::NotAnIdentity)?;
    Ok(clear)
}
