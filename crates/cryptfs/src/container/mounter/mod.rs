//! The mounter: a second process that puts a container's inner file system on the view, and takes it away again.
//!
//! It has no key. It is apart from the daemon so that the daemon needs no privilege, and so that someone is left to take
//! the inner file system away when the daemon is killed. A command starts one mounter, and gives each of its daemons a
//! connection, which a thread of the mounter serves as a [`session`].

mod backend;
mod kernel;
mod messages;
mod owner;
mod privileges;
mod room;
mod session;
mod udisks;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use nix::sys::signal::SigSet;
use nix::unistd::User;
use rustix::stdio;

pub use self::messages::{Answer, AttachOrder, Order};
use super::e2fs;
use crate::control::packet::{receive, send_with, socket_pair};
use crate::diagnostic::{Diagnostic, Result};
use crate::os::{self, programs};

/// The socket to the mounter that this process has started.
static MOUNTER: OnceLock<OwnedFd> = OnceLock::new();
/// Whether this process was root when it did that.
static IS_PRIVILEGED: AtomicBool = AtomicBool::new(false);

/// Starts the mounter for `user`, in a process that is root and is about to become that user.
pub fn start_for(user: &User) -> Result<()> {
    // Only root can set this, and the daemons will inherit it.
    os::try_become_io_flusher();
    IS_PRIVILEGED.store(true, SeqCst);
    start(Some(user)).map(drop).map_err(Diagnostic::cannot("start the mounter"))
}

/// Whether this process's mounter has no right to mount.
pub fn needs_udisks() -> bool {
    !os::is_root() && !IS_PRIVILEGED.load(SeqCst)
}

/// Refuses a container that this process cannot mount on `view`.
pub fn check_available(dir: &Path, view: &Path, allows_others: bool) -> Result<()> {
    if needs_udisks() {
        udisks::check_available(dir, view, allows_others)?;
    }
    e2fs::check_installed()
}

/// A new connection to the mounter, for one daemon.
pub fn connect() -> Result<OwnedFd> {
    let connect = || {
        let (ours, theirs) = socket_pair()?;
        let mounter = MOUNTER.get().map_or_else(|| start(None), Ok)?;
        send_with(mounter, &Order::Connect, &[], &[theirs.as_fd()]).map(|()| ours)
    };
    connect().map_err(Diagnostic::cannot("start the mounter"))
}

fn start(user: Option<&User>) -> io::Result<&'static OwnedFd> {
    let (ours, theirs) = socket_pair()?;
    let mut command = os::own_program("mounter");
    command.args(user.iter().flat_map(|user| ["--", &user.name]));
    command.current_dir("/").stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(MOUNTER.get_or_init(|| ours))
}

/// The mounter's side. Returns once its command and all its daemons have gone.
pub fn run(user: Option<&str>) -> Result<()> {
    let prepare = || {
        os::process::close_inherited_descriptors();
        // At a shutdown it gets the same signal as the daemon, which still needs it then.
        SigSet::all().thread_block()?;
        rustix::process::setsid()?;
        rustix::thread::set_name(programs::MOUNTER_NAME)?;
        user.map_or(Ok(()), privileges::keep_only_what_mounts)
    };
    prepare().map_err(Diagnostic::cannot("start the mounter"))?;
    thread::scope(|scope| {
        while let Ok(packet) = receive::<Order>(stdio::stdin()) {
            packet.descriptors.into_iter().for_each(|socket| _ = scope.spawn(|| session::serve(socket)));
        }
    });
    Ok(())
}
