//! Reading a config, and making sure that the key in it is the folder's.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs::config::{self, ConfigError, FILE_NAME, UnlockError};
use cryptfs_format::gocryptfs::{self as format, Settings};
use rustix::fs::CWD;

use super::evidence::{Evidence, Fit, THOROUGH};
use super::{Doubt, Passphrase, Refusal, names};
use crate::disk::{Links, read_regular};
use crate::{Error, Format, Key, Location, Unlocked, disk, memory};

/// What `gocryptfs -reverse` keeps among the clear files.
pub const REVERSE_CONFIG: &str = ".gocryptfs.reverse.conf";

/// How many entries are looked at for a config that lies in the folder. It needs no proof.
const BRIEF: usize = 1000;
/// How many files must fail, with none that opens, before damage is the less likely cause.
const MANY: u32 = 8;

/// A config that parses.
#[derive(Debug)]
pub struct Config {
    path: PathBuf,
    parsed: config::Config,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// It is the one in the folder, or a copy of that.
    Own,
    /// The folder has none.
    Outside,
    /// The folder has another.
    Rival,
}

/// Whether the file is JSON, as no native header and no ciphertext is.
pub fn is_config(path: &Path) -> bool {
    matches!(read(path), Ok(Some(bytes)) if bytes.trim_ascii_start().starts_with(b"{"))
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    read_regular(CWD, path, Links::Follow, config::MAX_LEN)
}

impl Config {
    pub fn load(location: &Location) -> Result<Self, Error> {
        let path = location.header_path_in(Format::Gocryptfs);
        let bytes = match read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Refusal::ConfigMissing.at(&path)),
            read => read.map_err(Error::at(&path))?.ok_or_else(|| Refusal::ConfigNotAFile.at(&path))?,
        };
        let parsed = config::Config::parse(&bytes).map_err(|error| Refusal::Config(error).at(&path))?;
        let standing = match location.header.as_ref().map(|_| read(&location.dir.join(FILE_NAME))) {
            None => Standing::Own,
            Some(Ok(Some(own))) if own == bytes => Standing::Own,
            Some(Ok(Some(own))) if config::Config::parse(&own).is_ok() => Standing::Rival,
            Some(_) => Standing::Outside,
        };
        Ok(Self { path, parsed, standing })
    }

    /// Fails if no passphrase could open it here.
    pub fn for_passphrase(location: &Location) -> Result<Self, Error> {
        let config = Self::load(location)?;
        if config.parsed.needs_fido2() {
            return Err(Refusal::Fido2.at(&config.path));
        }
        let needed = config.parsed.memory();
        if memory::has(needed) { Ok(config) } else { Err(Error::OutOfMemory { needed }) }
    }

    /// A master key can do without a config, but must not override one that this program does not understand.
    pub fn for_master_key(location: &Location) -> Result<Option<Self>, Error> {
        match Self::load(location) {
            Err(
                error @ Error::Gocryptfs {
                    refusal: Refusal::Config(ConfigError::UnknownFlag(_) | ConfigError::Version(_)),
                    ..
                },
            ) => Err(error),
            loaded => Ok(loaded.ok()),
        }
    }

    pub fn settings(&self) -> Settings {
        self.parsed.settings()
    }

    pub fn unlock(&self, dir: &Path, passphrase: &Passphrase) -> Result<Unlocked, Error> {
        let key = self.parsed.unlock(passphrase.bytes()).map_err(|error| match error {
            UnlockError::WrongPassphrase if passphrase.looks_like_master_key() => {
                Refusal::MasterKeyForPassphrase.at(&self.path)
            }
            UnlockError::WrongPassphrase => Refusal::WrongPassphrase.at(&self.path),
            UnlockError::NeedsFido2 => Refusal::Fido2.at(&self.path),
            UnlockError::OutOfMemory(cause) => cause.into(),
        })?;
        let root = disk::open_root(dir)?;
        let doubt = self.judge(&root, &key).map_err(|refusal| refusal.at(&self.path))?;
        let doubt = doubt.or_else(|| names::doubt_plain(&root, key.settings));
        Ok(Unlocked { key: Key::Gocryptfs(key), doubt })
    }

    /// The folder's own config is believed until much speaks against it, since damage must not lock
    /// its owner out. Another is believed only while nothing does.
    fn judge(&self, root: &std::fs::File, key: &format::Key) -> Result<Option<Doubt>, Refusal> {
        let is_own = self.standing == Standing::Own;
        let evidence = Evidence::gather(root, &key.master, if is_own { BRIEF } else { THOROUGH });
        match evidence.fit(root, key) {
            Fit::Contradicted => Err(Refusal::ForeignConfig),
            Fit::Minority if !is_own => Ok(Some(Doubt::MixedKeys)),
            Fit::Proven | Fit::Minority | Fit::NamesOpen => Ok(None),
            Fit::NamesMayOpen { sealed: 0 } => Ok((!is_own).then_some(Doubt::FewNames)),
            Fit::NamesMayOpen { sealed } if is_own && sealed < MANY => Ok(Some(Doubt::MixedKeys)),
            Fit::NamesMayOpen { .. } => Err(Refusal::ForeignConfig),
            Fit::NothingOpens { sealed: 0, names: 0 } => {
                // Only where folders have IVs does an empty volume look like one.
                let is_blank =
                    evidence.is_complete && (!evidence.has_clear_files || names::has_ivs(key.settings));
                if is_own || (is_blank && self.standing == Standing::Outside) {
                    Ok(None)
                } else {
                    Err(Refusal::UnprovenConfig)
                }
            }
            Fit::NothingOpens { sealed, names } if !is_own || sealed >= MANY || sealed.min(names) > 0 => {
                Err(Refusal::ForeignConfig)
            }
            Fit::NothingOpens { sealed, names } => Ok((sealed + names > 1).then_some(Doubt::MixedKeys)),
        }
    }
}
