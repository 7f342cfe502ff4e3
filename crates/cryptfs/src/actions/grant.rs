//! `cryptfs grant` and `cryptfs revoke`.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueHint};
use nix::unistd::{Group, User};

use crate::control::handle::DaemonHandle;
use crate::control::{Party, Request};
use crate::diagnostic::{Result, warn};
use crate::os::process::Process;
use crate::output::escape;
use crate::{os, values};

#[derive(Args)]
#[group(skip)]
struct PartyArgs {
    /// A user, by name or number
    #[arg(long, group = "whom", value_parser = user, value_hint = ValueHint::Username)]
    user: Option<u32>,
    /// The members of a group, by name or number
    #[arg(long, group = "whom", value_parser = group)]
    group: Option<u32>,
    /// The session that the process PID is in
    #[arg(long, group = "whom", value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    session: Option<i32>,
}

impl PartyArgs {
    fn party(&self) -> Option<Party> {
        self.user.map(Party::User).or(self.group.map(Party::Group)).or(self.session.map(Party::Session))
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("whom").required(true))]
pub struct GrantArgs {
    /// The folder that shows the clear text, or the volume's name or folder
    pub view: PathBuf,
    #[command(flatten)]
    whom: PartyArgs,
    /// Refuse them every change
    #[arg(long)]
    read_only: bool,
    /// End it after this long, such as 2h [default: at `revoke` or `unmount`]
    #[arg(long = "for", value_name = "TIME", value_parser = values::duration)]
    time: Option<Duration>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("whom").required(true))]
pub struct RevokeArgs {
    /// The folder that shows the clear text, or the volume's name or folder
    pub view: PathBuf,
    #[command(flatten)]
    whom: PartyArgs,
    /// Every grant
    #[arg(long, group = "whom")]
    all: bool,
}

/// Lets someone in, or replaces their earlier grant. It ends after `time`, which is at most ten years.
pub fn grant(GrantArgs { view, whom, read_only, time }: GrantArgs) -> Result<()> {
    let (daemon, to) = (DaemonHandle::of_view(&view)?, whom.party().expect("the command line demands one"));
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
pub fn revoke(RevokeArgs { view, whom, .. }: RevokeArgs) -> Result<()> {
    DaemonHandle::of_view(&view)?.request(&Request::Revoke(whom.party()))
}

fn user(text: &str) -> Result<u32, String> {
    let named = User::from_name(text).ok().flatten().map(|user| user.uid.as_raw());
    named.or(text.parse().ok()).ok_or_else(|| "there is no such user".into())
}

fn group(text: &str) -> Result<u32, String> {
    let named = Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw());
    named.or(text.parse().ok()).ok_or_else(|| "there is no such group".into())
}
