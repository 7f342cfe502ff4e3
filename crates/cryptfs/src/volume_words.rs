//! The words for what `cryptfs-volume` refuses.

use cryptfs_volume::{Error as VolumeError, HeaderFault};

use crate::advice::{NOT_A_FILE, UPGRADE, for_io};
use crate::error::reason;
use crate::gocryptfs;
use crate::output::escape;

/// What failed, and where.
pub fn describe(error: &VolumeError) -> String {
    use VolumeError::*;
    match error {
        NoVolume { dir } => format!("there is no volume in {}", escape(dir)),
        HeaderMissing { path } => format!("the header {} is missing", escape(path)),
        HeaderDamaged { path, fault } => format!("the header {} is damaged: {fault}", escape(path)),
        NewerFormat { path, format } => {
            format!("the header {} is of format {format}, which is newer than this program", escape(path))
        }
        Unsupported { path, feature } => {
            format!("the header {} uses {feature:?}, which is newer than this program", escape(path))
        }
        OverCap { path, cap } => format!("the header {} exceeds the limit on {cap}", escape(path)),
        WrongPassphrase { path } => format!("wrong passphrase for {}", escape(path)),
        WrongRecoveryKey { dir } => format!("this is not the recovery key of {}", escape(dir)),
        ForeignHeader { path, dir } => {
            format!("the header {} does not belong to the files in {}", escape(path), escape(dir))
        }
        VolumeExists { found } => format!("there is already a volume here: found {}", escape(found)),
        NotEmpty { dir, example } => format!("{} is not empty: it holds {}", escape(dir), escape(example)),
        OutOfMemory { needed } => {
            format!("deriving the key needs {} MiB of free memory", needed.div_ceil(1 << 20))
        }
        TwoFormats { dir } => format!("{} holds both a Cryptfs header and a gocryptfs config", escape(dir)),
        NotNative { dir } => format!("{} is a gocryptfs volume", escape(dir)),
        HeaderBusy { path } => format!("another program is changing the header {}", escape(path)),
        Gocryptfs { path, refusal } => gocryptfs::describe(path, refusal),
        Io { path, source } => format!("cannot use {}: {}", escape(path), reason(source)),
    }
}

/// The next step.
pub fn advise(error: &VolumeError) -> &'static str {
    use VolumeError::*;
    match error {
        NoVolume { .. } => {
            "check the path, or create one with `cryptfs init`; a header kept elsewhere needs --header"
        }
        HeaderMissing { .. } => "name it with --header, restore it from a backup, or pass --recovery-key",
        HeaderDamaged { fault: HeaderFault::NotAuthentic, .. } => {
            "restore it from its spare with `cryptfs check --repair` or from a backup, or pass --recovery-key"
        }
        HeaderDamaged { fault: HeaderFault::NotAFile, .. } => NOT_A_FILE,
        HeaderDamaged { .. } | OverCap { .. } => "restore it from a backup, or pass --recovery-key",
        NewerFormat { .. } | Unsupported { .. } => UPGRADE,
        WrongPassphrase { .. } => {
            "try again (spaces count, also at the line's end); if it is lost, pass --recovery-key"
        }
        WrongRecoveryKey { .. } => "each volume has a recovery key of its own: check the folder and the key",
        ForeignHeader { .. } => {
            "check the folder and --header; `cryptfs check --repair` restores it from a sound spare"
        }
        VolumeExists { .. } => "open it with `cryptfs mount`, or name another folder",
        NotEmpty { .. } => {
            "create the volume in an empty or new folder, mount it, and move the files into the view"
        }
        OutOfMemory { .. } => {
            "close other programs or raise the memory limit; --recovery-key needs no such memory"
        }
        TwoFormats { .. } => "name the one that you mean with --header, or move the other out of the folder",
        NotNative { .. } => "change its passphrase with `gocryptfs -passwd`",
        HeaderBusy { .. } => "wait until that has ended, then try again",
        Gocryptfs { refusal, .. } => gocryptfs::advise(refusal),
        Io { source, .. } => for_io(source),
    }
}
