//! What can go wrong, each in one line that says what failed and where. `advice` adds the next step.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use cryptfs_volume::{PassphraseError, RecoveryKeyError, gocryptfs};

use crate::advice::{FAILED, Report, USAGE};
use crate::control::Refusal;
use crate::output::{count, escape, some_of};
use crate::secret::MIN_CHARACTERS;
use crate::system::programs::Program;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", crate::words::volume::describe(.0))]
    Volume(#[from] cryptfs_volume::Error),

    #[error("{fault} (read from {origin})")]
    UnusablePassphrase { origin: String, fault: PassphraseError },
    #[error("the passphrase has fewer than {MIN_CHARACTERS} characters")]
    ShortPassphrase,
    #[error("the two passphrases differ")]
    PassphrasesDiffer,
    #[error(transparent)]
    UnusableRecoveryKey(RecoveryKeyError),
    #[error("{fault} (read from {origin})")]
    UnusableRawPassphrase { origin: String, fault: gocryptfs::PassphraseError },
    #[error("cannot use this as the master key: {0}")]
    UnusableMasterKey(gocryptfs::MasterKeyError),
    #[error("a recovery key was given as an argument, which every user of the machine can see")]
    SecretInArguments,
    #[error("-{} is a flag of gocryptfs, not of Cryptfs", .0.name)]
    FlagOfGocryptfs(crate::args::Flag),

    #[error("FUSE is not available: cannot open /dev/fuse: {}", reason(.0))]
    NoFuseDevice(io::Error),
    #[error("FUSE is not available: fusermount3 is not installed")]
    NoFusermount,
    #[error("this machine does not let ordinary users mount with allow_other")]
    AllowOtherForbidden,
    #[error("only root can mount with {0}")]
    OptionNeedsRoot(&'static str),

    #[error("the view {} lies inside the encrypted folder {}", escape(.view), escape(.dir))]
    ViewInsideLower { view: PathBuf, dir: PathBuf },
    #[error("the encrypted folder {} lies inside the view {}", escape(.dir), escape(.view))]
    LowerInsideView { view: PathBuf, dir: PathBuf },
    #[error("the header {} lies inside the view {}", escape(.header), escape(.view))]
    HeaderInsideView { view: PathBuf, header: PathBuf },
    #[error("this volume has plain names, so its view could change or delete the config {}", escape(.0))]
    ConfigInView(PathBuf),
    #[error("cannot use {} as a view: {}", escape(.view), reason(.source))]
    ViewNotWritable { view: PathBuf, source: io::Error },
    #[error("{tool} syncs {}, and would upload the clear text in {}", escape(.top), escape(.view))]
    ViewIsSynced { view: PathBuf, tool: &'static str, top: PathBuf },
    #[error("{} already shows the volume in {}", escape(.view), escape(.dir))]
    ViewTaken { view: PathBuf, dir: PathBuf },
    #[error("cannot mount on {}: it is in use by {}", escape(.dir), list(.programs))]
    FolderInUse { dir: PathBuf, programs: Vec<Program> },
    #[error("cannot mount on {}: your shell is inside it, and would stay under the view", escape(.0))]
    ShellInFolder(PathBuf),

    #[error("the volume in {} is already mounted on {}", escape(.dir), escape(.view))]
    AlreadyMounted { dir: PathBuf, view: PathBuf },
    #[error("the volume in {} is already mounted, in the mount namespace of process {pid}", escape(.dir))]
    MountedInOtherNamespace { dir: PathBuf, pid: i32 },
    #[error("an earlier daemon still holds the volume in {}", escape(.0))]
    EarlierDaemonRemains(PathBuf),
    #[error("gocryptfs has the volume in {} mounted on {}", escape(.dir), escape(.view))]
    MountedByGocryptfs { dir: PathBuf, view: PathBuf },
    #[error("{} is a gocryptfs volume, and that format has no strict mode", escape(.0))]
    StrictNeedsNative(PathBuf),
    #[error("the daemon ended before the view was ready ({0})")]
    DaemonEnded(ExitStatus),
    /// Already put into words, by its module or by the daemon.
    #[error("{}", .0.line)]
    Relayed(Report),

    #[error("{} is not a Cryptfs view", escape(.0))]
    NotAView(PathBuf),
    #[error("{} is not a Cryptfs view: gocryptfs has mounted it", escape(.0))]
    ViewOfGocryptfs(PathBuf),
    #[error("{} is an encrypted folder, and its view is {}", escape(.dir), escape(.view))]
    LowerForView { dir: PathBuf, view: PathBuf },
    #[error("{} was mounted by {user}", escape(.view))]
    OthersView { view: PathBuf, user: String },
    #[error("{} is in use by {}", escape(.view), list(.programs))]
    Busy { view: PathBuf, programs: Vec<Program> },
    #[error("{} is in use: {} is mounted inside it", escape(.view), escape(.inner))]
    MountInside { view: PathBuf, inner: PathBuf },
    #[error("{} is gone here, but in use in another mount namespace by {}", escape(.view), list(.programs))]
    BusyInOtherNamespace { view: PathBuf, programs: Vec<Program>, pid: Option<i32> },
    #[error("the daemon of {} does not answer", escape(.view))]
    DaemonSilent { view: PathBuf, pid: Option<i32> },
    #[error("the daemon of {} cannot be reached from here", escape(.0))]
    DaemonElsewhere(PathBuf),
    #[error("the daemon of {} has ended", escape(.0))]
    DaemonDead(PathBuf),
    #[error("the daemon of {} ended before it answered", escape(.0))]
    DaemonGone(PathBuf),
    #[error("{}", crate::words::daemon::describe(.view, .refusal))]
    Refused { view: PathBuf, refusal: Refusal },
    #[error("files in {} are open for writing, by {}", escape(.view), list(.programs))]
    OpenForWriting { view: PathBuf, programs: Vec<Program> },
    #[error("could not lock {}", count(*.0, "view"))]
    NotAllLocked(u64),
    #[error("{} covers the volume's header, which only its owner and root can reach now", escape(.0))]
    HeaderCovered(PathBuf),
    #[error("`cryptfs run` has the volume in {} to itself", escape(.0))]
    HeldByRun(PathBuf),
    #[error("the volume in {} is mounted without {option} already, and its options hold for this command too", escape(.dir))]
    JoinedWithout { dir: PathBuf, option: String },
    #[error("cannot make a mount namespace: {}", reason(.0))]
    NoNamespace(io::Error),
    #[error("the command's output goes to a file in {}, and would be stored unencrypted", escape(.0))]
    OutputInLower(PathBuf),
    #[error("cannot run {}: {}", escape(.program), reason(.source))]
    CannotRun { program: PathBuf, source: io::Error },
    #[error("the folder for the ciphertext, {}, overlaps {}", escape(.path), escape(.other))]
    CiphertextOverlaps { path: PathBuf, other: PathBuf },
    #[error("the last sync of {} failed: {reason}", escape(.dir))]
    LastSyncFailed { dir: PathBuf, reason: String },

    #[error("{} is covered by its own view, which hides the encrypted files", escape(.0))]
    Covered(PathBuf),
    #[error("{} is a view, and its encrypted folder is {}", escape(.view), escape(.dir))]
    ViewForLower { view: PathBuf, dir: PathBuf },
    #[error("cannot repair the volume in {}: it is mounted on {}", escape(.dir), escape(.view))]
    RepairOfMounted { dir: PathBuf, view: PathBuf },
    #[error("{} is a gocryptfs volume, and only Cryptfs's own format can be repaired", escape(.0))]
    RepairNeedsNative(PathBuf),
    #[error("the volume in {} is being repaired or changed by another cryptfs", escape(.0))]
    BeingRepaired(PathBuf),
    #[error("found {} in {}", count(*.faults, "fault"), escape(.dir))]
    FaultsFound { dir: PathBuf, faults: u64, repairable: bool },
    #[error("{} in {} could not be repaired", count(*.faults, "fault"), escape(.dir))]
    FaultsRemain { dir: PathBuf, faults: u64 },
    #[error("not all of {} could be checked", escape(.0))]
    NotAllChecked(PathBuf),

    #[error("cannot {action} {}: {}", escape(.path), reason(.source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot {action}: {}", reason(.source))]
    System { action: &'static str, source: io::Error },
}

/// An error in the caller's own words, with the general exit code.
pub fn failure(line: impl Into<String>, hint: impl Into<String>) -> Error {
    Report::new(line, hint, FAILED).into()
}

/// The same for a command line that makes no sense.
pub fn usage(line: impl Into<String>, hint: impl Into<String>) -> Error {
    Report::new(line, hint, USAGE).into()
}

impl From<Report> for Error {
    fn from(report: Report) -> Self {
        Self::Relayed(report)
    }
}

impl Error {
    /// For `map_err`, where no path is involved. `action` follows "cannot".
    pub fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { action, source: source.into() }
    }

    /// Rewords a refused claim for a repair.
    pub fn for_repair(self) -> Self {
        match self {
            Self::AlreadyMounted { dir, view } => Self::RepairOfMounted { dir, view },
            other => other,
        }
    }
}

/// Says what was being done, and to which path.
pub trait Context<T> {
    /// `action` stands between "cannot" and the path.
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path.to_owned(), source })
    }
}

/// The system's words, without the error's number.
pub fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" (os error ").map_or(text.trim_end(), |(words, _)| words).to_owned()
}

fn list(programs: &[Program]) -> String {
    if programs.is_empty() {
        "a program that this user cannot see".into()
    } else {
        some_of(programs, programs.len())
    }
}

/// For a failure to print. A reader such as `head` has seen all that it wants.
pub fn unless_reader_left(error: io::Error) -> Result<()> {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Error::system("write to standard output")(error)),
    }
}
