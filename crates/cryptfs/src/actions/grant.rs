//! `cryptfs grant` and `cryptfs revoke`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::control::handle::DaemonHandle;
use crate::control::{Party, Request};
use crate::diagnostic::{Result, warn};
use crate::os;
use crate::os::process::Process;
use crate::output::escape;

/// Lets someone in, or replaces their earlier grant. It ends after `time`, which is at most ten years.
pub fn grant(view: &Path, to: Party, read_only: bool, time: Option<Duration>) -> Result<()> {
    let daemon = DaemonHandle::of_view(view)?;
    let seconds = time.map(|time| time.as_secs().try_into().expect("ten years fit into 32 bits"));
    daemon.request(&Request::Grant { to, read_only, seconds })?;

    let uid = match to {
        Party::User(uid) => Some(uid),
        Party::Group(_) => None,
        Party::Session(pid) => Process::of(pid).map(|process| process.uid),
    };
    if uid != Some(daemon.owner) && daemon.owner != 0 && !read_only {
        let owner = os::user_name(daemon.owner);
        warn(
            format!(
                "files that they create will belong to {owner}: only a daemon of root's can give them away"
            ),
            "for files of their own, have root mount the volume",
        );
    }
    // With an ACL, the mode's group bits are the ACL's mask, and so the most that any named user gets.
    let is_shut = |root: std::fs::Metadata| root.mode() & 0o011 == 0 && uid != Some(root.uid());
    if uid != Some(0) && daemon.view.metadata().is_ok_and(is_shut) {
        warn(
            format!("the mode of {} still keeps other users out", escape(&daemon.view)),
            "holding the key is not owning the files: open them with chmod or setfacl",
        );
    }
    Ok(())
}

/// Takes a party's access away. Without a party, it ends every grant.
pub fn revoke(view: &Path, party: Option<Party>) -> Result<()> {
    DaemonHandle::of_view(view)?.request(&Request::Revoke(party))
}
