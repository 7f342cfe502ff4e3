//! Reading a config, and making sure that the key in it is the folder's.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs::config::{Config, ConfigError, FILE_NAME, MAX_LEN, UnlockError};
use cryptfs_format::gocryptfs::{Key, Settings};
use lowerfs::GivenPath;

use super::RawPassphrase;
use super::evidence::{Evidence, Fit, LARGE_SAMPLE};
use super::names::{RootSample, has_ivs};
use crate::{Doubt, Error, Format, GocryptfsError, Location, memory};

/// What `gocryptfs -reverse` keeps among the clear files.
pub(crate) const REVERSE_CONFIG: &str = ".gocryptfs.reverse.conf";

/// How many entries are looked at for a config that lies in the folder. It needs no proof.
const SMALL_SAMPLE: usize = 1000;
/// How many files must fail, with none that opens, before damage is the less likely cause.
const MANY_FAILURES: u32 = 8;

/// A config that parses.
#[derive(Debug)]
pub struct ConfigFile {
    path: PathBuf,
    parsed: Config,
    relation: Relation,
}

/// How a config relates to the one in the volume's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Relation {
    /// It is that one, or a copy of it.
    Own,
    /// The folder has none.
    Outside,
    /// The folder has another.
    Competing,
}

/// Whether the file is JSON, as no native header and no ciphertext is.
pub(crate) fn is_config(path: GivenPath<'_>) -> bool {
    matches!(path.read_small(MAX_LEN), Ok(Some(bytes)) if bytes.trim_ascii_start().starts_with(b"{"))
}

impl ConfigFile {
    /// Reads the config of the volume at `location`.
    pub fn load(location: &Location) -> Result<Self, Error> {
        let read = |path: &Path| location.resolve(path).read_small(MAX_LEN);
        let path = location.header_path_in(Format::Gocryptfs);
        let bytes = match read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(GocryptfsError::ConfigMissing.at(&path));
            }
            read => {
                read.map_err(Error::at(&path))?.ok_or_else(|| GocryptfsError::ConfigNotAFile.at(&path))?
            }
        };
        let parsed = Config::parse(&bytes).map_err(|error| GocryptfsError::Config(error).at(&path))?;
        let relation = match location.outside_header().map(|_| read(&location.dir().join(FILE_NAME))) {
            None => Relation::Own,
            Some(Ok(Some(own))) if own == bytes => Relation::Own,
            Some(Ok(Some(own))) if Config::parse(&own).is_ok() => Relation::Competing,
            Some(_) => Relation::Outside,
        };
        Ok(Self { path, parsed, relation })
    }

    /// Fails if no passphrase could open it here.
    pub(crate) fn for_passphrase(location: &Location) -> Result<Self, Error> {
        let config = Self::load(location)?;
        if config.parsed.needs_fido2() {
            return Err(GocryptfsError::Fido2.at(&config.path));
        }
        let needed = config.parsed.memory();
        if memory::has(needed) { Ok(config) } else { Err(Error::OutOfMemory { needed }) }
    }

    /// A master key can do without a config, but must not override one that this program does not understand.
    pub(crate) fn for_master_key(location: &Location) -> Result<Option<Self>, Error> {
        match Self::load(location) {
            Err(
                error @ Error::Gocryptfs {
                    cause: GocryptfsError::Config(ConfigError::UnknownFlag(_) | ConfigError::Version(_)),
                    ..
                },
            ) => Err(error),
            loaded => Ok(loaded.ok()),
        }
    }

    /// What its flags say.
    pub fn settings(&self) -> Settings {
        self.parsed.settings()
    }

    pub(crate) fn unlock(&self, passphrase: &RawPassphrase) -> Result<Key, Error> {
        self.parsed.unlock(passphrase.bytes()).map_err(|error| match error {
            UnlockError::WrongPassphrase if passphrase.looks_like_master_key() => {
                GocryptfsError::MasterKeyForPassphrase.at(&self.path)
            }
            UnlockError::WrongPassphrase => GocryptfsError::WrongPassphrase.at(&self.path),
            UnlockError::NeedsFido2 => GocryptfsError::Fido2.at(&self.path),
            UnlockError::OutOfMemory(cause) => cause.into(),
        })
    }

    /// Refuses the config's `key` if it is not the folder's. Gives the reason not to write, if there is one.
    pub(crate) fn match_to_root(&self, root: RootSample<'_>, key: &Key) -> Result<Option<Doubt>, Error> {
        let doubt = self.judge(root, key).map_err(|cause| cause.at(&self.path))?;
        Ok(doubt.or_else(|| root.doubt_plain_names(key.settings)))
    }

    /// The folder's own config is accepted unless many files contradict it, since damage must not lock
    /// its owner out. Any other config is accepted only if nothing does.
    fn judge(&self, root: RootSample<'_>, key: &Key) -> Result<Option<Doubt>, GocryptfsError> {
        let is_own = self.relation == Relation::Own;
        let evidence =
            Evidence::gather(root.dir, &key.master, if is_own { SMALL_SAMPLE } else { LARGE_SAMPLE });
        match evidence.fit(root, key) {
            Fit::Contradicted => Err(GocryptfsError::ForeignConfig),
            Fit::Minority if !is_own => Ok(Some(Doubt::MixedKeys)),
            Fit::Proven | Fit::Minority | Fit::NamesOpen => Ok(None),
            Fit::NamesMayOpen { sealed: 0 } => Ok((!is_own).then_some(Doubt::FewNames)),
            Fit::NamesMayOpen { sealed } if is_own && sealed < MANY_FAILURES => Ok(Some(Doubt::MixedKeys)),
            Fit::NamesMayOpen { .. } => Err(GocryptfsError::ForeignConfig),
            Fit::NothingOpens { sealed: 0, names: 0 } => {
                // Only where folders have IVs does an empty volume look like one.
                let is_blank = evidence.is_complete && (!evidence.has_clear_files || has_ivs(key.settings));
                if is_own || (is_blank && self.relation == Relation::Outside) {
                    Ok(None)
                } else {
                    Err(GocryptfsError::UnprovenConfig)
                }
            }
            Fit::NothingOpens { sealed, names }
                if !is_own || sealed >= MANY_FAILURES || sealed.min(names) > 0 =>
            {
                Err(GocryptfsError::ForeignConfig)
            }
            Fit::NothingOpens { sealed, names } => Ok((sealed + names > 1).then_some(Doubt::MixedKeys)),
        }
    }
}
