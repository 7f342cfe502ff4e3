//! What `pam_cryptfs` has this program do. `docs/login.md` is the manual.
//!
//! The module's child starts a worker and exits, so that the host never has a child that is stuck in
//! storage. The worker chooses the mount namespace, becomes the user, and only then takes the password
//! and reads the user's files. It runs the commands in its own process: between an `exec` and the
//! next `prctl`, the user's other programs could attach to it.

mod account;
mod channel;
mod commands;
mod list;
mod namespace;
mod password;
mod session;

use std::path::PathBuf;
use std::{env, io, process};

use clap::Args;
use cryptfs_volume::Location;
use rustix::fs::Mode;

use self::account::Account;
use self::channel::Channel;
use crate::error::{Error, Result, failure};
use crate::system;

/// The hidden command's arguments. A module that was loaded before an upgrade still uses them.
#[derive(clap::Subcommand)]
pub enum Step {
    /// Somebody has typed a password: unlock the views of a user who is logged in
    Unlock(Call),
    /// A session opens: mount or join the user's volumes
    Open(Call),
    /// A session that is no login opens: hand over the user's namespace
    Enter(Call),
    /// A session closes
    Close(Call),
    /// The password has changed
    Change(Call),
    /// Succeed if the user has a list of volumes
    Listed {
        #[arg(long)]
        user: String,
    },
}

/// What the module says about one call.
#[derive(Args)]
pub struct Call {
    #[arg(long)]
    user: String,
    /// The process that stands for the login
    #[arg(long)]
    login: i32,
    /// How long the module waits
    #[arg(long)]
    seconds: u32,
    #[arg(long)]
    private: bool,
    /// Set for the second process
    #[arg(long)]
    worker: bool,
}

/// Takes one step of a login.
pub fn run(step: Step) -> Result<()> {
    let call = match &step {
        Step::Listed { user } => return check_listed(user),
        Step::Unlock(call)
        | Step::Open(call)
        | Step::Enter(call)
        | Step::Close(call)
        | Step::Change(call) => call,
    };
    if !call.worker {
        return start_worker().map_err(Error::system("start the login's worker"));
    }
    // A view must not appear over a folder that the session has begun to use. A late logout does no harm.
    if !matches!(step, Step::Close(_)) {
        nix::unistd::alarm::set(call.seconds.max(1));
    }
    let mut channel = Channel::take().map_err(Error::system("reach the PAM module"))?;
    let outcome = work(&step, call, &mut channel);
    channel.finish(outcome.err());
    Ok(())
}

/// The separate view that this user's list gives the volume at `location`.
pub fn listed_view(location: &Location) -> Option<PathBuf> {
    let entries = list::read(&Account::own()?).ok()?;
    let is_it = |listed: Location| listed.dir == location.dir && listed.name == location.name;
    let entry = entries.iter().find(|entry| entry.location().is_ok_and(is_it))?;
    entry.view().ok().filter(|view| *view != location.dir)
}

fn start_worker() -> io::Result<()> {
    // These are the host's, which is often root. Nothing in this process has opened one yet.
    for inherited in system::numbered_entries("/proc/self/fd").into_iter().filter(|&number| number > 2) {
        let _ = nix::unistd::close(inherited);
    }
    system::own_program("login")
        .current_dir("/")
        .args(env::args_os().skip(2))
        .arg("--worker")
        .spawn()
        .map(drop)
}

fn work(step: &Step, call: &Call, channel: &mut Channel) -> Result<()> {
    // Away from the host's terminal, and from signals to its process group.
    rustix::process::setsid().map_err(Error::system("leave the login's session"))?;
    let _ = system::settings::set_name(c"cryptfs");
    rustix::process::umask(Mode::from_raw_mode(0o077));
    let Some(account) = Account::find(&call.user)? else { return Ok(()) };

    let mut namespace = None;
    match step {
        Step::Open(_) | Step::Enter(_) if call.private => {
            // Others, root among them, would lose the power to mount for the whole machine.
            if !has_list(&call.user)? {
                return Ok(());
            }
            namespace = Some(namespace::enter_or_make(account.uid())?);
        }
        Step::Open(_) | Step::Enter(_) => {}
        Step::Close(_) if !call.private => {}
        _ => namespace::enter_if_made(account.uid())?,
    }
    channel.greet(namespace).map_err(Error::system("reach the PAM module"))?;

    account.assume()?;
    let passwords = channel.passwords().map_err(Error::system("get the password from the PAM module"))?;
    match step {
        Step::Unlock(_) => session::unlock(&account, passwords.current(), channel),
        Step::Open(_) => session::open(&account, call.login, passwords.current(), channel),
        Step::Close(_) => session::close(call.login, channel),
        Step::Change(_) => password::change(&account, &passwords, channel),
        Step::Enter(_) | Step::Listed { .. } => Ok(()),
    }
}

/// Asks another process, since this one cannot become the user and come back.
fn has_list(user: &str) -> Result<bool> {
    let mut command = system::own_program("login");
    command.current_dir("/").args(["listed", &format!("--user={user}")]).stderr(process::Stdio::null());
    Ok(command.status().map_err(Error::system("look for the list of volumes"))?.success())
}

fn check_listed(user: &str) -> Result<()> {
    let Some(account) = Account::find(user)? else { return Err(failure("no such user", "check the name")) };
    account.assume()?;
    list::place(&account).map(drop).ok_or_else(|| failure("no list of volumes", "write one"))
}
