//! What to do next, for every error and warning, and the exit codes.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use cryptfs_volume::gocryptfs::{MasterKeyError, PassphraseError as RawFault, Refusal as Theirs};
use cryptfs_volume::{Error as VolumeError, PassphraseError, RecoveryKeyError};
use serde::{Deserialize, Serialize};

use crate::control::Refusal;
use crate::error::Error;
use crate::output;
use crate::system::apparmor;
use crate::warning::Warning;
use crate::words::{daemon, gocryptfs, slots, volume};

/// The exit code for any other failure.
pub const FAILED: u8 = 1;
/// The exit code for a command line that makes no sense.
pub const USAGE: u8 = 2;
/// The same as gocryptfs's, which front ends rely on.
pub const WRONG_KEY: u8 = 12;
/// The exit code for damage that was found.
pub const DAMAGE: u8 = 26;

pub const SAVE_AS_UTF8: &str =
    "save it as UTF-8, as `iconv -f UTF-16LE -t UTF-8` does for a file from Windows";
/// The next step when writes were lost, or may have been.
pub const AFTER_A_LOSS: &str = "mend the cause, look for conflict copies, and write those files again: \
    `find VIEW -inum NUMBER` gives a file's name, and an error without a number can be that of any file on that file system";

/// The next step when a rekey has reached a mounted view.
pub const AFTER_A_REKEY: &str =
    "once all changes have arrived, run `cryptfs mount` on the encrypted folder, which replaces the view";

pub const UPGRADE: &str = "install a newer version of Cryptfs";
pub const NOT_A_FILE: &str =
    "if it is a pipe, save it to a file first; else restore it from a backup, or pass --recovery-key";

/// An error as people see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub line: String,
    hint: String,
    pub code: u8,
}

impl From<Error> for Report {
    fn from(error: Error) -> Self {
        Self { line: error.to_string(), hint: for_error(&error), code: exit_code(&error) }
    }
}

impl Report {
    /// For a module that words its own errors. Returned as [`Error::Relayed`].
    pub fn new(line: impl Into<String>, hint: impl Into<String>, code: u8) -> Self {
        Self { line: line.into(), hint: hint.into(), code }
    }

    /// The same words with another exit code.
    pub fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }

    /// Prints the error and its hint.
    pub fn show(&self) -> ExitCode {
        output::tell("error", &self.line);
        output::tell("hint", &self.hint);
        ExitCode::from(self.code)
    }
}

fn exit_code(error: &Error) -> u8 {
    match error {
        Error::Volume(VolumeError::WrongPassphrase { .. } | VolumeError::WrongRecoveryKey { .. })
        | Error::Volume(VolumeError::Gocryptfs {
            refusal: Theirs::WrongMasterKey | Theirs::WrongPassphrase | Theirs::MasterKeyForPassphrase,
            ..
        })
        | Error::UnusableMasterKey(_)
        | Error::Refused { refusal: Refusal::WrongKey, .. }
        | Error::UnusableRecoveryKey(RecoveryKeyError::Mistyped | RecoveryKeyError::NotARecoveryKey) => {
            WRONG_KEY
        }
        Error::Volume(VolumeError::Slots { refusal, .. }) if slots::is_wrong_key(refusal) => WRONG_KEY,
        Error::SecretInArguments | Error::FlagOfGocryptfs(_) => USAGE,
        Error::FaultsFound { .. } | Error::FaultsRemain { .. } => DAMAGE,
        Error::Relayed(report) => report.code,
        // As a shell has them.
        Error::CannotRun { source, .. } if source.kind() == ErrorKind::NotFound => 127,
        Error::CannotRun { .. } => 126,
        _ => FAILED,
    }
}

fn for_error(error: &Error) -> String {
    use Error::*;
    let pid_of = |pid: &Option<i32>| pid.map_or("PID".into(), |pid| pid.to_string());
    match error {
        Volume(error) => volume::advise(error),
        UnusablePassphrase { fault: PassphraseError::Empty, .. }
        | UnusableRawPassphrase { fault: RawFault::Empty, .. } => {
            "type it at the prompt, or give it as the first line of a pipe or of --passphrase-file"
        }
        UnusablePassphrase { fault: PassphraseError::UnmarkedUtf16, .. }
        | UnusableRecoveryKey(RecoveryKeyError::UnmarkedUtf16)
        | UnusableMasterKey(MasterKeyError::UnmarkedUtf16) => SAVE_AS_UTF8,
        UnusablePassphrase { fault: PassphraseError::NotText, .. } => {
            "save it as UTF-8; at a prompt, do not use the arrow keys"
        }
        UnusablePassphrase { fault: PassphraseError::TooLong, .. } | UnusableRawPassphrase { .. } => "check that this is the right file",
        ShortPassphrase => {
            "whoever gets the folder can guess without limit: use five or more random words, \
             or pass --allow-short-passphrase"
        }
        PassphrasesDiffer => "run the command again, and type the same passphrase twice",
        UnusableRecoveryKey(RecoveryKeyError::NewerFormat(_)) => UPGRADE,
        UnusableRecoveryKey(_) => "compare it with your copy: it has 70 characters and begins with CRYPTFS1",
        UnusableMasterKey(_) => "compare it with your copy: it has eight groups of eight hexadecimal digits",
        SecretInArguments => {
            "--recovery-key takes no value, and asks for the key; clear this from your shell's history"
        }
        FlagOfGocryptfs(flag) => flag.advice,

        NoFuseDevice(source) if source.kind() == ErrorKind::PermissionDenied => {
            "ask the administrator for access to /dev/fuse (its usual mode is 0666)"
        }
        NoFuseDevice(_) => "run `modprobe fuse` as root; give a container `--device /dev/fuse`",
        NoFusermount => "install the package fuse3",
        AllowOtherForbidden => "add the line user_allow_other to /etc/fuse.conf, or mount as root",
        OptionNeedsRoot(_) => "leave the option out, or mount as root",

        ViewInsideLower { .. } | LowerInsideView { .. } => {
            "name a VIEW apart from the encrypted folder, or that folder itself to cover it"
        }
        HeaderInsideView { .. } => "the mount would hide it: keep it elsewhere",
        ConfigInView(_) => gocryptfs::CONFIG_IN_VIEW,
        ViewNotWritable { .. } => "name a VIEW in a folder that you can write to",
        ViewIsSynced { .. } => {
            "keep the encrypted folder there and name a VIEW outside it, as in `cryptfs mount DIR ~/Clear`; \
             pass --force only if the tool ignores the view"
        }
        ViewTaken { .. } => "name another VIEW, or run `cryptfs unmount` on this one first",
        FolderInUse { .. } => {
            "what they save there would not be encrypted: close them, name another VIEW, or pass --force"
        }
        ShellInFolder(_) => "what it saves there would not be encrypted: leave the folder with `cd ..`, then mount",

        AlreadyMounted { .. } => "use that view, or run `cryptfs unmount` on it first",
        MountedInOtherNamespace { .. } => "unmount it there, or send its daemon SIGINT",
        EarlierDaemonRemains(_) => {
            "wait for its sync to end; after a lazy unmount, close the programs that still use the old view"
        }
        MountedByGocryptfs { .. } => "two writers would damage files: run `fusermount3 -u` on that first, or pass -o ro",
        StrictNeedsNative(_) => "leave strict out, or copy the files into a volume made by `cryptfs init`",
        DaemonEnded(_) => "run it again with --foreground to see why",
        Relayed(report) => &report.hint,

        NotAView(_) => "`cryptfs status` lists the views",
        ViewOfGocryptfs(_) => gocryptfs::THEIR_VIEW,
        LowerForView { .. } => "name the view",
        OthersView { .. } => "only that user or root can do this",
        Busy { programs, .. } if programs.is_empty() => "run the command as root to have the program named",
        Busy { .. } => "close them or move them out of the view (a shell: `cd /`), then try again",
        MountInside { .. } => "unmount that first",
        BusyInOtherNamespace { pid, .. } => {
            return format!("the daemon still holds the key: close them, then run `kill -INT {}`", pid_of(pid));
        }
        DaemonSilent { pid, .. } => {
            let pid = pid_of(pid);
            return format!(
                "check the storage, or resume the daemon (`kill -CONT {pid}`); \
                 `kill -KILL {pid}` ends it, and loses what was not synced"
            );
        }
        DaemonElsewhere(_) => "run this in the network namespace in which the view was mounted",
        DaemonDead(_) => for_warning(&Warning::DeadView),
        DaemonGone(_) => "`cryptfs status` shows what became of the view",
        Refused { refusal, .. } => daemon::advise(refusal),
        OpenForWriting { .. } => daemon::advise(&Refusal::Writers),
        NotAllLocked(_) => "the errors above say why; those views still have their keys",
        HeaderCovered(_) => "ask its owner for `cryptfs grant`, or to mount it on a separate VIEW",
        HeldByRun(_) => "wait until that command has ended",
        JoinedWithout { .. } => "leave the option out, or wait until the volume is unmounted",
        NoNamespace(_) if crate::system::is_root() => "a container needs CAP_SYS_ADMIN for this; else use `cryptfs mount`",
        NoNamespace(_) if apparmor::restricts_user_namespaces() => {
            "AppArmor restricts user namespaces here: run /usr/bin/cryptfs of the package, which has a profile for that, \
             or use `cryptfs mount --scope session` instead"
        }
        NoNamespace(_) => "this machine may forbid user namespaces: use `cryptfs mount --scope session` instead",
        OutputInLower(_) => "redirect within the command, as in `cryptfs run DIR -- sh -c 'COMMAND > FILE'`",
        CannotRun { .. } => "check the command, which comes after `--`",
        CiphertextOverlaps { .. } => "name a folder apart from the encrypted folder and the view",
        LastSyncFailed { .. } => AFTER_A_LOSS,

        Covered(_) | RepairOfMounted { .. } => "run `cryptfs unmount` on the view first",
        ViewForLower { .. } => "name the encrypted folder",
        BeingRepaired(_) => "wait until that repair, import or move has ended, then try again",
        RepairNeedsNative(_) => {
            "run the command without --repair, then restore the stored files that it names from a backup"
        }
        FaultsFound { repairable: false, .. } => gocryptfs::FAULTS,
        FaultsFound { .. } => {
            "restore those files from a backup if you have one, or run the command with --repair, \
             which keeps the originals"
        }
        FaultsRemain { .. } => "the report says why for each; once that is put right, repair again",
        NotAllChecked(_) => {
            "the report says why; most often, run it as the files' owner or root, with no view mounted"
        }

        Io { action: "mount on" | "unmount", source, .. } if apparmor::may_have_refused_fusermount(source) => {
            "AppArmor limits where fusermount3 may mount: use a folder below your home folder, /mnt or /media, \
             or have root allow this one in /etc/apparmor.d/local/fusermount3"
        }
        Io { action: "mount on" | "unmount", source, .. } if source.kind() == ErrorKind::PermissionDenied => {
            "check the owner and permissions; in a container, the right to mount too"
        }
        Io { source, .. } | System { source, .. } => for_io(source),
    }
    .into()
}

/// The next step after a failed system call.
pub fn for_io(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory => "check the path",
        ErrorKind::PermissionDenied => "check the owner and permissions",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, then try again",
        ErrorKind::ReadOnlyFilesystem => "name a place that can be written to",
        ErrorKind::OutOfMemory => "close other programs, or raise the limit on memory (`ulimit -v`)",
        ErrorKind::WouldBlock => {
            "try again; if it stays, end other programs, or raise the limit on processes (`ulimit -u`, TasksMax)"
        }
        ErrorKind::NotConnected => "a mount on this path has lost its daemon: unmount that first",
        _ => "remove the cause, then try again",
    }
}

/// What to do with another volume's header that is named like a conflict copy.
pub const OTHER_HEADER: &str = "keep it, since that volume's files need it: move it and its spare to another folder \
    and use --header, or, among those files, rename them to cryptfs.NAME.toml and cryptfs.NAME.toml.spare and use --name";

/// The next step after a warning.
pub fn for_warning(warning: &Warning) -> &'static str {
    use Warning::*;
    match warning {
        ClearFiles { .. } => {
            "`cryptfs adopt` on that folder lists them, asks, and takes them into the volume"
        }
        SpareHeader(_) => "unmount, then run `cryptfs check --repair`, so that there are two again",
        HeaderConflict { .. } => {
            "run `cryptfs key merge`; until then, a slot that only a copy has opens with --header and that copy's path"
        }
        OtherHeader(_) => OTHER_HEADER,
        Unwatched { .. } => {
            "they still work, but more slowly; for full speed, remove the cause and mount again"
        }
        MountedElsewhere { .. } => "use that view; or unmount it, and log in again",
        LittleMemory { .. } => "use a long passphrase, or make the volume again with 256 MiB free",
        ReadOnlyStorage(_) => "pass -o ro to say that this is meant",
        RecoveryKeyNotPrinted(_) => "write it down, and keep it away from the volume",
        ShellLeftUnder(_) => {
            "run `cd \"$PWD\"` there before saving anything, or it does not reach the volume and may be stored unencrypted"
        }
        ProgramsLeftUnder { .. } => {
            "restart them, or what they save does not reach the volume and may be stored unencrypted"
        }
        FilesLeftUnder(_) => "unmount it, and take them into the volume with `cryptfs adopt DIR VIEW`",
        BareFolderWritable(_) => "use a VIEW that belongs to you, on storage that keeps modes",
        HeaderReplaced(_) => {
            "unless `cryptfs key recover` did that, copy your files out of the view now, or restore the header before you unmount"
        }
        Superseded => AFTER_A_REKEY,
        LowerDeleted(_) => "save open files elsewhere, unmount, and mount a restored copy of the folder",
        LowerReplaced { .. } => {
            "save open files elsewhere, then unmount and mount again; or put the old folder back, and the view goes on"
        }
        DeadView => {
            "`cryptfs mount` replaces the view, and `cryptfs unmount` clears it; if the daemon crashed, run `cryptfs check` too"
        }
        DeadViewCleared(_) => {
            "if it crashed, what was not synced may be lost, and the next writable mount mends the files that were being written"
        }
        DaemonUnreachable => "if it has died, `cryptfs unmount` clears the view",
        SyncUnconfirmed(_) => "run `sync` before removing the storage",
        CheckingInUse(_) => "for a sure result, unmount it first",
        NoCrashPromise { .. } => {
            "keep a backup, or migrate it with `cryptfs encrypt`: only the native format has the crash promise"
        }
        ReadOnlyInDoubt { doubt, .. } => gocryptfs::advise_doubt(*doubt),
        CoverHidesCiphertext(_) => "--ciphertext PATH shows what to back up",
        CiphertextShutToRoot(_) => "add the line user_allow_other to /etc/fuse.conf, then mount again",
        WritesLost(_) => AFTER_A_LOSS,
        KeyMaySwap => "raise the limit on locked memory (`ulimit -l`) to 64 KiB, or use encrypted swap",
        NewFilesAreOwners { .. } => "for files of their own, have root mount the volume",
        ModesKeepOut(_) => "holding the key is not owning the files: open them with chmod or setfacl",
        AlsoClearAt(_) => "unmount that view first, if only the command is to see the clear text",
        StillMountedAt(_) => "the daemon keeps the key until that is unmounted too",
    }
}
