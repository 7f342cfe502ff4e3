//! The secrets from the page's form.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::{Path, PathBuf};

use cryptfs_format::KeyFile;
use cryptfs_format::header::Shortfall;
use cryptfs_volume::diagnostic::{Diagnostic, Result, UPGRADE, escape};
use cryptfs_volume::gocryptfs::{MasterKey, RawPassphrase, parse_master_key};
use cryptfs_volume::{
    IdentityFile, KeyFiles, Passphrase, RecoveryKey, RecoveryKeyError, Secrets, UnlockMethod, text,
};
use lowerfs::GivenPath;
use serde::Deserialize;

const RETYPE: &str = "check it, and try again";

/// Passphrases are used in the order in which unlocking asks for them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GivenSecrets {
    recovery_key: Option<String>,
    passphrases: Vec<String>,
    key_files: Vec<PathBuf>,
    identities: Vec<PathBuf>,
    #[serde(skip)]
    used: Cell<usize>,
    /// What was asked for after the last passphrase.
    #[serde(skip)]
    pub(crate) wanted: RefCell<Option<String>>,
}

impl GivenSecrets {
    pub(crate) fn method(&self) -> UnlockMethod {
        if self.recovery_key.is_some() { UnlockMethod::RecoveryKey } else { UnlockMethod::Slots }
    }

    /// Whether a recovery key, or the master key of gocryptfs, has been typed in place of a passphrase.
    pub(crate) fn has_misplaced_key(&self) -> bool {
        let is_key =
            |text: &String| RecoveryKey::is_among(&[text]) || parse_master_key(text.as_bytes()).is_ok();
        self.passphrases.iter().any(is_key)
    }

    fn next_passphrase(&self, label: &str) -> Option<&str> {
        let given = self.passphrases.get(self.used.replace(self.used.get() + 1));
        if given.is_none() {
            self.wanted.replace(Some(label.into()));
        }
        given.map(String::as_str)
    }

    fn first_passphrase(&self) -> Result<&str> {
        let given = self.next_passphrase("Passphrase");
        given.ok_or_else(|| Diagnostic::new("this volume needs its passphrase", "type it, and try again"))
    }

    fn recovery_text(&self) -> &[u8] {
        self.recovery_key.as_deref().unwrap_or_default().as_bytes()
    }

    fn identity(&self, path: &Path) -> Result<IdentityFile> {
        let bytes = GivenPath::new(path).read_small(IdentityFile::MAX_LEN).map_err(Diagnostic::at(path))?;
        let bytes = bytes.unwrap_or_default();
        if text::decode(&bytes).text.lines().any(|line| line.starts_with("AGE-PLUGIN-")) {
            return Err(Diagnostic::new(
                format!("the identity {} needs an age plugin, which a browser cannot run", escape(path)),
                "use another key of this volume, or its recovery key",
            ));
        }
        let passphrase = || Some(self.next_passphrase(&format!("Passphrase of {}", escape(path)))?.into());
        IdentityFile::parse(path, &bytes, passphrase, &age::NoCallbacks).map_err(|error| {
            match *self.wanted.borrow() {
                Some(_) => Diagnostic { hint: "type that passphrase, and try again".into(), ..error },
                None => Diagnostic {
                    hint: error.hint.replace("takes --key-file", "has a button of its own"),
                    ..error
                },
            }
        })
    }
}

fn key_file(path: &Path) -> Result<KeyFile> {
    KeyFile::from_reader(File::open(path).map_err(Diagnostic::at(path))?).map_err(|fault| {
        Diagnostic::new(format!("cannot use the key file {}: {fault}", escape(path)), "choose another file")
    })
}

fn unusable(fault: impl ToString) -> Diagnostic {
    Diagnostic::new(fault.to_string(), RETYPE)
}

impl Secrets for GivenSecrets {
    fn passphrase(&self, _: &Path) -> Result<Passphrase> {
        Passphrase::new(self.first_passphrase()?).map_err(unusable)
    }

    fn key_files(&self) -> Result<KeyFiles> {
        Ok(KeyFiles {
            files: self.key_files.iter().map(|path| key_file(path)).collect::<Result<_>>()?,
            identities: self.identities.iter().map(|path| self.identity(path)).collect::<Result<_>>()?,
        })
    }

    fn further_passphrase(&self, _: &Path, shortfall: Option<&Shortfall>) -> Result<Option<Passphrase>> {
        let label = if shortfall.is_some() { "Passphrase of another member" } else { "Passphrase" };
        self.next_passphrase(label).map(Passphrase::new).transpose().map_err(unusable)
    }

    fn recovery_key(&self, _: &Path) -> Result<RecoveryKey> {
        RecoveryKey::find(self.recovery_text()).map_err(|fault| {
            match (fault, RecoveryKey::typo_in(self.recovery_text())) {
                (RecoveryKeyError::NewerFormat(_), _) => Diagnostic::new(fault.to_string(), UPGRADE),
                (_, Some(typo)) => unusable(format!("{}: {typo}", RecoveryKeyError::Mistyped)),
                (_, None) => Diagnostic::new(fault.to_string(), "a recovery key begins with CRYPTFS1"),
            }
        })
    }

    fn raw_passphrase(&self, _: &Path) -> Result<RawPassphrase> {
        RawPassphrase::from_typed_line(self.first_passphrase()?.as_bytes()).map_err(unusable)
    }

    fn master_key(&self, _: &Path) -> Result<MasterKey> {
        parse_master_key(self.recovery_text())
            .map_err(|fault| unusable(format!("this is not the master key: {fault}")))
    }
}
