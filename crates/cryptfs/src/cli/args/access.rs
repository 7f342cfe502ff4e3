//! The flags of the commands that say who has access to a mounted view.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueHint};
use nix::unistd::{Group, User};

use crate::control::Party;
use crate::secret::NamedSecrets;
use crate::trust::Fingerprint;
use crate::values;

#[derive(Args)]
pub struct LockArgs {
    /// The folder that shows the clear text
    #[arg(required_unless_present = "all")]
    pub view: Option<PathBuf>,
    /// Lock all of this user's views; as root, everyone's
    #[arg(long, conflicts_with = "view")]
    pub all: bool,
    /// With --all, leave out the home folders of users whose programs are running
    #[arg(long, requires = "all", conflicts_with = "view")]
    pub spare_homes: bool,
    /// Lock even while files are open for writing
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct UnlockArgs {
    /// The folder that shows the clear text
    pub view: PathBuf,
    #[command(flatten)]
    pub secrets: NamedSecrets,
    /// Read the header from FILE [default: the one that was mounted]
    #[arg(long, value_name = "FILE")]
    pub header: Option<PathBuf>,
    /// At the first unlock of a view that a login has left locked, trust the master key with this fingerprint
    #[arg(long, value_name = "FINGERPRINT", value_parser = values::fingerprint)]
    pub accept_key: Vec<Fingerprint>,
}

#[derive(Args)]
#[group(skip)]
pub struct PartyArgs {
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
    pub fn party(&self) -> Option<Party> {
        self.user.map(Party::User).or(self.group.map(Party::Group)).or(self.session.map(Party::Session))
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("whom").required(true))]
pub struct GrantArgs {
    /// The folder that shows the clear text
    pub view: PathBuf,
    #[command(flatten)]
    pub whom: PartyArgs,
    /// Refuse them every change
    #[arg(long)]
    pub read_only: bool,
    /// End it after this long, such as 2h [default: at `revoke` or `unmount`]
    #[arg(long = "for", value_name = "TIME", value_parser = values::duration)]
    pub time: Option<Duration>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("whom").required(true))]
pub struct RevokeArgs {
    /// The folder that shows the clear text
    pub view: PathBuf,
    #[command(flatten)]
    pub whom: PartyArgs,
    /// Every grant
    #[arg(long, group = "whom")]
    all: bool,
}

fn user(text: &str) -> Result<u32, String> {
    let named = User::from_name(text).ok().flatten().map(|user| user.uid.as_raw());
    named.or(text.parse().ok()).ok_or_else(|| "there is no such user".into())
}

fn group(text: &str) -> Result<u32, String> {
    let named = Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw());
    named.or(text.parse().ok()).ok_or_else(|| "there is no such group".into())
}
