//! Changing the passphrase in a gocryptfs config.

use std::path::PathBuf;

use cryptfs_format::gocryptfs::config::MAX_LEN;
use cryptfs_format::kdf::OutOfMemory;

use crate::diagnostic::{Diagnostic, Result, escape};
use crate::gocryptfs::{ConfigFile, RawPassphrase};
use crate::header::replace_config;
use crate::unlock::KeyOrigin;
use crate::{Key, LockedVolume, ReadKey, WriteKey, memory};

/// Added to the name of the old config, with a number.
const BEFORE_PASSWD: &str = "before-passwd-";
const RESTORE: &str = "restore the volume's own config from a backup; without one, mount it with --recovery-key, \
                       and copy the files into a new volume";

/// A config that can take a new passphrase.
pub struct ConfigChange<'a>(&'a ConfigFile);

impl<'a> ConfigChange<'a> {
    /// Makes the checks that need no secret. `volume` must be of gocryptfs.
    pub fn of(volume: &'a LockedVolume) -> Result<Self> {
        // A master key opens a volume whose config is lost, but the flags in that cannot all be worked out.
        let config = volume.config().ok_or_else(|| {
            let dir = escape(volume.location().dir());
            Diagnostic::new(format!("{dir} has no usable gocryptfs config to put a passphrase in"), RESTORE)
        })?;
        if config.parsed.needs_fido2() {
            return Err(Diagnostic::new(
                format!(
                    "the gocryptfs config {} takes a FIDO2 token, and no passphrase",
                    escape(&config.path)
                ),
                "to have a passphrase, migrate it with `cryptfs encrypt --recovery-key`",
            ));
        }
        let needed = config.parsed.memory();
        if memory::has(needed) { Ok(Self(config)) } else { Err(OutOfMemory { needed }.into()) }
    }

    /// Refuses a key that the config's flags do not fit, or that the stored files leave in doubt.
    pub fn check(&self, key: &ReadKey) -> Result<()> {
        self.own_key(key).and_then(|_| key.check_no_doubt())
    }

    /// Replaces the config atomically and durably. Fails if it has changed since it was read.
    ///
    /// Nothing shows that a master key which the user gave is the one in the config, which could be the only way to other
    /// files. So the old config is kept then, and this gives its path.
    pub fn write(&self, key: &WriteKey, passphrase: &RawPassphrase) -> Result<Option<PathBuf>> {
        let ConfigFile { path, parsed, .. } = self.0;
        let changed = parsed.with_passphrase(&self.own_key(key)?.master, passphrase.bytes())?;
        // A longer salt than the old one could take the file past the limit.
        if changed.len() > MAX_LEN {
            let line = format!("the gocryptfs config {} would be over {} KiB", escape(path), MAX_LEN >> 10);
            return Err(Diagnostic::new(line, "take out the fields that gocryptfs has not written"));
        }
        let keep_as = (key.origin() == KeyOrigin::User).then_some(BEFORE_PASSWD);
        replace_config(key.location(), path, parsed.bytes(), &changed, keep_as)
    }

    fn own_key<'k>(&self, key: &'k ReadKey) -> Result<&'k cryptfs_format::gocryptfs::Key> {
        match key.key() {
            Key::Gocryptfs(key) if key.settings == self.0.settings() => Ok(key),
            _ => Err(Diagnostic::new(
                format!(
                    "the flags in the gocryptfs config {} do not fit the stored files",
                    escape(&self.0.path)
                ),
                RESTORE,
            )),
        }
    }
}
