//! Starts a daemon and hands it the key: the side of `mount`, and that of the daemon.
//!
//! The daemon is a new run of this program, even in the foreground, so it never holds the passphrase or a KDF's memory.
//! Its standard input is a socket to `mount`, and its standard output is the open lower folder. In the background it
//! says when its memory is protected, is then sent the key, and answers with the outcome of the mount.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use cryptfs_volume::Key;
use cryptfs_volume::intent::LogFile;
use lowerfs::{Dir, Widening};
use rustix::stdio;
use serde::{Deserialize, Serialize};
use wrapfs::internal::without_residue;

use super::config::{DaemonArgs, DaemonConfig};
use super::startup::{self, Handover};
use super::view::KeyFacts;
use crate::control::packet::{Message, Packet, receive, send, send_with, socket_pair};
use crate::diagnostic::{Diagnostic, Result};
use crate::os;

/// What a daemon in the background tells `mount`.
#[derive(Serialize, Deserialize)]
enum StartupMessage {
    Protected,
    Mounted { is_write_protected: bool },
    Failed(Diagnostic),
}

impl Message for StartupMessage {
    const LIMIT: usize = 128 << 10;
}

/// A daemon in the background that waits for its key. It exits if this is dropped.
pub struct StartingDaemon {
    daemon: Child,
    socket: OwnedFd,
}

impl StartingDaemon {
    /// The daemon stays in the namespaces that this process has now.
    pub fn spawn(args: &DaemonArgs, lower: OwnedFd) -> Result<Self> {
        let spawn = |(mut command, socket): (Command, _)| {
            Ok(Self { daemon: command.stderr(Stdio::null()).spawn()?, socket })
        };
        command(args, lower).and_then(spawn).map_err(Diagnostic::cannot("start the daemon"))
    }

    /// Returns once the view works, and tells whether the folder under it is write-protected.
    pub fn finish(
        mut self,
        config: &DaemonConfig,
        key: Option<&Key>,
        descriptors: &[OwnedFd],
    ) -> Result<bool> {
        let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
        let outcome = receive::<StartupMessage>(&self.socket)
            .and_then(|_| {
                send_with(&self.socket, config, &key.map(Key::to_bytes).unwrap_or_default(), &descriptors)
            })
            .and_then(|()| receive(&self.socket));
        let error = match outcome.map(|packet| packet.message) {
            Ok(StartupMessage::Mounted { is_write_protected }) => return Ok(is_write_protected),
            Ok(StartupMessage::Failed(error)) => Some(error),
            _ => None,
        };
        drop(self.socket);
        let exit_status = self.daemon.wait().map_err(Diagnostic::cannot("wait for the daemon"))?;
        Err(error.unwrap_or_else(|| {
            Diagnostic::new(
                format!("the daemon ended before the view was ready ({exit_status})"),
                "run it again with --foreground to see why",
            )
        }))
    }
}

/// Turns this process into the daemon, and returns only if that fails.
pub fn become_daemon(
    args: &DaemonArgs,
    lower: OwnedFd,
    config: &DaemonConfig,
    key: Key,
    descriptors: &[OwnedFd],
) -> Result<()> {
    let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
    let replace = |(mut command, socket): (Command, OwnedFd)| {
        send_with(&socket, config, &key.to_bytes(), &descriptors)?;
        drop(key);
        Err(command.arg("--foreground").exec())
    };
    command(args, lower).and_then(replace).map_err(Diagnostic::cannot("start the daemon"))
}

fn command(args: &DaemonArgs, lower: OwnedFd) -> io::Result<(Command, OwnedFd)> {
    let (ours, theirs) = socket_pair()?;
    let mut command = os::own_program("daemon");
    command
        .args(args.console.flag())
        .args([&args.dir, &args.view])
        .args(args.options.given.iter().map(|option| format!("-o{}", option.name())));
    command.current_dir("/").stdin(theirs).stdout(lower);
    Ok((command, ours))
}

/// The daemon's side.
pub fn run(args: &DaemonArgs) -> Result<()> {
    let (socket, lower) = take_streams(args).map_err(Diagnostic::cannot("detach the daemon"))?;
    // The traces of the key are wiped before any thread starts, since that would inherit this one's registers.
    let received = without_residue(|| receive_key(args, &socket, lower));
    let started = received
        .map_err(Diagnostic::cannot("pass the key to the daemon"))
        .and_then(|it| startup::start(args, it));
    match started {
        Ok(daemon) if args.foreground => daemon.run(),
        Err(error) if args.foreground => Err(error),
        Ok(daemon) => {
            let told =
                send(socket, &StartupMessage::Mounted { is_write_protected: daemon.is_write_protected });
            // If `mount` was interrupted, nobody knows that the volume is open.
            if told.is_ok() { daemon.run() } else { daemon.unmount() }
        }
        Err(error) => {
            let _ = send(socket, &StartupMessage::Failed(error.clone()));
            Err(error)
        }
    }
}

/// Returns the socket and the lower folder. In the background it closes the caller's other descriptors.
fn take_streams(args: &DaemonArgs) -> io::Result<(OwnedFd, OwnedFd)> {
    if !args.foreground {
        os::process::close_inherited_descriptors();
    }
    os::set_own_name()?;
    let handed = (stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    Ok(handed)
}

fn receive_key(args: &DaemonArgs, socket: &OwnedFd, lower: OwnedFd) -> io::Result<Handover> {
    if !args.foreground {
        send(socket, &StartupMessage::Protected)?;
    }
    let Packet { message: mut config, key, descriptors } = receive::<DaemonConfig>(socket)?;
    let key =
        (!key.is_empty()).then(|| Key::from_bytes(&key).ok_or(io::ErrorKind::InvalidData)).transpose()?;
    let lower = Dir::new(lower, None, Widening::Never);
    let intent_log = LogFile::new(lower.clone())?;
    let key = key.as_ref().zip(config.volume_facts.take()).map(|(key, volume)| {
        let facts = KeyFacts::of(key, volume);
        let layer = facts.layer(key, args, &intent_log);
        (facts, layer)
    });
    Ok(Handover { config, lower, intent_log, key, descriptors })
}
