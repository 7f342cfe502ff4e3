//! A volume's key, in either format.

use cryptfs_format::gocryptfs::{self, Names, Settings};
use cryptfs_format::{MasterKey, VolumeKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// How a volume is stored. A move's marker has these numbers, and `cryptfs status` these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
pub enum Format {
    /// Cryptfs's own.
    #[strum(serialize = "cryptfs")]
    Native = 0,
    /// Format 2 of gocryptfs.
    #[strum(serialize = "gocryptfs")]
    Gocryptfs = 1,
}

/// What a volume's stored names look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Naming {
    /// Encrypted in the native format.
    Native,
    /// Encrypted by gocryptfs.
    Gocryptfs,
    /// Like any others: gocryptfs's `-plaintextnames`.
    Plain,
}

impl Naming {
    pub(crate) fn of(settings: Settings) -> Self {
        if settings.names == Names::Plain { Self::Plain } else { Self::Gocryptfs }
    }
}

/// Everything needed to read and write a volume's files.
#[derive(Clone, Debug)]
pub enum Key {
    /// Of a native volume.
    Native(VolumeKey),
    /// Of a gocryptfs volume.
    Gocryptfs(gocryptfs::Key),
}

impl Key {
    /// The format that it is for.
    pub fn format(&self) -> Format {
        match self {
            Self::Native(_) => Format::Native,
            Self::Gocryptfs(_) => Format::Gocryptfs,
        }
    }

    /// The cipher for file contents.
    pub fn cipher_name(&self) -> &'static str {
        match self {
            Self::Native(key) => key.cipher.into(),
            Self::Gocryptfs(key) => key.settings.cipher.into(),
        }
    }

    /// Tells master keys apart, and is no secret.
    pub fn fingerprint(&self) -> [u8; 16] {
        self.master().fingerprint()
    }

    /// The key of a native volume.
    pub fn native(&self) -> Option<&VolumeKey> {
        match self {
            Self::Native(key) => Some(key),
            Self::Gocryptfs(_) => None,
        }
    }

    /// The master key, without the settings.
    pub fn master(&self) -> &MasterKey {
        match self {
            Self::Native(key) => &key.master,
            Self::Gocryptfs(key) => &key.master,
        }
    }

    /// Equal exactly if the format, the master key and all settings are. It is no secret, and so no proof
    /// that its bearer has the key.
    pub fn identity(&self) -> [u8; 32] {
        match self {
            Self::Native(key) => key.identity(),
            Self::Gocryptfs(key) => key.identity(),
        }
    }

    /// What its stored names look like.
    pub fn naming(&self) -> Naming {
        match self {
            Self::Native(_) => Naming::Native,
            Self::Gocryptfs(key) => Naming::of(key.settings),
        }
    }

    /// The key as bytes, for another process or for a move's marker.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let tag = &[self.format() as u8][..];
        Zeroizing::new(match self {
            Self::Native(key) => [tag, &key.to_bytes()].concat(),
            Self::Gocryptfs(key) => [tag, &key.to_bytes()].concat(),
        })
    }

    /// The key that [`to_bytes`](Self::to_bytes) gave these bytes for.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&tag, rest) = bytes.split_first()?;
        match Format::from_repr(tag.into())? {
            Format::Native => VolumeKey::from_bytes(rest).map(Self::Native),
            Format::Gocryptfs => gocryptfs::Key::from_bytes(rest).map(Self::Gocryptfs),
        }
    }
}
