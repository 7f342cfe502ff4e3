//! Reading a config, and making sure that the key in it is the folder's.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs::config::{Config, ConfigError, FILE_NAME, MAX_LEN, UnlockError};
use cryptfs_format::gocryptfs::{Key, Settings};
use cryptfs_format::kdf::OutOfMemory;
use lowerfs::GivenPath;

use super::RawPassphrase;
use super::evidence::{Evidence, Fit, LARGE_SAMPLE};
use super::names::{RootSample, has_ivs};
use crate::diagnostic::{Cause, Diagnostic, NOT_A_FILE, Result, WRONG_KEY, escape};
use crate::{Format, Location, memory};

/// What `gocryptfs -reverse` keeps among the clear files.
pub(crate) const REVERSE_CONFIG: &str = ".gocryptfs.reverse.conf";

/// How many entries are looked at for a config that lies in the folder. It needs no proof.
const SMALL_SAMPLE: usize = 1000;
/// How many files must fail, with none that opens, before damage is the less likely cause.
const MANY_FAILURES: u32 = 8;

const UNPROVEN: &str = "check the folder and --header; if both are right, store a first file with gocryptfs";

/// A config that parses.
#[derive(Debug)]
pub struct ConfigFile {
    pub(crate) path: PathBuf,
    pub(crate) parsed: Config,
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
    pub fn load(location: &Location) -> Result<Self> {
        let read = |path: &Path| location.resolve(path).read_small(MAX_LEN);
        let path = location.header_path_in(Format::Gocryptfs);
        let bytes = match read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(missing_config(&path));
            }
            read => read.map_err(Diagnostic::at(&path))?.ok_or_else(|| {
                Diagnostic::new(
                    format!("the gocryptfs config {} is not a regular file", escape(&path)),
                    NOT_A_FILE,
                )
            })?,
        };
        let parsed = Config::parse(&bytes).map_err(|error| unusable_config(&path, &error))?;
        let relation = match location.outside_header().map(|_| read(&location.dir().join(FILE_NAME))) {
            None => Relation::Own,
            Some(Ok(Some(own))) if own == bytes => Relation::Own,
            Some(Ok(Some(own))) if Config::parse(&own).is_ok() => Relation::Competing,
            Some(_) => Relation::Outside,
        };
        Ok(Self { path, parsed, relation })
    }

    /// Fails if no passphrase could open it here.
    pub(crate) fn for_passphrase(location: &Location) -> Result<Self> {
        let config = Self::load(location)?;
        if config.parsed.needs_fido2() {
            return Err(needs_fido2(&config.path));
        }
        let needed = config.memory();
        if memory::has(needed) { Ok(config) } else { Err(OutOfMemory { needed }.into()) }
    }

    /// A master key can do without a config, but must not override one that this program does not understand.
    pub(crate) fn for_master_key(location: &Location) -> Result<Option<Self>> {
        match Self::load(location) {
            Err(error) if matches!(error.cause, Some(Cause::UnknownFormat)) => Err(error),
            loaded => Ok(loaded.ok()),
        }
    }

    /// What its flags say.
    pub fn settings(&self) -> Settings {
        self.parsed.settings()
    }

    /// The bytes of memory that scrypt fills to try a passphrase.
    pub fn memory(&self) -> u64 {
        self.parsed.memory()
    }

    pub(crate) fn unlock(&self, passphrase: &RawPassphrase) -> Result<Key> {
        self.parsed.unlock(passphrase.bytes()).map_err(|error| match error {
            UnlockError::WrongPassphrase if passphrase.looks_like_master_key() => Diagnostic::new(
                format!("wrong passphrase for {}: this looks like a master key", escape(&self.path)),
                "pass --recovery-key to give a master key",
            )
            .with_code(WRONG_KEY),
            UnlockError::WrongPassphrase => Diagnostic::new(
                format!("wrong passphrase for {}", escape(&self.path)),
                "try again (spaces count, also at the line's end); a damaged config looks the same, \
             so restore it from a backup, or pass --recovery-key and give the master key",
            )
            .with_code(WRONG_KEY),
            UnlockError::NeedsFido2 => needs_fido2(&self.path),
            UnlockError::OutOfMemory(cause) => cause.into(),
        })
    }

    /// Refuses the config's `key` if it is not the folder's. Gives the reason not to write, if there is one.
    pub(crate) fn match_to_root(&self, root: RootSample<'_>, key: &Key) -> Result<Option<Diagnostic>> {
        let doubt = self.judge(root, key)?;
        Ok(doubt.or_else(|| root.doubt_plain_names(key.settings)))
    }

    /// The folder's own config is accepted unless many files contradict it, since damage must not lock
    /// its owner out. Any other config is accepted only if nothing does.
    fn judge(&self, root: RootSample<'_>, key: &Key) -> Result<Option<Diagnostic>> {
        let is_own = self.relation == Relation::Own;
        let evidence =
            Evidence::gather(root.dir, &key.master, if is_own { SMALL_SAMPLE } else { LARGE_SAMPLE });
        match evidence.fit(root, key) {
            Fit::Contradicted => Err(foreign_config(&self.path)),
            Fit::Minority if !is_own => Ok(Some(mixed_keys())),
            Fit::Proven | Fit::Minority | Fit::NamesOpen => Ok(None),
            Fit::NamesMayOpen { sealed: 0 } => Ok((!is_own).then(|| {
                Diagnostic::new("too little is stored to show that this config is its own", UNPROVEN)
            })),
            Fit::NamesMayOpen { sealed } if is_own && sealed < MANY_FAILURES => Ok(Some(mixed_keys())),
            Fit::NamesMayOpen { .. } => Err(foreign_config(&self.path)),
            Fit::NothingOpens { sealed: 0, names: 0 } => {
                // Only where folders have IVs does an empty volume look like one.
                let is_blank = evidence.is_complete && (!evidence.has_clear_files || has_ivs(key.settings));
                if is_own || (is_blank && self.relation == Relation::Outside) {
                    Ok(None)
                } else {
                    Err(Diagnostic::new(
                        format!(
                            "nothing in this folder shows that the gocryptfs config {} belongs to it",
                            escape(&self.path)
                        ),
                        UNPROVEN,
                    ))
                }
            }
            Fit::NothingOpens { sealed, names }
                if !is_own || sealed >= MANY_FAILURES || sealed.min(names) > 0 =>
            {
                Err(foreign_config(&self.path))
            }
            Fit::NothingOpens { sealed, names } => Ok((sealed + names > 1).then(mixed_keys)),
        }
    }
}

fn missing_config(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("this is a gocryptfs volume, and its config {} is missing", escape(path)),
        "name the volume's top folder, name the config with --header, restore it from a backup, \
             or pass --recovery-key and give the master key",
    )
    .with_cause(Cause::ConfigMissing)
}

fn needs_fido2(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the gocryptfs config {} needs a FIDO2 token, which this program cannot use", escape(path)),
        "pass --recovery-key and give the master key, or mount it with gocryptfs",
    )
}

fn foreign_config(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the gocryptfs config {} does not belong to the files in this folder", escape(path)),
        "check the folder and --header, restore the config from a backup, \
             or pass --recovery-key and give the master key",
    )
}

/// A reason not to write with a key.
pub(super) fn mixed_keys() -> Diagnostic {
    Diagnostic::new(
        "most of the files that were tried do not open with this key",
        "check that the key is this volume's; `cryptfs check` names the files that it does not open",
    )
}

fn unusable_config(path: &Path, fault: &ConfigError) -> Diagnostic {
    use ConfigError::*;
    let path = escape(path);
    let message = match fault {
        UnknownFlag(flag) => {
            format!(
                "the gocryptfs config {path} has the feature flag {flag:?}, which this program does not know"
            )
        }
        _ => format!("cannot use the gocryptfs config {path}: {fault}"),
    };
    let hint = match fault {
        UnknownFlag(_) | Version(3..) => "use gocryptfs, or install a newer version of Cryptfs",
        Version(_) | MissingFlag(_) => {
            "if a gocryptfs before 0.7 made it, copy the files out with that version; else restore it from a backup"
        }
        _ => "restore it from a backup, or pass --recovery-key and give the master key",
    };
    let cause = matches!(fault, UnknownFlag(_) | Version(_)).then_some(Cause::UnknownFormat);
    Diagnostic { cause, ..Diagnostic::new(message, hint) }
}
