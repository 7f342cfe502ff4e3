//! `cryptfs grant`.

use std::os::unix::fs::MetadataExt;

use crate::args::Grant;
use crate::control::reach::Found;
use crate::control::{Party, Request};
use crate::error::Result;
use crate::system::process::Process;
use crate::warning::Warning;

/// Lets someone in, or replaces their earlier grant.
pub fn run(args: &Grant) -> Result<()> {
    let found = Found::of_view(&args.view)?;
    let to = args.whom.party().expect("the command line demands one");
    let seconds = args.time.map(|time| time.as_secs().try_into().expect("the command line limits it"));
    found.order(&Request::Grant { to, read_only: args.read_only, seconds })?;

    let uid = match to {
        Party::User(uid) => Some(uid),
        Party::Group(_) => None,
        Party::Session(pid) => Process::of(pid).map(|process| process.uid),
    };
    if uid != Some(found.owner) && found.owner != 0 && !args.read_only {
        Warning::NewFilesAreOwners { owner: found.owner }.show();
    }
    // With an ACL, the group's bits are the most that any named user gets.
    let is_shut = |root: std::fs::Metadata| root.mode() & 0o011 == 0 && uid != Some(root.uid());
    if uid != Some(0) && found.view.metadata().is_ok_and(is_shut) {
        Warning::ModesKeepOut(&found.view).show();
    }
    Ok(())
}
