//! The words for what a daemon refuses.

use std::path::Path;

use crate::access::MAX_ENTRIES;
use crate::control::Refusal::{self, *};
use crate::output::escape;

/// What failed, and where.
pub fn describe(view: &Path, refusal: &Refusal) -> String {
    let view = escape(view);
    match refusal {
        Stranger => format!("{view} is another user's view"),
        NotHolder => format!("this session has not shown the key of {view}"),
        WrongKey => format!("this is not the key that {view} was mounted with"),
        Keyless => format!("{view} was mounted locked, and only its owner can unlock it the first time"),
        Spent => format!(
            "{view} cannot be unlocked: its volume has been rekeyed elsewhere, or its daemon is ending"
        ),
        Claimed => format!("the volume of {view} is in use by another cryptfs"),
        TooManyGuesses => format!("the daemon of {view} has been shown too many wrong keys"),
        Locked => format!("{view} is locked"),
        Writers => format!("files in {view} are open for writing"),
        ShutToOthers => format!("the kernel keeps other users out of {view}"),
        NoGate => format!("{view} is open to them already, as far as the modes allow"),
        NoSuchSession => "there is no such process".into(),
        FleetingSession => format!("this command is a session of its own, so {view} would lock as it ends"),
        NotListed => format!("they have not been let into {view}"),
        Full => format!("{view} has {MAX_ENTRIES} sessions, logins or grants already"),
        Busy => format!("the daemon of {view} has too many requests waiting"),
        NotUnderstood => format!("the daemon of {view} gave no answer that this program understands"),
        NotStored(reason) => format!("not all that was written to {view} could be stored: {reason}"),
    }
}

/// The next step.
pub fn advise(refusal: &Refusal) -> &'static str {
    match refusal {
        Stranger => "ask the user who mounted it, or show the key with `cryptfs unlock`",
        NotHolder | Locked => "run `cryptfs unlock` on it first",
        WrongKey => "if its header has been replaced, unmount it and mount it again",
        Keyless => "have that user run `cryptfs unlock` on it",
        Spent => crate::advice::AFTER_A_REKEY,
        Claimed => "`cryptfs status` lists the views; if it is being repaired, try again afterwards",
        TooManyGuesses => "wait for a minute, then try again",
        Writers => "close them, or pass --force to store what they have written and fail their next write",
        ShutToOthers => "mount it again with -o allow_granted",
        NoGate => "to let in only some, mount it again with -o allow_granted or --scope session",
        NoSuchSession => "give the ID of a process in that session, such as `echo $$` prints there",
        FleetingSession => {
            "run it from a shell that stays (`sudo -s` gives one), or use `cryptfs run` or --scope user"
        }
        NotListed => "`cryptfs status` lists who has access",
        Full => "revoke some, or grant a group in place of its members",
        Busy => "try again; if it stays so, check the storage",
        NotUnderstood => {
            "try again; if it is of another version, end it with `fusermount3 -u` and mount again"
        }
        NotStored(_) => crate::advice::AFTER_A_LOSS,
    }
}
