//! `cryptfs unlock`. The passphrase stays in this process, and the daemon is shown the key.

use std::path::Path;

use cryptfs_volume::{Locked, Passphrase, RecoveryKey, Secrets, Unlocked, gocryptfs};

use crate::args::Unlock;
use crate::control::Purpose;
use crate::control::reach::{Found, Reached};
use crate::error::{Error, Result};
use crate::secret::Source;

/// Unlocks a view, or adds the caller to those who have.
pub fn run(args: &Unlock) -> Result<()> {
    let source = Source::new(args.passphrase_file.as_deref());
    show_key(&Found::of_view(&args.view)?, args.header.as_deref(), args.recovery_key, source)
}

/// The same, for a daemon that has been found.
pub fn show_key(found: &Found, header: Option<&Path>, recovery_key: bool, source: Source) -> Result<()> {
    found.unlock(Purpose::Caller, &key_of(&found.reach(header)?, recovery_key, source)?.key)
}

/// Asks for the secret of a mounted volume.
pub fn key_of(reached: &Reached, recovery_key: bool, source: Source) -> Result<Unlocked> {
    let unlock =
        || Locked::open(&reached.location, recovery_key)?.unlock(&Asking { source, dir: &reached.shown });
    unlock().map_err(|error| reached.reword(error))
}

/// Prompts with the path that people know.
struct Asking<'a> {
    source: Source<'a>,
    dir: &'a Path,
}

impl Secrets for Asking<'_> {
    type Error = Error;

    fn passphrase(&self, _: &Path) -> Result<Passphrase> {
        self.source.passphrase(self.dir)
    }

    fn recovery_key(&self, _: &Path) -> Result<RecoveryKey> {
        self.source.recovery_key(self.dir)
    }

    fn raw_passphrase(&self, _: &Path) -> Result<gocryptfs::Passphrase> {
        self.source.raw_passphrase(self.dir)
    }

    fn master_key(&self, _: &Path) -> Result<gocryptfs::MasterKey> {
        self.source.master_key(self.dir)
    }
}
