//! Why a gocryptfs volume or flag is refused or a view is read-only, and what to do next.

use std::path::Path;

use cryptfs_volume::gocryptfs::{ConfigError, Doubt, Refusal};

use crate::advice::NOT_A_FILE;
use crate::output::escape;

pub const CONFIG_IN_VIEW: &str =
    "move it out of the encrypted folder, or to the top of it as gocryptfs.conf; or pass -o ro";
pub const THEIR_VIEW: &str = "to unmount it, run `fusermount3 -u` on it";
pub const FAULTS: &str = "restore what the report names from a backup, or copy the files into a new volume; \
                          keep this one, since what its view hides may be sound";
const UNPROVEN: &str = "check the folder and --header; if both are right, store a first file with gocryptfs";

/// What to write in an fstab line in place of gocryptfs's option `name`.
pub fn advise_option(name: &str) -> Option<&'static str> {
    Some(match name {
        "masterkey" => {
            "every user of the machine can see options: remove it, and run `cryptfs mount --recovery-key`"
        }
        "passfile" => "write passphrase-file=FILE",
        "extpass" => "write passphrase-file=FILE, or leave it out to be asked",
        "config" => "write header=FILE",
        "sharedstorage" => "write cryptfs.shared",
        _ => return None,
    })
}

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
        WrongPassphrase => format!("wrong passphrase for {path}"),
        MasterKeyForPassphrase => format!("wrong passphrase for {path}: this looks like a master key"),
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
        Config(ConfigError::UnknownFlag(_) | ConfigError::Version(3..)) => {
            "use gocryptfs, or install a newer version of Cryptfs"
        }
        Config(ConfigError::Version(_) | ConfigError::MissingFlag(_)) => {
            "if a gocryptfs before 0.7 made it, copy the files out with that version; else restore it from a backup"
        }
        ConfigNotAFile => NOT_A_FILE,
        Config(_) => "restore it from a backup, or pass --recovery-key and give the master key",
        Fido2 => "pass --recovery-key and give the master key, or mount it with gocryptfs",
        WrongPassphrase => {
            "try again (spaces count, also at the line's end); a damaged config looks the same, \
             so restore it from a backup, or pass --recovery-key and give the master key"
        }
        MasterKeyForPassphrase => "pass --recovery-key to give a master key",
        ForeignConfig => {
            "check the folder and --header, restore the config from a backup, \
             or pass --recovery-key and give the master key"
        }
        UnprovenConfig => UNPROVEN,
        Reverse => "use `gocryptfs -reverse` here; Cryptfs mounts a copy of what that shows",
        RootIv => "check the folder and --header, or restore that file from a backup: a new one would not do",
        WrongMasterKey => "it has no checksum, so compare every digit with your copy; and check the folder",
        UnprovenMasterKey => {
            "use the passphrase, or run the command as the files' owner; `gocryptfs -masterkey` needs no proof"
        }
    }
}

/// Why the view is read-only.
pub fn describe_doubt(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::NameLimit => "without a config that fits the stored names, its -longnamemax cannot be told",
        Doubt::MixedKeys => "most of the files that were tried do not open with this key",
        Doubt::FewNames => "too little is stored to show that this config is its own",
        Doubt::EncryptedNames => "its config says that names are not encrypted, but the stored ones look so",
    }
}

/// The next step.
pub fn advise_doubt(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::NameLimit => {
            "to write, restore gocryptfs.conf from a backup, or copy the files into a new volume"
        }
        Doubt::MixedKeys => {
            "check that the key is this volume's; `cryptfs check` names the files that it does not open"
        }
        Doubt::FewNames => UNPROVEN,
        Doubt::EncryptedNames => {
            "restore gocryptfs.conf and gocryptfs.diriv from a backup; \
             if those names are your own, move them into a subfolder of the encrypted folder"
        }
    }
}
