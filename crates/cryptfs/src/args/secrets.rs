//! The flags that say how a key is had.

use std::path::PathBuf;

use clap::{Arg, Args};

use crate::trust::Fingerprint;

/// Where the secrets come from. A split slot can take several of each.
#[derive(Args, Clone, Default)]
pub struct SecretArgs {
    /// Read the passphrase from the first line of FILE [default: a pipe, else a prompt]
    #[arg(long, value_name = "FILE")]
    pub passphrase_file: Vec<PathBuf>,
    /// Use all of FILE as the secret, alone or with a passphrase
    #[arg(long, value_name = "FILE")]
    pub key_file: Vec<PathBuf>,
    /// Unlock with the age identity or SSH private key in FILE
    #[arg(long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
    /// Read the recovery key (gocryptfs: the master key) in place of the passphrase; needs no header
    #[arg(long, conflicts_with_all = ["key_file", "identity"])]
    pub recovery_key: bool,
}

impl SecretArgs {
    /// Whether any of these flags was given.
    pub fn names_any(&self) -> bool {
        self.recovery_key
            || [&self.passphrase_file, &self.key_file, &self.identity].iter().any(|it| !it.is_empty())
    }
}

/// For `mut_args`, in a command that only makes a volume.
pub fn hide_ways_in(flag: Arg) -> Arg {
    let is_way_in = ["identity", "recovery_key", "accept_key"].contains(&flag.get_id().as_str());
    if is_way_in { flag.hide(true) } else { flag }
}

pub(super) fn fingerprint(text: &str) -> Result<Fingerprint, String> {
    Fingerprint::parse(text).ok_or_else(|| "give the 32 hexadecimal digits of a fingerprint".into())
}
