//! Why a configuration cannot be read or unlocked.

use crate::kdf::OutOfMemory;

/// Why some bytes are no usable `gocryptfs.conf`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    /// It is longer than [`MAX_LEN`](super::MAX_LEN).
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
    /// It asks for more than [`MAX_SCRYPT_WORK`](super::MAX_SCRYPT_WORK).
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
