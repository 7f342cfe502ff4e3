//! Why a gocryptfs volume cannot be opened, or can only be read.

use cryptfs_format::gocryptfs::config::ConfigError;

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
