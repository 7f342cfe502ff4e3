//! The command of `--on-timeout`. A child runs it and derives the key, so the daemon sees no passphrase.

use std::ffi::{OsStr, OsString};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::SigSet;

use crate::advice::{Report, WRONG_KEY};
use crate::args::SecretArgs;
use crate::commands::unlock;
use crate::control::Purpose;
use crate::control::client::Connection;
use crate::control::reach::Found;
use crate::error::{Error, Result};
use crate::system::{self, is_ready_within};

/// How often it is run while it gives a wrong passphrase.
const ATTEMPTS: usize = 3;

/// The daemon's side.
pub struct Prompt {
    device: u64,
    command: OsString,
    is_showing: Arc<AtomicBool>,
}

impl Prompt {
    /// For the view with this device number.
    pub fn new(device: u64, command: OsString) -> Self {
        Self { device, command, is_showing: Arc::default() }
    }

    /// Starts the command, unless it still runs from an earlier timeout.
    pub fn show(&self) {
        if self.is_showing.swap(true, Ordering::SeqCst) {
            return;
        }
        let mut child = system::own_program("prompt");
        child.arg(self.device.to_string()).arg("--").arg(&self.command);
        child.stdin(Stdio::null()).stdout(Stdio::null());
        let is_showing = self.is_showing.clone();
        let started = std::thread::Builder::new().spawn(move || {
            if !child.status().is_ok_and(|status| status.success()) {
                tracing::warn!("the command of --on-timeout did not unlock the view");
            }
            is_showing.store(false, Ordering::SeqCst);
        });
        if let Err(error) = started {
            tracing::warn!(%error, "could not start the command of --on-timeout");
            self.is_showing.store(false, Ordering::SeqCst);
        }
    }
}

/// The child's side.
pub fn run(device: u64, command: &OsStr) -> Result<()> {
    // The daemon's mask would pass on to the command.
    SigSet::empty().thread_set_mask().map_err(Error::system("unblock signals"))?;
    let found = Connection::to_device(device, system::own_user()).and_then(Found::at);
    let found = found.ok_or_else(|| Error::DaemonGone("the view".into()))?;
    let mut attempts = 1..ATTEMPTS;
    loop {
        match attempt(&found, command).map_err(Report::from) {
            Err(report) if report.code == WRONG_KEY && attempts.next().is_some() => {}
            result => return result.map_err(Error::Relayed),
        }
    }
}

fn attempt(found: &Found, command: &OsStr) -> Result<()> {
    let (output, writer) = std::io::pipe().map_err(Error::system("make a pipe"))?;
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).env("CRYPTFS_VIEW", &found.view).env("CRYPTFS_DIR", &found.volume.dir);
    let spawned = shell.stdin(Stdio::null()).stdout(writer).spawn();
    drop(shell);
    let mut child = spawned.map_err(|source| Error::CannotRun { program: "/bin/sh".into(), source })?;
    is_ready_within(&output, None);
    let unlocked = if rustix::io::ioctl_fionread(&output) == Ok(0) {
        Ok(())
    } else {
        rustix::stdio::dup2_stdin(&output).map_err(Error::system("read the command's output"))?;
        let unlocked = found.reach(None).and_then(|reached| unlock::key_of(&reached, &SecretArgs::default()));
        unlocked.and_then(|unlocked| found.unlock(Purpose::Caller, &unlocked.key))
    };
    let _ = child.wait();
    unlocked
}
