//! What `pam_cryptfs` has this program do. `docs/login.md` is the manual.
//!
//! The module's child starts a worker and exits, so that the host, which is the program that called PAM, never has a
//! child that is stuck in storage. The worker chooses the mount namespace, becomes the user, and only then takes the
//! password and reads the user's files. It calls the actions in its own process: between an `exec` and the next
//! `prctl`, the user's other programs could attach to it with ptrace.

mod channel;
mod namespace;
mod password;
mod session;

use std::{env, io, process};

use clap::{Args, ValueEnum};
use nix::unistd::{self, Uid, User};
use rustix::fs::Mode;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use self::channel::PamChannel;
use crate::container::mounter;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result};
use crate::os;
use crate::trust::TrustStore;
use crate::volume_list::{ListedVolume, login};

const ROOT: Uid = Uid::from_raw(0);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LoginStep {
    /// Somebody has typed a password: unlock the views of a user who is logged in
    Unlock,
    /// A session opens: mount or join the user's volumes
    Open,
    /// A session that is no login opens: hand over the user's namespace
    Enter,
    /// A session closes
    Close,
    /// The password has changed
    Change,
    /// Succeed if the user has a list of volumes
    Listed,
}

// A module that was loaded before an upgrade still passes these arguments, so they must not change.
/// What the module says about one call.
#[derive(Args)]
pub struct PamCall {
    step: LoginStep,
    #[arg(long)]
    user: String,
    /// The process that stands for the login
    #[arg(long, default_value_t)]
    login: i32,
    /// How long the module waits
    #[arg(long, default_value_t)]
    seconds: u32,
    #[arg(long)]
    private: bool,
    /// Whether the user's containers may be mounted
    #[arg(long)]
    containers: bool,
    /// Set for the second process
    #[arg(long)]
    worker: bool,
}

/// Takes one step of a login.
pub fn run(call: PamCall) -> Result<()> {
    if call.step == LoginStep::Listed {
        return check_listed(&call.user);
    }
    if !call.worker {
        return start_worker().map_err(Diagnostic::cannot("start the login's worker"));
    }
    // SIGALRM ends the worker when the module stops waiting: a view must not appear over a folder that the session has
    // begun to use. A late logout does no harm.
    if call.step != LoginStep::Close {
        nix::unistd::alarm::set(call.seconds.max(1));
    }
    let mut channel = PamChannel::take().map_err(Diagnostic::cannot("reach the PAM module"))?;
    let outcome = work(&call, &mut channel);
    channel.finish(outcome.err());
    Ok(())
}

/// The user's volumes, and the context in which a login works on them.
fn read_list(user: &User) -> Result<(Context, Vec<ListedVolume>)> {
    let entries = login::find(user).as_ref().map_or(Ok(Vec::new()), login::volumes_in)?;
    let trust = TrustStore::for_login(entries.iter().filter_map(|entry| entry.view().ok()).collect());
    Ok((Context { trust, ..Context::default() }, entries))
}

fn start_worker() -> io::Result<()> {
    // The user's worker must not keep the descriptors of the host, which is often root.
    os::process::close_inherited_descriptors();
    os::own_program("login").current_dir("/").args(env::args_os().skip(2)).arg("--worker").spawn().map(drop)
}

fn work(call: &PamCall, channel: &mut PamChannel) -> Result<()> {
    // Leave the host's terminal, and the process group that its signals go to.
    rustix::process::setsid().map_err(Diagnostic::cannot("leave the login's session"))?;
    let _ = os::set_own_name();
    rustix::process::umask(Mode::from_raw_mode(0o077));
    let Some(user) = find_account(&call.user)? else { return Ok(()) };

    let mut namespace = None;
    match call.step {
        LoginStep::Open | LoginStep::Enter if call.private => {
            // A user without a list gets no namespace. In one, root would lose the power to mount for the whole machine.
            if !has_list(&call.user)? {
                return Ok(());
            }
            namespace = Some(namespace::enter_or_make(user.uid.as_raw())?);
        }
        LoginStep::Open | LoginStep::Enter => {}
        LoginStep::Close if !call.private => {}
        _ => namespace::enter_if_made(user.uid.as_raw())?,
    }
    channel.greet(namespace).map_err(Diagnostic::cannot("reach the PAM module"))?;

    if call.containers && call.step == LoginStep::Open && os::is_root() {
        mounter::start_for(&user)?;
    }
    become_user(&user)?;
    let passwords =
        channel.passwords().map_err(Diagnostic::cannot("get the password from the PAM module"))?;
    let [password, old] = passwords.split();
    match call.step {
        LoginStep::Unlock => session::unlock(&user, password, channel),
        LoginStep::Open => session::open(&user, call.login, password, channel),
        LoginStep::Close => session::close(call.login, channel),
        LoginStep::Change => password::change(&user, [old, password], channel),
        LoginStep::Enter | LoginStep::Listed => Ok(()),
    }
}

/// Asks another process, since this one cannot become the user and come back.
fn has_list(user: &str) -> Result<bool> {
    let mut command = os::own_program("login");
    command.current_dir("/").args(["listed", &format!("--user={user}")]).stderr(process::Stdio::null());
    Ok(command.status().map_err(Diagnostic::cannot("look for the list of volumes"))?.success())
}

fn check_listed(name: &str) -> Result<()> {
    let Some(user) = find_account(name)? else {
        return Err(Diagnostic::new("no such user", "check the name"));
    };
    become_user(&user)?;
    // The administrator's list counts even if it is empty, since the home folder may be a volume.
    let is_listed = login::administrators_list(&user).exists() || login::is_in_use(&login::users_list(&user));
    is_listed.then_some(()).ok_or_else(|| Diagnostic::new("no list of volumes", "write one"))
}

/// `None` if there is no such user, or the program that called PAM is not root's and runs as another user.
fn find_account(name: &str) -> Result<Option<User>> {
    // Whoever ran a setuid program such as `su` could signal a process that kept their real UID. This
    // fails without root.
    let _ = unistd::setresuid(ROOT, ROOT, ROOT);
    let user = User::from_name(name).map_err(Diagnostic::cannot("look up the user"))?;
    Ok(user.filter(|user| os::is_root() || user.uid == unistd::getuid()))
}

/// Takes on the user's IDs and groups, with no way back.
fn become_user(user: &User) -> Result<()> {
    set_ids(user).map_err(Diagnostic::cannot("become the user"))
}

fn set_ids(user: &User) -> io::Result<()> {
    let uid = user.uid;
    if os::is_root() {
        os::switch_to(user)?;
    } else {
        // A screen locker may be setgid, to read the shadow file.
        let gid = unistd::getgid();
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)?;
    }
    // Securebits that the calling program has set can keep capabilities across `setresuid`.
    if uid != ROOT {
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    }
    // The change of IDs has reset the dumpable flag to the machine's `fs.suid_dumpable`.
    os::protect_memory()
}
