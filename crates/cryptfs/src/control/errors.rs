//! Diagnostics for a daemon that cannot be reached, or that refuses a request.

use std::path::Path;

use super::RequestError;
use crate::access::MAX_ENTRIES;
use crate::diagnostic::{Cause, Diagnostic, WRONG_KEY};
use crate::os;
use crate::os::mounts;
use crate::os::programs::{self, SearchArea};
use crate::output::escape;

/// The hint when writes were lost, or may have been.
pub const AFTER_A_LOSS: &str = "mend the cause, look for conflict copies, and write those files again: \
    `find VIEW -inum NUMBER` gives a file's name, and an error without a number can be that of any file on that file system";
/// The hint when a rekey has reached a mounted view.
pub const AFTER_A_REKEY: &str =
    "once all changes have arrived, run `cryptfs mount` on the encrypted folder, which replaces the view";
/// The hint for a view whose daemon has ended.
pub const REPLACE_DEAD_VIEW: &str = "`cryptfs mount` replaces the view, and `cryptfs unmount` clears it; if the daemon crashed, run `cryptfs check` too";

const UNLOCK_FIRST: &str = "run `cryptfs unlock` on it first";

/// The daemon of `view` has refused a request.
pub fn refused(view: &Path, refusal: RequestError) -> Diagnostic {
    use RequestError::*;
    let view = escape(view);
    match refusal {
        NotPermitted => Diagnostic::new(
            format!("{view} is another user's view"),
            "ask the user who mounted it, or show the key with `cryptfs unlock`",
        ),
        NotHolder => Diagnostic::new(format!("this session has not shown the key of {view}"), UNLOCK_FIRST),
        WrongKey => Diagnostic::new(
            format!("this is not the key that {view} was mounted with"),
            "if its header has been replaced, unmount it and mount it again",
        )
        .with_code(WRONG_KEY),
        Keyless => Diagnostic::new(
            format!("{view} was mounted locked, and only its owner can unlock it the first time"),
            "have that user run `cryptfs unlock` on it",
        ),
        Obsolete => Diagnostic::new(
            format!(
                "{view} cannot be unlocked: its volume has been rekeyed elsewhere, or its daemon is ending"
            ),
            AFTER_A_REKEY,
        ),
        VolumeInUse => Diagnostic::new(
            format!("the volume of {view} is in use by another cryptfs"),
            "`cryptfs status` lists the views; if it is being repaired, try again afterwards",
        ),
        TooManyGuesses => Diagnostic::new(
            format!("the daemon of {view} has been shown too many wrong keys"),
            "wait for a minute, then try again",
        ),
        Locked => Diagnostic::new(format!("{view} is locked"), UNLOCK_FIRST),
        Writers => Diagnostic::new(
            format!("files in {view} are open for writing"),
            "close them, or pass --force to store what they have written and fail their next write",
        )
        .with_cause(Cause::OpenForWriting),
        NoAllowOther => Diagnostic::new(
            format!("the kernel keeps other users out of {view}"),
            "mount it again with -o allow_granted",
        ),
        AlreadyOpen => Diagnostic::new(
            format!("{view} is open to them already, as far as the modes allow"),
            "to let in only some, mount it again with -o allow_granted or --scope session",
        ),
        NoSuchSession => Diagnostic::new(
            "there is no such process",
            "give the ID of a process in that session, such as `echo $$` prints there",
        ),
        TransientSession => Diagnostic::new(
            format!("this command is a session of its own, so {view} would lock as it ends"),
            "run it from a shell that stays (`sudo -s` gives one), or use `cryptfs run` or --scope user",
        ),
        NotListed => Diagnostic::new(
            format!("they have not been let into {view}"),
            "`cryptfs status` lists who has access",
        ),
        Full => Diagnostic::new(
            format!("{view} has {MAX_ENTRIES} sessions, logins or grants already"),
            "revoke some, or grant a group in place of its members",
        ),
        Busy => Diagnostic::new(
            format!("the daemon of {view} has too many requests waiting"),
            "try again; if it stays so, check the storage",
        ),
        NotUnderstood => Diagnostic::new(
            format!("the daemon of {view} gave no answer that this program understands"),
            "try again; if it is of another version, end it with `fusermount3 -u` and mount again",
        ),
        NotStored(reason) => Diagnostic::new(
            format!("not all that was written to {view} could be stored: {reason}"),
            AFTER_A_LOSS,
        ),
        InUse => Diagnostic::new(
            format!("{view} is in use"),
            "close them or move them out of the view (a shell: `cd /`), then try again",
        )
        .with_cause(Cause::InUse),
        Failed { message, hint } => Diagnostic::new(message, hint),
    }
}

/// If programs are why the daemon of the view with this device number has refused, adds their names.
pub fn name_programs(error: Diagnostic, device: u64) -> Diagnostic {
    let (only_writers, by) = match error.cause {
        Some(Cause::OpenForWriting) => (true, ", by"),
        Some(Cause::InUse) => (false, " by"),
        _ => return error,
    };
    let mut found = SearchArea::Device(mounts::device_of_files(device)).programs();
    found.retain(|program| program.writes || !only_writers);
    Diagnostic { message: format!("{error}{by} {}", programs::describe(&found)), ..error }
}

impl From<Diagnostic> for RequestError {
    fn from(Diagnostic { message, hint, .. }: Diagnostic) -> Self {
        Self::Failed { message, hint }
    }
}

/// No view is mounted on `point`.
pub fn not_a_view(point: &Path) -> Diagnostic {
    Diagnostic::new(format!("{} is not a Cryptfs view", escape(point)), "`cryptfs status` lists the views")
}

/// The view is that of `owner`, who is not the caller.
pub fn others_view(view: &Path, owner: u32) -> Diagnostic {
    Diagnostic::new(
        format!("{} was mounted by {}", escape(view), os::user_name(owner)),
        "only that user or root can do this",
    )
}

/// The daemon took the connection, and did not answer in time.
pub fn daemon_silent(view: &Path, pid: Option<i32>) -> Diagnostic {
    let pid = pid_in_hint(pid);
    Diagnostic::new(
        format!("the daemon of {} does not answer", escape(view)),
        format!(
            "check the storage, or resume the daemon (`kill -CONT {pid}`); \
             `kill -KILL {pid}` ends it, and loses what was not synced"
        ),
    )
}

/// The daemon has no socket in this network namespace.
pub fn daemon_elsewhere(view: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the daemon of {} cannot be reached from here", escape(view)),
        "run this in the network namespace in which the view was mounted",
    )
}

/// The daemon ended between being found and answering.
pub fn daemon_gone(view: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the daemon of {} ended before it answered", escape(view)),
        "`cryptfs status` shows what became of the view",
    )
    .with_cause(Cause::DaemonGone)
}

/// The daemon of the volume in `dir` has ended without storing everything.
pub fn last_sync_failed(dir: &Path, reason: &str) -> Diagnostic {
    Diagnostic::new(format!("the last sync of {} failed: {reason}", escape(dir)), AFTER_A_LOSS)
}

/// A daemon's process ID for a `kill` command, or a placeholder if it lies outside our PID namespace.
pub fn pid_in_hint(pid: Option<i32>) -> String {
    pid.map_or("PID".into(), |pid| pid.to_string())
}
