//! The daemon's child that runs the command of `--on-timeout`, and unlocks the view with the passphrase that it prints.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::SigSet;

use super::unlock;
use crate::control::client::Connection;
use crate::control::handle::DaemonHandle;
use crate::control::{UnlockPurpose, errors};
use crate::diagnostic::{Diagnostic, Result, WRONG_KEY, cannot_run};
use crate::os::{self, is_ready_within};
use crate::secret::{NamedSecrets, SecretInput};

/// How often the command is run while it gives a wrong passphrase.
const ATTEMPTS: usize = 3;

/// Unlocks the view with this device number. It stays locked if the command prints nothing.
pub fn unlock_by_command(device: u64, command: &OsStr) -> Result<()> {
    // The command would inherit the daemon's signal mask.
    SigSet::empty().thread_set_mask().map_err(Diagnostic::cannot("unblock signals"))?;
    let daemon = Connection::to_device(device, os::own_user()).and_then(DaemonHandle::at);
    let daemon = daemon.ok_or_else(|| errors::daemon_gone(Path::new("the view")))?;
    let mut attempts = 1..ATTEMPTS;
    loop {
        match attempt(&daemon, command) {
            Err(error) if error.code == WRONG_KEY && attempts.next().is_some() => {}
            result => return result,
        }
    }
}

fn attempt(daemon: &DaemonHandle, command: &OsStr) -> Result<()> {
    let (output, writer) = std::io::pipe().map_err(Diagnostic::cannot("make a pipe"))?;
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).env("CRYPTFS_VIEW", &daemon.view).env("CRYPTFS_DIR", &daemon.volume.dir);
    let spawned = shell.stdin(Stdio::null()).stdout(writer).spawn();
    drop(shell);
    let mut child = spawned.map_err(|error| cannot_run(Path::new("/bin/sh"), error))?;
    is_ready_within(&output, None);
    let has_printed_nothing = rustix::io::ioctl_fionread(&output) == Ok(0);
    // The pipe stays open until the command has ended, so that a further line does not kill it with SIGPIPE.
    let input = SecretInput::pipe(output.into());
    let unlocked = if has_printed_nothing {
        Ok(())
    } else {
        let unlocked = daemon
            .open_location(None)
            .and_then(|location| unlock::key_of(&input, &location, &NamedSecrets::default()));
        unlocked.and_then(|key| daemon.unlock(UnlockPurpose::Caller, key.key()))
    };
    let _ = child.wait();
    unlocked
}
