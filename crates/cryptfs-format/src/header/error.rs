//! Why a header cannot be read or unlocked.

use crate::kdf::OutOfMemory;

/// Why some bytes are no usable header.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    /// It is not as it was written, so its spare may serve.
    #[error(transparent)]
    Damaged(HeaderDamage),
    /// It belongs to a later format.
    #[error("it is of format {0}")]
    NewerFormat(u64),
    /// It is undamaged, but has a field or cipher of this name, which this version does not know.
    #[error("it uses {0:?}, which is unknown to this version")]
    Unsupported(String),
    /// It is undamaged, but asks for more than the format allows.
    #[error("it exceeds the cap on {0}")]
    OverCap(HeaderCap),
}

/// What is wrong with a damaged header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderDamage {
    /// It is longer than [`MAX_LEN`](super::MAX_LEN), or has far more values than a header needs.
    #[error("it is too large")]
    TooLarge,
    /// It is not TOML, or has a kind of value that no header has.
    #[error("it does not parse")]
    Syntax,
    /// It does not parse, and has the NULs of UTF-16.
    #[error("it looks like UTF-16 without a byte order mark, and must be saved as UTF-8")]
    UnmarkedUtf16,
    /// The checksum is missing or does not match.
    #[error("its checksum does not match")]
    Checksum,
    /// This field is missing or has no valid value.
    #[error("its field `{0}` is missing or invalid")]
    Field(&'static str),
}

/// A limit on the work that a header can cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderCap {
    /// [`MAX_SLOTS`](super::MAX_SLOTS).
    #[error("slots")]
    Slots,
    /// [`Cost::MAX_MEMORY_KIB`](crate::kdf::Cost::MAX_MEMORY_KIB).
    #[error("Argon2 memory")]
    Memory,
    /// [`Cost::MAX_PASSES`](crate::kdf::Cost::MAX_PASSES).
    #[error("Argon2 passes")]
    Passes,
    /// [`Cost::MAX_LANES`](crate::kdf::Cost::MAX_LANES).
    #[error("Argon2 lanes")]
    Lanes,
    /// [`Cost::MAX_WORK_KIB`](crate::kdf::Cost::MAX_WORK_KIB).
    #[error("total Argon2 work")]
    Work,
    /// [`MAX_LEN`](super::MAX_LEN), less the room that a change of the master key may need.
    #[error("size")]
    Size,
}

/// Why a key could not be wrapped for a slot.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WrapError {
    /// The slot is a later version's.
    #[error("its kind is unknown")]
    UnknownKind,
    /// Its recipient does not unseal, or is none that age takes.
    #[error("its recipient is invalid")]
    BadRecipient,
    /// The result is past the cap on a wrapped key, or on the header.
    #[error("the wrapped key is too large")]
    TooLarge,
    /// The program of this name is not installed.
    #[error("{0} is missing")]
    PluginMissing(String),
    /// A plugin failed, in these words.
    #[error("{0}")]
    PluginFailed(String),
}

/// Why a secret gave no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnlockError {
    /// Every slot was tried, and it opens none.
    #[error("the passphrase opens no slot")]
    WrongPassphrase,
    /// Someone without the key changed the header and its checksum.
    #[error("the header does not authenticate")]
    NotAuthentic,
    /// A slot that it might open could not be tried.
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}
