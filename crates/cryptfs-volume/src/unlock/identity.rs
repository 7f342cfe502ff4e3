//! Identity files: age's, plain or under a passphrase, and SSH private keys.
//!
//! A plugin runs only because such a file names it, and never because a header does.

use std::io::Read;
use std::iter;
use std::path::Path;

use age::armor::ArmoredReader;
use age::secrecy::SecretString;
use age::{DecryptError, Decryptor, scrypt};
use cryptfs_format::text;
use zeroize::Zeroizing;

use super::pem::PrivateKeyBlock;
use super::ssh::{self, SshKeyError};
use crate::PluginUi;
use crate::diagnostic::{Diagnostic, INSTALL_PLUGIN, Result, SAVE_AS_UTF8, WRONG_KEY, escape};

/// The private keys in one file.
pub struct IdentityFile(pub(super) Vec<Box<dyn age::Identity>>);

impl IdentityFile {
    /// The most bytes in an identity file.
    pub const MAX_LEN: usize = 64 << 10;
    /// The most keys in one.
    pub const MAX_KEYS: usize = 64;

    /// Parses the bytes of the file at `path`. `passphrase` is called if they are under one.
    pub fn parse(
        path: &Path,
        bytes: &[u8],
        passphrase: impl FnOnce() -> Option<SecretString>,
        ui: &impl PluginUi,
    ) -> Result<Self> {
        if bytes.len() > Self::MAX_LEN {
            return Err(too_large(path));
        }
        let text = text::decode(bytes).text;
        // An age file is either binary or armored text.
        let as_age_file = |bytes| Decryptor::new_buffered(ArmoredReader::new(bytes)).ok();
        if let Some(file) =
            [bytes, text.as_bytes()].into_iter().find_map(as_age_file).filter(Decryptor::is_scrypt)
        {
            let passphrase = passphrase().ok_or_else(|| needs_passphrase(path))?;
            return Self::of_age(path, &decrypt(path, file, passphrase)?, ui);
        }
        if text.starts_with("PuTTY-User-Key-File-") {
            let hint = "convert it with `puttygen FILE -O private-openssh -o NEW`";
            return Err(unusable(path, "it is in PuTTY's format", hint));
        }
        let Some(block) = PrivateKeyBlock::find(&text) else { return Self::of_age(path, bytes, ui) };
        let identity = ssh::identity(&block, passphrase).map_err(|fault| unusable_ssh_key(path, fault))?;
        Ok(Self(vec![Box::new(identity)]))
    }

    fn of_age(path: &Path, bytes: &[u8], ui: &impl PluginUi) -> Result<Self> {
        let file = age::IdentityFile::from_buffer(text::decode(bytes).text.as_bytes()).map_err(|_| {
            if text::looks_like_unmarked_utf16(bytes) {
                unusable(path, "it looks like UTF-16 without a byte order mark", SAVE_AS_UTF8)
            } else {
                not_an_identity(path)
            }
        })?;
        match file.with_callbacks(ui.clone()).into_identities() {
            Ok(keys) if keys.len() > Self::MAX_KEYS => Err(too_large(path)),
            Ok(keys) if !keys.is_empty() => Ok(Self(keys.into_iter().map(|key| key as _).collect())),
            #[cfg(target_os = "linux")]
            Err(DecryptError::PluginResolve(age::plugin::ResolveError::MissingPlugin { binary_name })) => {
                Err(unusable(path, &format!("{} is missing", escape(binary_name)), INSTALL_PLUGIN))
            }
            _ => Err(not_an_identity(path)),
        }
    }
}

fn decrypt(path: &Path, file: Decryptor<impl Read>, passphrase: SecretString) -> Result<Zeroizing<Vec<u8>>> {
    let identity = scrypt::Identity::new(passphrase);
    let mut reader = file.decrypt(iter::once(&identity as _)).map_err(|_| wrong_passphrase(path))?;
    // Growing would leave a copy behind.
    let mut clear = Zeroizing::new(Vec::with_capacity(IdentityFile::MAX_LEN));
    reader.read_to_end(&mut clear).map_err(|_| not_an_identity(path))?;
    Ok(clear)
}

fn unusable(path: &Path, why: &str, hint: &str) -> Diagnostic {
    Diagnostic::new(format!("cannot use the identity {}: {why}", escape(path)), hint)
}

fn unusable_ssh_key(path: &Path, fault: SshKeyError) -> Diagnostic {
    let (why, hint) = match fault {
        SshKeyError::NoPassphrase => return needs_passphrase(path),
        SshKeyError::WrongPassphrase => return wrong_passphrase(path),
        SshKeyError::OtherType => (
            "no slot can be for this type of SSH key, only for an Ed25519 or RSA key in a file",
            "name another key; to get a slot, make one with `ssh-keygen -t ed25519`, \
             and have a member run `cryptfs key add` with its public key",
        ),
        SshKeyError::OtherCipher => (
            "it is encrypted in a way that this program does not support",
            "`ssh-keygen -p -f FILE` rewrites it in OpenSSH's format, and the key stays the same",
        ),
        SshKeyError::Damaged => (
            "its private key is damaged, or in a form that this program does not know",
            "if `ssh-keygen -p -f FILE` can rewrite it, try again; else restore it from a backup",
        ),
    };
    unusable(path, why, hint)
}

fn not_an_identity(path: &Path) -> Diagnostic {
    unusable(
        path,
        "it holds no age identity or SSH private key",
        "name the private key, not the public one; a key file takes --key-file",
    )
}

fn too_large(path: &Path) -> Diagnostic {
    unusable(
        path,
        &format!("it has more than {} KiB or {} keys", IdentityFile::MAX_LEN >> 10, IdentityFile::MAX_KEYS),
        "check that this is the right file",
    )
}

fn needs_passphrase(path: &Path) -> Diagnostic {
    let hint = "type that at the prompt, or give it as the first line of a pipe or of --passphrase-file";
    unusable(path, "it is under a passphrase", hint)
}

fn wrong_passphrase(path: &Path) -> Diagnostic {
    unusable(path, "wrong passphrase", "give the passphrase of that file, not the volume's")
        .with_code(WRONG_KEY)
}
