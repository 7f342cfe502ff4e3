//! Both ends of starting a daemon.
//!
//! The daemon is a new run of this program, even in the foreground, so it never holds the passphrase
//! or a KDF's memory. Its standard input is a socket to `mount` and its standard output is the open
//! lower folder. In the background it says when its memory is protected, is sent the key, and answers
//! with the outcome of the mount.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use cryptfs_layers::AnyLayer;
use cryptfs_volume::Key;
use cryptfs_volume::intent::LogFile;
use lowerfs::{Dir, Widening};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::stdio;
use serde::{Deserialize, Serialize};
use wrapfs::internal::without_residue;

use super::keyed::{KeyFacts, LayerOptions};
use super::setup::Setup;
use super::{Plan, Terms};
use crate::control::packet::{Message, Packet, receive, send, send_with};
use crate::diagnostic::{Diagnostic, Result};
use crate::os;

#[derive(Serialize, Deserialize)]
enum Progress {
    Protected,
    Mounted { is_write_protected: bool },
    Failed(Diagnostic),
}

impl Message for Progress {
    const LIMIT: usize = 128 << 10;
}

/// A daemon in the background that waits for its key. It ends if this is dropped.
pub struct Starting {
    daemon: Child,
    socket: OwnedFd,
}

impl Starting {
    /// The daemon stays in the namespaces that this process has now.
    pub fn spawn(plan: &Plan, lower: OwnedFd) -> Result<Self> {
        let spawn = |(mut command, socket): (Command, _)| {
            Ok(Self { daemon: command.stderr(Stdio::null()).spawn()?, socket })
        };
        command(plan, lower).and_then(spawn).map_err(Diagnostic::cannot("start the daemon"))
    }

    /// Returns once the view works, and tells whether the folder under it is write-protected.
    pub fn finish(mut self, terms: &Terms, key: Option<&Key>, descriptors: &[OwnedFd]) -> Result<bool> {
        let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
        let outcome = receive::<Progress>(&self.socket)
            .and_then(|_| {
                send_with(&self.socket, terms, &key.map(Key::to_bytes).unwrap_or_default(), &descriptors)
            })
            .and_then(|()| receive(&self.socket));
        let error = match outcome.map(|packet| packet.message) {
            Ok(Progress::Mounted { is_write_protected }) => return Ok(is_write_protected),
            Ok(Progress::Failed(error)) => Some(error),
            _ => None,
        };
        drop(self.socket);
        let ending = self.daemon.wait().map_err(Diagnostic::cannot("wait for the daemon"))?;
        Err(error.unwrap_or_else(|| {
            Diagnostic::new(
                format!("the daemon ended before the view was ready ({ending})"),
                "run it again with --foreground to see why",
            )
        }))
    }
}

/// Turns this process into the daemon, and returns only if that fails.
pub fn become_daemon(plan: &Plan, lower: OwnedFd, terms: &Terms, key: Key) -> Result<()> {
    let replace = |(mut command, socket): (Command, OwnedFd)| {
        send_with(&socket, terms, &key.to_bytes(), &[])?;
        drop(key);
        Err(command.arg("--foreground").exec())
    };
    command(plan, lower).and_then(replace).map_err(Diagnostic::cannot("start the daemon"))
}

fn command(plan: &Plan, lower: OwnedFd) -> io::Result<(Command, OwnedFd)> {
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    let mut command = os::own_program("daemon");
    command
        .args(plan.console.flag())
        .args([&plan.dir, &plan.view])
        .args(plan.options.0.iter().map(|option| format!("-o{}", option.name())));
    command.current_dir("/").stdin(theirs).stdout(lower);
    Ok((command, ours))
}

/// The daemon's side.
pub fn run(plan: &Plan) -> Result<()> {
    let (socket, lower) = take_streams(plan).map_err(Diagnostic::cannot("detach the daemon"))?;
    // Before any thread starts, which would inherit this one's registers.
    let received = without_residue(|| receive_key(plan, &socket, lower));
    let started = received
        .map_err(Diagnostic::cannot("pass the key to the daemon"))
        .and_then(|(setup, layer)| setup.start(layer));
    match started {
        Ok(service) if plan.foreground => service.run(),
        Err(error) if plan.foreground => Err(error),
        Ok(service) => {
            let told = send(socket, &Progress::Mounted { is_write_protected: service.is_write_protected });
            // If `mount` was interrupted, nobody knows that the volume is open.
            if told.is_ok() { service.run() } else { service.stop() }
        }
        Err(error) => {
            let _ = send(socket, &Progress::Failed(error.clone()));
            Err(error)
        }
    }
}

/// Returns the socket and the lower folder. In the background it lets go of the caller's other descriptors.
fn take_streams(plan: &Plan) -> io::Result<(OwnedFd, OwnedFd)> {
    // Nothing in this process has opened a descriptor yet, so none of these has an owner.
    let inherited = os::numbered_entries("/proc/self/fd").into_iter();
    for number in inherited.filter(|&number| number > 2 && !plan.foreground) {
        let _ = nix::unistd::close(number);
    }
    // Process lists would show "exe".
    os::settings::set_name(c"cryptfs")?;
    let handed = (stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    Ok(handed)
}

fn receive_key<'a>(
    plan: &'a Plan,
    socket: &OwnedFd,
    lower: OwnedFd,
) -> io::Result<(Setup<'a>, Option<AnyLayer>)> {
    if !plan.foreground {
        send(socket, &Progress::Protected)?;
    }
    let Packet { message: terms, key, descriptors } = receive::<Terms>(socket)?;
    let key =
        (!key.is_empty()).then(|| Key::from_bytes(&key).ok_or(io::ErrorKind::InvalidData)).transpose()?;
    let root = Dir::new(lower.try_clone()?, None, Widening::Never);
    let layer_options = LayerOptions { strict: plan.options.is_strict(), intent_log: LogFile::new(root)? };
    let facts = key.as_ref().zip(terms.bearings.clone()).map(|(key, bearings)| KeyFacts::of(key, bearings));
    let layer = key.as_ref().zip(facts.as_ref()).map(|(key, facts)| layer_options.layer(key, facts));
    Ok((Setup { plan, terms, lower, key: facts, layer_options, descriptors }, layer))
}
