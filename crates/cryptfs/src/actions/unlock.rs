//! `cryptfs unlock`, and the daemon's child that unlocks by the command of `--on-timeout`. The passphrase stays in this
//! process, and the daemon is shown the key.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Args;
use cryptfs_volume::{Location, LockedVolume, ReadKey, RootScan};
use nix::sys::signal::SigSet;

use super::mount::keyless;
use crate::container::refusals;
use crate::context::Context;
use crate::control::client::Connection;
use crate::control::handle::DaemonHandle;
use crate::control::{RequestError, UnlockPurpose, ViewInfo, errors};
use crate::diagnostic::{Diagnostic, Result, WRONG_KEY, cannot_run, print_warning};
use crate::open::{Unlocker, VolumeSpec};
use crate::os::{self, is_ready_within};
use crate::secret::{NamedSecrets, SecretInput, SecretReader};
use crate::trust::Fingerprint;
use crate::values;

/// How often the command is run while it gives a wrong passphrase.
const ATTEMPTS: usize = 3;

#[derive(Default, Args)]
pub struct UnlockArgs {
    /// The folder that shows the clear text, or the volume's name or folder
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

/// Unlocks a view, or adds the caller to those who have unlocked it.
pub fn unlock(context: &Context, UnlockArgs { view, secrets, header, accept_key }: UnlockArgs) -> Result<()> {
    let daemon = DaemonHandle::of_view(&view)?;
    let mounted = VolumeSpec::from(daemon.volume.location());
    let spec = VolumeSpec { secrets, header: header.or(mounted.header), accept_key, ..mounted };
    show_key(context, &daemon, &spec, UnlockPurpose::Caller, &mut None)
}

/// The same for a daemon that has been found. The secret is asked for unless `unlocked` has the key already.
pub(super) fn show_key(
    context: &Context,
    daemon: &DaemonHandle,
    spec: &VolumeSpec,
    purpose: UnlockPurpose,
    unlocked: &mut Option<ReadKey>,
) -> Result<()> {
    // The daemon would refuse too, but only after the secret had been typed.
    let refusal = match daemon.volume {
        ViewInfo { obsolete: true, .. } => Some(RequestError::Obsolete),
        ViewInfo { keyless: true, .. } if daemon.owner != os::own_user() => Some(RequestError::Keyless),
        _ => None,
    };
    if let Some(refusal) = refusal {
        return Err(errors::refused(&daemon.view, refusal));
    }
    let location = daemon.open_location(spec.header.as_deref())?;
    let key = match unlocked {
        Some(key) => key,
        // A keyless daemon takes any key, so this one is checked as `mount` would check it.
        None if daemon.volume.keyless => unlocked.insert(Unlocker::at(context, spec, &location)?.unlock()?),
        None => unlocked.insert(key_of(&context.input, &location, &spec.secrets)?),
    };
    if daemon.volume.keyless {
        key.reach_through(&location);
        keyless::unlock(context, daemon, purpose, key)
    } else {
        if let Some(layout) = daemon.volume.layout.as_ref().filter(|_| daemon.volume.container) {
            refusals::beside_image(location.dir(), &location.root()?, layout).inspect(print_warning);
        }
        daemon.unlock(purpose, key.key())
    }
}

/// Asks for the secret of a mounted volume. The daemon takes only the key that it was mounted with, so a
/// forged or old header gains nothing here.
fn key_of(input: &SecretInput, location: &Location, secrets: &NamedSecrets) -> Result<ReadKey> {
    let volume = LockedVolume::open(&RootScan::new(location)?, secrets.method())?;
    Ok(SecretReader::new(input, secrets).about(location.dir()).try_each(|reader| volume.unlock(reader))?.0)
}

/// Unlocks the view with this device number by the passphrase that `command` prints.
/// It stays locked if the command prints nothing.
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
            .and_then(|location| key_of(&input, &location, &NamedSecrets::default()));
        unlocked.and_then(|key| daemon.unlock(UnlockPurpose::Caller, key.key()))
    };
    let _ = child.wait();
    unlocked
}
