//! Why a gocryptfs volume is refused, and what to do next.

use std::path::Path;

use cryptfs_volume::gocryptfs::{ConfigError, Refusal};

use crate::advice::UPGRADE;
use crate::output::escape;

/// One line that says what failed and where.
pub fn describe(path: &Path, refusal: &Refusal) -> String {
    use Refusal::*;
    let path = escape(path);
    match refusal {
        ConfigMissing => format!("this is a gocryptfs volume, and its config {path} is missing"),
        ConfigNotAFile => format!("the gocryptfs config {path} is not a regular file"),
        Config(ConfigError::UnknownFlag(flag)) => {
            format!(
                "the gocryptfs config {path} has the feature flag {flag:?}, which this program does not know"
            )
        }
        Config(fault) => format!("cannot use the gocryptfs config {path}: {fault}"),
        Fido2 => format!("the gocryptfs config {path} needs a FIDO2 token, which this program cannot use"),
        ForeignConfig => format!("the gocryptfs config {path} does not belong to the files in this folder"),
        UnprovenConfig => {
            format!("nothing in this folder shows that the gocryptfs config {path} belongs to it")
        }
        Reverse => {
            format!("{path} holds the clear files of gocryptfs's reverse mode, and is no encrypted folder")
        }
        RootIv => format!("gocryptfs.diriv in {path} is missing or damaged, so no name there can be read"),
        WrongMasterKey => format!("this master key opens nothing in {path}"),
        UnprovenMasterKey => {
            format!("found no contents, link target or attribute in {path} that could prove the master key")
        }
    }
}

/// The next step.
pub fn advise(refusal: &Refusal) -> &'static str {
    use Refusal::*;
    match refusal {
        ConfigMissing => {
            "name the volume's top folder, name the config with --header, restore it from a backup, \
             or pass --recovery-key and give the master key"
        }
        Config(ConfigError::UnknownFlag(_) | ConfigError::Version(3..)) => UPGRADE,
        Config(ConfigError::Version(_) | ConfigError::MissingFlag(_)) => {
            "if a gocryptfs before 0.7 made it, copy the files out with that version; else restore it from a backup"
        }
        Config(_) | ConfigNotAFile => {
            "restore it from a backup, or pass --recovery-key and give the master key"
        }
        Fido2 => "pass --recovery-key and give the master key, or mount it with gocryptfs",
        ForeignConfig => {
            "check the folder and --header, restore the config from a backup, \
             or pass --recovery-key and give the master key"
        }
        UnprovenConfig => {
            "check the folder and --header; if both are right, store a first file with gocryptfs"
        }
        Reverse => "use `gocryptfs -reverse` here; Cryptfs mounts a copy of what that shows",
        RootIv => "check the folder and --header, or restore that file from a backup: a new one would not do",
        WrongMasterKey => "it has no checksum, so compare every digit with your copy; and check the folder",
        UnprovenMasterKey => {
            "use the passphrase, or run the command as the files' owner; `gocryptfs -masterkey` needs no proof"
        }
    }
}
