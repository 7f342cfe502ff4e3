//! The flags that say who has a key, and for how long.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum, ValueHint};
use nix::unistd::{Group, User};
use serde::{Deserialize, Serialize};

use super::{SecretArgs, VolumeArgs};
use crate::args::options::Options;
use crate::control::Party;
use crate::trust::Fingerprint;

const LONGEST_TIME: Duration = Duration::from_secs(3660 * 24 * 60 * 60);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Scope {
    /// Every process of the user who mounts it
    User,
    /// That user's processes in this session, and their descendants; it locks when the session ends
    Session,
}

impl Scope {
    /// The spelling on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Session => "session",
        }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Locking by the clock")]
#[command(group = ArgGroup::new("timeout").multiple(true).args(["idle", "expire"]))]
pub struct Timeouts {
    /// Lock after this long without use and without an open file, such as 15m
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub idle: Option<Duration>,
    /// Lock this long after the key was last shown, such as 8h
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub expire: Option<Duration>,
    /// Run this shell command after a timeout, and unlock with the passphrase that it prints
    #[arg(long, value_name = "COMMAND", requires = "timeout")]
    pub on_timeout: Option<OsString>,
}

#[derive(Args)]
pub struct Lock {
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
    /// Ends the login that this process manages, and locks only if that was the last.
    #[arg(long, hide = true, conflicts_with = "all")]
    pub logout: Option<i32>,
}

#[derive(Args)]
pub struct Unlock {
    /// The folder that shows the clear text
    pub view: PathBuf,
    #[command(flatten)]
    pub secrets: SecretArgs,
    /// Read the header from FILE [default: the one that was mounted]
    #[arg(long, value_name = "FILE")]
    pub header: Option<PathBuf>,
    /// At the first unlock of a view that a login has left locked, trust the master key with this fingerprint
    #[arg(long, value_name = "FINGERPRINT", value_parser = super::secrets::fingerprint)]
    pub accept_key: Vec<Fingerprint>,
}

#[derive(Args)]
#[group(skip)]
pub struct Whom {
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

impl Whom {
    /// The one that was named.
    pub fn party(&self) -> Option<Party> {
        self.user.map(Party::User).or(self.group.map(Party::Group)).or(self.session.map(Party::Session))
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("whom").required(true))]
pub struct Grant {
    /// The folder that shows the clear text
    pub view: PathBuf,
    #[command(flatten)]
    pub whom: Whom,
    /// Refuse them every change
    #[arg(long)]
    pub read_only: bool,
    /// End it after this long, such as 2h [default: at `revoke` or `unmount`]
    #[arg(long = "for", value_name = "TIME", value_parser = time)]
    pub time: Option<Duration>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("whom").required(true))]
pub struct Revoke {
    /// The folder that shows the clear text
    pub view: PathBuf,
    #[command(flatten)]
    pub whom: Whom,
    /// Every grant
    #[arg(long, group = "whom")]
    all: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub volume: VolumeArgs,
    #[command(flatten)]
    pub options: Options,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).ok().filter(|time| time.subsec_nanos() == 0);
    time.filter(|time| !time.is_zero() && *time <= LONGEST_TIME)
        .ok_or_else(|| "give a number and a unit, such as 90s, 15m, 8h or 7d, of up to ten years".into())
}

fn user(text: &str) -> Result<u32, String> {
    let named = User::from_name(text).ok().flatten().map(|user| user.uid.as_raw());
    named.or(text.parse().ok()).ok_or_else(|| "there is no such user".into())
}

fn group(text: &str) -> Result<u32, String> {
    let named = Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw());
    named.or(text.parse().ok()).ok_or_else(|| "there is no such group".into())
}
