//! Why a gocryptfs volume cannot be opened, or can only be read.

use cryptfs_format::gocryptfs::config::ConfigError;

/// Why a gocryptfs volume cannot be opened. Each is about the config, unless it says otherwise.
#[derive(Debug, thiserror::Error)]
pub enum GocryptfsError {
    /// There is no such file.
    #[error("the config is missing")]
    ConfigMissing,
    /// It is a folder, a pipe or a device.
    #[error("the config is not a regular file")]
    ConfigNotAFile,
    /// It is damaged, or asks for what this program cannot do.
    #[error(transparent)]
    Config(ConfigError),
    /// No passphrase opens it.
    #[error("a FIDO2 token guards the key")]
    Fido2,
    /// The passphrase does not open it, which damage can cause too.
    #[error("wrong passphrase")]
    WrongPassphrase,
    /// Likewise, and what was given has the form of a master key.
    #[error("a master key was given as the passphrase")]
    MasterKeyForPassphrase,
    /// The stored files contradict its key or its settings.
    #[error("the config does not fit the stored files")]
    ForeignConfig,
    /// It is kept elsewhere, and nothing stored shows that it is this folder's.
    #[error("nothing ties the config to the folder")]
    UnprovenConfig,
    /// The folder holds the clear files of `gocryptfs -reverse`.
    #[error("the folder is for reverse mode")]
    Reverse,
    /// The folder's own IV is missing or damaged.
    #[error("the root has no sound IV")]
    RootIv,
    /// The master key opens nothing in the folder.
    #[error("wrong master key")]
    WrongMasterKey,
    /// Nothing was found in the folder to try a master key on.
    #[error("nothing can prove the master key")]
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
