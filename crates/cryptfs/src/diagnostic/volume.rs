//! Diagnostics for the errors of `cryptfs-volume`.

use cryptfs_tools::convert::MoveKind;
use cryptfs_volume::{Error as VolumeError, HeaderFault, KeyName};

use super::system::path_failure;
use super::{Diagnostic, NOT_A_FILE, UPGRADE, WRONG_KEY, gocryptfs, slots};
use crate::output::escape;

const RESTORE_HEADER: &str =
    "restore it from a backup, pass --recovery-key, or rebuild it with `cryptfs key recover`";

impl From<VolumeError> for Diagnostic {
    fn from(error: VolumeError) -> Self {
        use VolumeError::*;
        match error {
            NoVolume { dir, keys, .. } if keys.is_empty() => Self::new(
                format!("there is no volume in {}", escape(dir)),
                "check the path, or create one with `cryptfs init`; a header kept elsewhere needs --header",
            ),
            NoVolume { dir, name, keys } => Self::new(
                match name {
                    Some(name) => {
                        format!("{} has no key named {}, only: {}", escape(dir), name.as_str(), list(&keys))
                    }
                    None => format!("{} has only named keys: {}", escape(dir), list(&keys)),
                },
                "choose one with --name, or add a key with `cryptfs init --name`; if the header is lost, \
                 pass --recovery-key, or run `cryptfs key recover`",
            ),
            HeaderMissing { path, name, keys } => missing_header(&escape(path), name.is_some(), &keys),
            HeaderInConflict { path } => Self::new(
                format!("only conflict copies of the header {} are left", escape(path)),
                "run `cryptfs key merge`, which makes one header of them",
            ),
            HeaderDamaged { path, fault } => Self::new(
                format!("the header {} is damaged: {fault}", escape(path)),
                match fault {
                    HeaderFault::NotAuthentic => {
                        "restore it from its spare with `cryptfs check --repair` or from a backup, \
                         or pass --recovery-key"
                    }
                    HeaderFault::NotAFile => NOT_A_FILE,
                    _ => RESTORE_HEADER,
                },
            ),
            NameTaken { path, by } => Self::new(
                format!(
                    "{} is no header, but this storage ignores case and takes it for {}",
                    escape(by),
                    escape(path)
                ),
                "the folder is no volume; to make it one, rename that file first",
            ),
            NewerFormat { path, format } => Self::new(
                format!(
                    "the header {} is of format {format}, which is newer than this program",
                    escape(path)
                ),
                UPGRADE,
            ),
            Unsupported { path, feature } => Self::new(
                format!("the header {} uses {feature:?}, which is newer than this program", escape(path)),
                UPGRADE,
            ),
            OverCap { path, cap } => {
                Self::new(format!("the header {} exceeds the limit on {cap}", escape(path)), RESTORE_HEADER)
            }
            WrongPassphrase { path } => Self::new(
                format!("wrong passphrase for {}", escape(path)),
                "try again (spaces count, also at the line's end); if it is lost, pass --recovery-key, \
                 or run `cryptfs key recover`",
            )
            .with_code(WRONG_KEY),
            WrongRecoveryKey { fits: Some(header), .. } => Self::new(
                format!("this is the recovery key of {}", escape(header)),
                "leave --name out, or give the recovery key of the key that it names",
            )
            .with_code(WRONG_KEY),
            WrongRecoveryKey { dir, .. } => Self::new(
                format!("this is not the recovery key of {}", escape(dir)),
                "each volume has a recovery key of its own: check the folder and the key",
            )
            .with_code(WRONG_KEY),
            ForeignHeader { path, dir } => Self::new(
                format!("the header {} does not belong to the files in {}", escape(path), escape(dir)),
                "check the folder and --header; `cryptfs check --repair` restores it from a sound spare",
            ),
            VolumeExists { found } => Self::new(
                format!("there is already a volume here: found {}", escape(found)),
                "open it with `cryptfs mount`, name another folder, or add a key with a new --name",
            ),
            NotEmpty { dir, example } => Self::new(
                format!("{} is not empty: it holds {}", escape(dir), escape(example)),
                "name an empty or new folder, or have `cryptfs encrypt` turn this one into a volume",
            ),
            OutOfMemory { needed } => Self::new(
                format!("deriving the key needs {} MiB of free memory", needed.div_ceil(1 << 20)),
                "close other programs or raise the memory limit; --recovery-key needs no such memory",
            ),
            TwoFormats { dir } => Self::new(
                format!("{} holds both a Cryptfs header and a gocryptfs config", escape(dir)),
                "name the one that you mean with --header, or move the other out of the folder",
            ),
            Moving { dir, kind } => unfinished_move(&escape(dir), kind),
            KeyChanged { dir } => Self::new(
                format!("the volume in {} has changed its key meanwhile", escape(dir)),
                "run the command again",
            ),
            ReadOnlyKey { dir, .. } => Self::new(
                format!("the stored files in {} do not all bear out its key or its config", escape(dir)),
                "`cryptfs check` shows what does not fit, and `cryptfs export` copies out what does",
            ),
            NotNative { dir } => Self::new(
                format!("{} is a gocryptfs volume", escape(dir)),
                "that format has one key, and no slots, --name or recovery key: use `gocryptfs -passwd`, \
                 or migrate it with `cryptfs encrypt`",
            ),
            HeaderBusy { path } => Self::new(
                format!("another program is changing the header {}", escape(path)),
                "wait until that has ended, then try again",
            ),
            Slots { path, cause } => slots::refused(&escape(path), &cause),
            Gocryptfs { path, cause } => gocryptfs::refused(&escape(path), &cause),
            Io { path, source } => path_failure("use", &path, &source),
        }
    }
}

/// `keys` are those whose headers the folder does have.
fn missing_header(path: &str, is_named: bool, keys: &[Option<KeyName>]) -> Diagnostic {
    let message = match keys {
        [] => format!("the header {path} is missing"),
        _ => format!("the header {path} is missing; the keys in that folder are: {}", list(keys)),
    };
    let hint = if is_named {
        "some files there have no header: check --name, restore the header from a backup, pass \
         --recovery-key, or run `cryptfs key recover`; `cryptfs init --name` adds a new key all the same"
    } else if keys.is_empty() {
        "name it with --header, restore it from a backup, pass --recovery-key, or rebuild it with `cryptfs key recover`"
    } else {
        "choose one with --name; if there was a key without a name, restore its header, pass --recovery-key, \
         or run `cryptfs key recover`"
    };
    Diagnostic::new(message, hint)
}

fn unfinished_move(dir: &str, kind: Option<MoveKind>) -> Diagnostic {
    let what = match kind {
        Some(MoveKind::Encrypt | MoveKind::Migrate) => "`cryptfs encrypt`",
        Some(MoveKind::Decrypt) => "`cryptfs decrypt`",
        Some(MoveKind::Rekey) => "`cryptfs rekey`",
        Some(MoveKind::Retired) => "`cryptfs import --retired`",
        None => "move",
    };
    let hint = if kind.is_some() {
        "unless that is still running, run it again: it goes on where it ended; `cryptfs export` reads it meanwhile"
    } else {
        "have whoever began `cryptfs encrypt`, `decrypt` or `rekey` there run it again"
    };
    Diagnostic::new(format!("{dir} is shut, as it has an unfinished {what}"), hint)
}

fn list(keys: &[Option<KeyName>]) -> String {
    let names: Vec<_> = keys.iter().map(|key| key.as_ref().map_or("(no name)", KeyName::as_str)).collect();
    names.join(", ")
}
