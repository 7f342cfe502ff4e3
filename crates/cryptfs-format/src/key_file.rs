//! Key files, which are binary and used whole.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::secret::Secret;

/// The digest of a key file. Its clones share one copy, which is wiped when the last is dropped.
#[derive(Clone, derive_more::Debug)]
#[debug("KeyFile(..)")]
pub struct KeyFile {
    digest: Arc<Secret<[u8; 32]>>,
    len: u64,
}

/// Why some input is no key file.
#[derive(Debug, thiserror::Error)]
pub enum KeyFileError {
    /// It has no bytes.
    #[error("it is empty")]
    Empty,
    /// It is longer than [`KeyFile::MAX_LEN`].
    #[error("it is larger than {} MiB", KeyFile::MAX_LEN >> 20)]
    TooLong,
    /// Its source failed.
    #[error(transparent)]
    Unreadable(io::Error),
}

impl KeyFile {
    /// The most bytes that a key file has.
    pub const MAX_LEN: u64 = 64 << 20;

    /// The key file whose bytes `source` gives.
    pub fn from_reader(mut source: impl Read) -> Result<Self, KeyFileError> {
        let (mut hash, mut piece, mut len) = (Sha256::new(), Zeroizing::new(vec![0; 64 << 10]), 0);
        while len <= Self::MAX_LEN {
            match source.read(&mut piece) {
                Ok(0) if len == 0 => return Err(KeyFileError::Empty),
                Ok(0) => {
                    let digest = Secret::filled(|digest: &mut [u8; 32]| hash.finalize_into(digest.into()));
                    return Ok(Self { digest: digest.into(), len });
                }
                Ok(read) => {
                    hash.update(&piece[..read]);
                    len += read as u64;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(KeyFileError::Unreadable(error)),
            }
        }
        Err(KeyFileError::TooLong)
    }

    /// The number of bytes, for judging its strength.
    pub fn byte_count(&self) -> u64 {
        self.len
    }

    pub(crate) fn digest(&self) -> &[u8; 32] {
        &self.digest
    }
}

impl PartialEq for KeyFile {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}
