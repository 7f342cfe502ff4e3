//! What can go wrong with a volume.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs::config::ConfigError;
use cryptfs_format::header::{HeaderCap, HeaderDamage, Shortfall, SlotLabel, WrapError};
use cryptfs_format::kdf::OutOfMemory;

use crate::KeyName;

/// Why a volume could not be created, unlocked or changed.
///
/// `dir` is the volume's folder, `path` its header and `name` the key that was asked for, unless a field says otherwise.
/// The caller words each variant for people.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
#[expect(missing_docs, reason = "the common fields are described above")]
pub enum Error {
    /// The folder is absent, or has neither this key's header nor stored names that suggest a lost one.
    NoVolume {
        dir: PathBuf,
        /// The key that was asked for, if the folder exists.
        name: Option<KeyName>,
        /// The keys that are there. `None` is the one without a name.
        keys: Vec<Option<KeyName>>,
    },
    /// There is neither header nor spare, though stored names or the caller say there should be.
    HeaderMissing {
        path: PathBuf,
        name: Option<KeyName>,
        /// The keys that are there, unless the header is an outside one.
        keys: Vec<Option<KeyName>>,
    },
    /// A sync tool has renamed the header and its spare, and left only conflict copies.
    HeaderInConflict { path: PathBuf },
    /// Neither the header nor its spare is usable.
    HeaderDamaged {
        /// The header, or its spare if only that exists.
        path: PathBuf,
        fault: HeaderFault,
    },
    /// The folder is no volume, but its storage ignores case, and another file answers to the header's name.
    NameTaken {
        /// The header or its spare.
        path: PathBuf,
        /// The name that differs from it only in case.
        by: OsString,
    },
    /// The header belongs to a later format.
    NewerFormat { path: PathBuf, format: u64 },
    /// The header is sound, but uses something that a later version added.
    Unsupported {
        path: PathBuf,
        /// The name of the field or cipher. It is the storage's text, and may hold any character.
        feature: String,
    },
    /// The header is sound, but asks for more work than the format allows.
    OverCap { path: PathBuf, cap: HeaderCap },
    /// The passphrase opens no slot.
    WrongPassphrase { path: PathBuf },
    /// The recovery key is well formed, but fits neither the header nor a stored name.
    WrongRecoveryKey {
        dir: PathBuf,
        /// The header that it does fit, if that is another key's in the folder.
        fits: Option<PathBuf>,
    },
    /// An outside header's key opens none of the folder's stored names. Or the spare has another key than
    /// the header, and most stored names do not open with the header's.
    ForeignHeader { path: PathBuf, dir: PathBuf },
    /// The folder has a sound header of each format, and the caller has named neither.
    TwoFormats { dir: PathBuf },
    /// Some of the files are in one form and some in another, until the move is finished.
    Moving {
        dir: PathBuf,
        /// `None` if the marker cannot be read.
        kind: Option<cryptfs_format::marker::MoveKind>,
    },
    /// The header is no longer that of the key, which was unlocked before a wait.
    KeyChanged { dir: PathBuf },
    /// The key reads the volume, but is not safe to write it with.
    ReadOnlyKey { dir: PathBuf, doubt: Doubt },
    /// The folder is a gocryptfs volume, and only a native one will do.
    NotNative { dir: PathBuf },
    /// Another program keeps the header locked, or has changed it during an edit.
    HeaderBusy {
        /// The header or its spare.
        path: PathBuf,
    },
    /// The slots gave no key, or were not changed.
    Slots { path: PathBuf, cause: SlotError },
    /// A gocryptfs volume cannot be opened.
    Gocryptfs {
        /// The config or the folder.
        path: PathBuf,
        cause: GocryptfsError,
    },
    /// A new volume would land on an existing one.
    VolumeExists {
        /// The header, spare or stored name that shows it.
        found: PathBuf,
    },
    /// A new volume's folder holds other files, such as `example`.
    NotEmpty { dir: PathBuf, example: OsString },
    /// Deriving a key from a passphrase takes more bytes of memory than there are.
    OutOfMemory { needed: u64 },
    /// The system refused to read or write `path`, which may be any file or folder.
    Io { path: PathBuf, source: io::Error },
}

/// Why one copy of the header is of no use.
#[derive(Debug, thiserror::Error)]
pub enum HeaderFault {
    /// There is no such file.
    #[error("it is missing")]
    Missing,
    /// It is a folder, a pipe or a device.
    #[error("it is not a regular file")]
    NotAFile,
    /// Reading it failed.
    #[error("it cannot be read: {0}")]
    Unreadable(io::Error),
    /// Its contents are not as they were written.
    #[error(transparent)]
    Damaged(HeaderDamage),
    /// Its checksum fits and its MAC does not, so it was changed on purpose.
    #[error("it does not authenticate")]
    NotAuthentic,
}

/// What went wrong with a header's slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SlotError {
    /// The key files and identities open no slot.
    WrongKeys {
        /// Whether a slot takes a passphrase with its key file.
        has_pair: bool,
    },
    /// No slot takes a passphrase alone, and nothing else was given.
    NoPassphraseSlot,
    /// Too few holders of a split slot have come together.
    TooFew(Shortfall),
    /// A plugin failed to unwrap the key, with this message.
    PluginFailed(String),
    /// The key could not be wrapped for the slot with this label. A new slot has none yet.
    Wrap(Option<SlotLabel>, WrapError),
    /// A slot has this label already.
    LabelTaken(SlotLabel),
    /// This slot has the same public key already.
    AlreadyMember(SlotLabel),
    /// No other slot would be left.
    LastSlot(SlotLabel),
    /// Another slot would take the header past this cap.
    Full(HeaderCap),
    /// This slot was added, changed or removed while the command ran.
    SlotChanged(SlotLabel),
    /// The header is of another master key than the one at hand.
    OtherKey,
}

/// Why a gocryptfs volume cannot be opened. Each is about the config, unless it says otherwise.
#[derive(Debug)]
pub enum GocryptfsError {
    /// There is no such file.
    ConfigMissing,
    /// It is a folder, a pipe or a device.
    ConfigNotAFile,
    /// It is damaged, or asks for what this program cannot do.
    Config(ConfigError),
    /// No passphrase opens it.
    Fido2,
    /// The passphrase does not open it, which damage can cause too.
    WrongPassphrase,
    /// Likewise, and what was given has the form of a master key.
    MasterKeyForPassphrase,
    /// The stored files contradict its key or its settings.
    ForeignConfig,
    /// It is kept elsewhere, and nothing stored shows that it is this folder's.
    UnprovenConfig,
    /// The folder holds the clear files of `gocryptfs -reverse`.
    Reverse,
    /// The folder's own IV is missing or damaged.
    RootIv,
    /// The master key opens nothing in the folder.
    WrongMasterKey,
    /// Nothing was found in the folder to try a master key on.
    UnprovenMasterKey,
}

/// Why a key that reads a volume is not safe to write it with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The config is lost or contradicted, and the stored names do not show from which length on they are hashed.
    NameLimit,
    /// Most of what the key was tried on did not open.
    MixedKeys,
    /// The config is kept elsewhere, and so few names open with its key that it could be chance.
    FewNames,
    /// The config says that names are plain, and the stored ones look encrypted.
    EncryptedNames,
}

impl Error {
    /// For `map_err`: an [`Error::Io`] about `path`.
    pub fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |source| Self::Io { path: path.into(), source: source.into() }
    }
}

impl SlotError {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error::Slots { path: path.into(), cause: self }
    }
}

impl GocryptfsError {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error::Gocryptfs { path: path.into(), cause: self }
    }
}

impl From<OutOfMemory> for Error {
    fn from(OutOfMemory { needed }: OutOfMemory) -> Self {
        Self::OutOfMemory { needed }
    }
}
