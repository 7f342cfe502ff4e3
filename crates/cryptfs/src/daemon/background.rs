//! Both ends of starting a daemon in the background.
//!
//! The daemon is a new run of this program, so it never holds the passphrase or a KDF's memory. Its
//! standard input is a socket to `mount` and its standard output is the open lower folder. It says
//! when its memory is protected, is sent the key, and answers with the outcome of the mount.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use cryptfs_volume::Key;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::stdio;
use zeroize::Zeroizing;

use super::{Destination, Plan, Service};
use crate::advice::Report;
use crate::claim::Mark;
use crate::control::{receive, send};
use crate::error::{Error, Result};
use crate::{PROGRAM, system};

/// `None` once the view works.
type Failure = Option<Report>;

/// Starts the daemon, and returns once its view works.
pub fn start(plan: &Plan, lower: OwnedFd, key: &Key) -> Result<()> {
    let (mut daemon, socket) = spawn(plan, lower).map_err(Error::system("start the daemon"))?;
    let outcome = receive::<()>(&socket).and_then(|()| {
        rustix::net::send(&socket, &key.to_bytes(), SendFlags::NOSIGNAL)?;
        receive::<Failure>(&socket)
    });
    let Some(failure) = outcome.transpose() else { return Ok(()) };
    drop(socket);
    let ending = daemon.wait().map_err(Error::system("wait for the daemon"))?;
    Err(failure.map_or(Error::DaemonEnded(ending), Error::Relayed))
}

fn spawn(plan: &Plan, lower: OwnedFd) -> io::Result<(Child, OwnedFd)> {
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    let mut command = own_program("daemon");
    command.args([&plan.dir, &plan.view]).args(["--scope", plan.scope.name()]);
    command.args(plan.options.words.iter().map(|word| format!("-o{}", word.name())));
    command.args(plan.header.map(|Mark(mark)| format!("--header={mark}")));
    // Joined by `=`, a name may begin with a hyphen.
    command.args(
        plan.header_entries.iter().map(|name| OsString::from_iter(["--header-entry=".as_ref(), &**name])),
    );
    Ok((command.stdin(theirs).stdout(lower).spawn()?, ours))
}

/// A new run of this program that keeps no folder busy and has nobody to complain to.
pub(super) fn own_program(subcommand: &str) -> Command {
    // This path still leads to our own version after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(PROGRAM).arg(subcommand).current_dir("/").stderr(Stdio::null());
    command
}

/// The daemon's side.
pub fn run(plan: &Plan) -> Result<()> {
    let (socket, lower) = leave_caller().map_err(Error::system("detach the daemon"))?;
    match receive_key(&socket).and_then(|key| Service::start(plan, lower, key, Destination::Syslog)) {
        Ok(service) => {
            let told = send(socket, &Failure::None);
            // If `mount` was interrupted, nobody knows that the volume is open.
            if told.is_ok() { service.run() } else { service.stop() }
        }
        Err(error) => {
            let report = Report::from(error);
            let _ = send(socket, &Some(&report));
            Err(Error::Relayed(report))
        }
    }
}

/// Lets go of the caller's session and descriptors. Returns the socket and the lower folder.
fn leave_caller() -> io::Result<(OwnedFd, OwnedFd)> {
    // Nothing in this process has opened a descriptor yet, so none of these has an owner.
    for inherited in system::numbered_entries("/proc/self/fd").into_iter().filter(|&number| number > 2) {
        let _ = nix::unistd::close(inherited);
    }
    rustix::process::setsid()?;
    // Process lists would show "exe".
    rustix::thread::set_name(c"cryptfs")?;
    let handed = (stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    Ok(handed)
}

fn receive_key(socket: &OwnedFd) -> Result<Key> {
    let mut bytes = Zeroizing::new([0; 512]);
    let mut exchange = || {
        send(socket, &())?;
        let (length, _) = rustix::net::recv(socket, &mut bytes[..], RecvFlags::empty())?;
        Key::from_bytes(&bytes[..length]).ok_or(io::Error::from(io::ErrorKind::InvalidData))
    };
    exchange().map_err(Error::system("pass the key to the daemon"))
}
