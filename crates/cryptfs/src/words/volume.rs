//! The words for what `cryptfs-volume` refuses.

use cryptfs_volume::{Error as VolumeError, HeaderFault, KeyName};

use super::{gocryptfs, slots};
use crate::advice::{NOT_A_FILE, UPGRADE, for_io};
use crate::error::reason;
use crate::output::escape;

/// What failed, and where.
pub fn describe(error: &VolumeError) -> String {
    use VolumeError::*;
    match error {
        NoVolume { dir, keys, .. } if keys.is_empty() => format!("there is no volume in {}", escape(dir)),
        NoVolume { dir, name: Some(name), keys } => {
            format!("{} has no key named {}, only: {}", escape(dir), name.as_str(), list(keys))
        }
        NoVolume { dir, keys, .. } => format!("{} has only named keys: {}", escape(dir), list(keys)),
        HeaderMissing { path, keys, .. } if keys.is_empty() => {
            format!("the header {} is missing", escape(path))
        }
        HeaderMissing { path, keys, .. } => {
            format!("the header {} is missing; the keys in that folder are: {}", escape(path), list(keys))
        }
        HeaderInConflict { path } => format!("only conflict copies of the header {} are left", escape(path)),
        HeaderDamaged { path, fault } => format!("the header {} is damaged: {fault}", escape(path)),
        NameTaken { path, by } => format!(
            "{} is no header, but this storage ignores case and takes it for {}",
            escape(by),
            escape(path)
        ),
        NewerFormat { path, format } => {
            format!("the header {} is of format {format}, which is newer than this program", escape(path))
        }
        Unsupported { path, feature } => {
            format!("the header {} uses {feature:?}, which is newer than this program", escape(path))
        }
        OverCap { path, cap } => format!("the header {} exceeds the limit on {cap}", escape(path)),
        WrongPassphrase { path } => format!("wrong passphrase for {}", escape(path)),
        WrongRecoveryKey { fits: Some(header), .. } => {
            format!("this is the recovery key of {}", escape(header))
        }
        WrongRecoveryKey { dir, .. } => format!("this is not the recovery key of {}", escape(dir)),
        ForeignHeader { path, dir } => {
            format!("the header {} does not belong to the files in {}", escape(path), escape(dir))
        }
        VolumeExists { found } => format!("there is already a volume here: found {}", escape(found)),
        NotEmpty { dir, example } => format!("{} is not empty: it holds {}", escape(dir), escape(example)),
        OutOfMemory { needed } => {
            format!("deriving the key needs {} MiB of free memory", needed.div_ceil(1 << 20))
        }
        TwoFormats { dir } => format!("{} holds both a Cryptfs header and a gocryptfs config", escape(dir)),
        Moving { dir, kind } => {
            let what = kind.map_or("move".into(), |kind| format!("`{}`", command_for(kind)));
            format!("{} is shut, as it has an unfinished {what}", escape(dir))
        }
        NotNative { dir } => format!("{} is a gocryptfs volume", escape(dir)),
        HeaderBusy { path } => format!("another program is changing the header {}", escape(path)),
        Slots { path, refusal } => slots::describe(path, refusal),
        Gocryptfs { path, refusal } => gocryptfs::describe(path, refusal),
        Io { path, source } => format!("cannot use {}: {}", escape(path), reason(source)),
    }
}

fn list(keys: &[Option<KeyName>]) -> String {
    let names: Vec<_> = keys.iter().map(|key| key.as_ref().map_or("(no name)", KeyName::as_str)).collect();
    names.join(", ")
}

/// The next step.
pub fn advise(error: &VolumeError) -> &'static str {
    use VolumeError::*;
    match error {
        NoVolume { keys, .. } if !keys.is_empty() => {
            "choose one with --name, or add a key with `cryptfs init --name`; if the header is lost, pass --recovery-key, or run `cryptfs key recover`"
        }
        NoVolume { .. } => {
            "check the path, or create one with `cryptfs init`; a header kept elsewhere needs --header"
        }
        HeaderMissing { name: Some(_), .. } => {
            "some files there have no header: check --name, restore the header from a backup, pass \
             --recovery-key, or run `cryptfs key recover`; `cryptfs init --name` adds a new key all the same"
        }
        HeaderMissing { keys, .. } if !keys.is_empty() => {
            "choose one with --name; if there was a key without a name, restore its header, pass --recovery-key, or run `cryptfs key recover`"
        }
        HeaderMissing { .. } => {
            "name it with --header, restore it from a backup, pass --recovery-key, or rebuild it with `cryptfs key recover`"
        }
        HeaderInConflict { .. } => "run `cryptfs key merge`, which makes one header of them",
        HeaderDamaged { fault: HeaderFault::NotAuthentic, .. } => {
            "restore it from its spare with `cryptfs check --repair` or from a backup, or pass --recovery-key"
        }
        HeaderDamaged { fault: HeaderFault::NotAFile, .. } => NOT_A_FILE,
        HeaderDamaged { .. } | OverCap { .. } => {
            "restore it from a backup, pass --recovery-key, or rebuild it with `cryptfs key recover`"
        }
        NameTaken { .. } => "the folder is no volume; to make it one, rename that file first",
        NewerFormat { .. } | Unsupported { .. } => UPGRADE,
        WrongPassphrase { .. } => {
            "try again (spaces count, also at the line's end); if it is lost, pass --recovery-key, or run `cryptfs key recover`"
        }
        WrongRecoveryKey { fits: Some(_), .. } => {
            "leave --name out, or give the recovery key of the key that it names"
        }
        WrongRecoveryKey { .. } => "each volume has a recovery key of its own: check the folder and the key",
        ForeignHeader { .. } => {
            "check the folder and --header; `cryptfs check --repair` restores it from a sound spare"
        }
        VolumeExists { .. } => {
            "open it with `cryptfs mount`, name another folder, or add a key with a new --name"
        }
        NotEmpty { .. } => {
            "name an empty or new folder, or have `cryptfs encrypt` turn this one into a volume"
        }
        OutOfMemory { .. } => {
            "close other programs or raise the memory limit; --recovery-key needs no such memory"
        }
        TwoFormats { .. } => "name the one that you mean with --header, or move the other out of the folder",
        Moving { kind: Some(_), .. } => {
            "unless that is still running, run it again: it goes on where it ended; `cryptfs export` reads it meanwhile"
        }
        Moving { kind: None, .. } => {
            "have whoever began `cryptfs encrypt`, `decrypt` or `rekey` there run it again"
        }
        NotNative { .. } => {
            "that format has one key, and no slots, --name or recovery key: use `gocryptfs -passwd`, or migrate it with `cryptfs encrypt`"
        }
        HeaderBusy { .. } => "wait until that has ended, then try again",
        Slots { refusal, .. } => slots::advise(refusal),
        Gocryptfs { refusal, .. } => gocryptfs::advise(refusal),
        Io { source, .. } => for_io(source),
    }
}

/// What begins a move, and resumes it.
fn command_for(kind: cryptfs_tools::convert::Kind) -> &'static str {
    use cryptfs_tools::convert::Kind;
    match kind {
        Kind::Encrypt | Kind::Migrate => "cryptfs encrypt",
        Kind::Decrypt => "cryptfs decrypt",
        Kind::Rekey => "cryptfs rekey",
        Kind::Retired => "cryptfs import --retired",
    }
}
