//! Diagnostics for a gocryptfs volume that is refused, or that may only be read.

use cryptfs_volume::gocryptfs::ConfigError;
use cryptfs_volume::{Doubt, GocryptfsError};

use super::{Diagnostic, NOT_A_FILE, WRONG_KEY};

const UNPROVEN: &str = "check the folder and --header; if both are right, store a first file with gocryptfs";

pub(super) fn refused(path: &str, cause: &GocryptfsError) -> Diagnostic {
    use GocryptfsError::*;
    match cause {
        ConfigMissing => Diagnostic::new(
            format!("this is a gocryptfs volume, and its config {path} is missing"),
            "name the volume's top folder, name the config with --header, restore it from a backup, \
             or pass --recovery-key and give the master key",
        ),
        ConfigNotAFile => {
            Diagnostic::new(format!("the gocryptfs config {path} is not a regular file"), NOT_A_FILE)
        }
        Config(fault) => unusable_config(path, fault),
        Fido2 => Diagnostic::new(
            format!("the gocryptfs config {path} needs a FIDO2 token, which this program cannot use"),
            "pass --recovery-key and give the master key, or mount it with gocryptfs",
        ),
        WrongPassphrase => Diagnostic::new(
            format!("wrong passphrase for {path}"),
            "try again (spaces count, also at the line's end); a damaged config looks the same, \
             so restore it from a backup, or pass --recovery-key and give the master key",
        )
        .with_code(WRONG_KEY),
        MasterKeyForPassphrase => Diagnostic::new(
            format!("wrong passphrase for {path}: this looks like a master key"),
            "pass --recovery-key to give a master key",
        )
        .with_code(WRONG_KEY),
        ForeignConfig => Diagnostic::new(
            format!("the gocryptfs config {path} does not belong to the files in this folder"),
            "check the folder and --header, restore the config from a backup, \
             or pass --recovery-key and give the master key",
        ),
        UnprovenConfig => Diagnostic::new(
            format!("nothing in this folder shows that the gocryptfs config {path} belongs to it"),
            UNPROVEN,
        ),
        Reverse => Diagnostic::new(
            format!("{path} holds the clear files of gocryptfs's reverse mode, and is no encrypted folder"),
            "use `gocryptfs -reverse` here; Cryptfs mounts a copy of what that shows",
        ),
        RootIv => Diagnostic::new(
            format!("gocryptfs.diriv in {path} is missing or damaged, so no name there can be read"),
            "check the folder and --header, or restore that file from a backup: a new one would not do",
        ),
        WrongMasterKey => Diagnostic::new(
            format!("this master key opens nothing in {path}"),
            "it has no checksum, so compare every digit with your copy; and check the folder",
        )
        .with_code(WRONG_KEY),
        UnprovenMasterKey => Diagnostic::new(
            format!("found no contents, link target or attribute in {path} that could prove the master key"),
            "use the passphrase, or run the command as the files' owner; `gocryptfs -masterkey` needs no proof",
        ),
    }
}

fn unusable_config(path: &str, fault: &ConfigError) -> Diagnostic {
    use ConfigError::*;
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
    Diagnostic::new(message, hint)
}

/// Why a key may only read. The caller puts the message into a sentence of its own.
pub fn doubt(doubt: Doubt) -> Diagnostic {
    match doubt {
        Doubt::NameLimit => Diagnostic::new(
            "without a config that fits the stored names, its -longnamemax cannot be told",
            "to write, restore gocryptfs.conf from a backup, or copy the files into a new volume",
        ),
        Doubt::MixedKeys => Diagnostic::new(
            "most of the files that were tried do not open with this key",
            "check that the key is this volume's; `cryptfs check` names the files that it does not open",
        ),
        Doubt::FewNames => {
            Diagnostic::new("too little is stored to show that this config is its own", UNPROVEN)
        }
        Doubt::EncryptedNames => Diagnostic::new(
            "its config says that names are not encrypted, but the stored ones look so",
            "restore gocryptfs.conf and gocryptfs.diriv from a backup; \
             if those names are your own, move them into a subfolder of the encrypted folder",
        ),
    }
}
