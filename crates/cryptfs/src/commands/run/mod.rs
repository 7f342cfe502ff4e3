//! `cryptfs run`. A child gets the key to a daemon, so that this process, which stays, never has a secret.

mod child;

use std::path::Path;

use cryptfs_volume::Location;
use rustix::process::{self, Pid};

use super::join;
use crate::args::{Mount, Run, Scope};
use crate::checks::clear_files::{ClearFiles, search_mounted};
use crate::control::reach::Found;
use crate::control::{Purpose, Request};
use crate::error::{Context, Error, Result};
use crate::system::programs::writes_inside;
use crate::system::{self, mounts, namespace};
use crate::warning::Warning;
use crate::{output, words};

/// Ends this process as the command ended, unless something else has failed.
pub fn run(args: &Run) -> Result<()> {
    let location = args.volume.location()?;
    check_output(&location.dir)?;
    let arguments = std::env::args_os().skip(1).skip_while(|word| word != "run").skip(1);
    let unlocking = system::own_program("unlock-for-run").args(arguments).status();
    let unlocking = unlocking.map_err(Error::system("start a process"))?;
    if !unlocking.success() {
        child::end_like(unlocking);
    }
    let found = Found::serving(&location)?.ok_or_else(|| Error::DaemonGone(location.dir.clone()))?;
    let ending = enter(&found, &location).and_then(|()| child::supervise(&args.command));
    // Or this process would keep the view busy.
    let _ = std::env::set_current_dir("/");
    found.order(&Request::Leave)?;
    warn_of_stray_saves(&found, &location.dir);
    child::end_like(ending?)
}

/// The command may have handed a path to a program outside the namespace, such as tmux or a running editor.
fn warn_of_stray_saves(found: &Found, dir: &Path) {
    let Some(strays) = search_mounted(found) else { return };
    ClearFiles::of(&strays.unencrypted).warning(dir).inspect(|warning| warning.show());
    if strays.is_cut_short {
        output::note(&words::strays::cut_short());
    }
}

/// The child's side.
pub fn unlock(Run { volume, options, .. }: Run) -> Result<()> {
    // Process lists would show "exe".
    let _ = system::settings::set_name(c"cryptfs");
    let args = Mount {
        volume,
        view: None,
        init: false,
        scope: Scope::Session,
        options,
        ciphertext: None,
        foreground: false,
        force: false,
        login: None,
        keyless: false,
        timeouts: Default::default(),
        new: Default::default(),
    };
    join::join_or_mount(&args, Purpose::Run(Pid::as_raw(process::getppid())))
}

/// The caller's shell has opened `> DIR/FILE` in the bare folder.
fn check_output(dir: &Path) -> Result<()> {
    if system::numbered_entries("/proc/self/fd").into_iter().any(|number| writes_inside(dir, number))
        && mounts::view_at(dir)?.is_none()
    {
        return Err(Error::OutputInLower(dir.to_owned()));
    }
    Ok(())
}

/// Makes the daemon's view show at the volume's folder, for this process.
fn enter(found: &Found, Location { dir, .. }: &Location) -> Result<()> {
    let is_at =
        |point| mounts::view_at(point).map(|it| it.is_some_and(|it| it.device == found.volume.device));
    let working_folder = std::env::current_dir().ok();
    if !found.volume.private {
        Warning::AlsoClearAt(&found.view).show();
    }
    if !is_at(dir)? {
        if found.volume.private {
            namespace::enter(&found.namespaces).map_err(Error::NoNamespace)?;
        }
        // A private view can be of the same folder by another path.
        if !is_at(dir)? {
            if !is_at(&found.view)? {
                return Err(Error::MountedInOtherNamespace { dir: dir.clone(), pid: found.pid.unwrap_or(0) });
            }
            namespace::enter_new().map_err(Error::NoNamespace)?;
            namespace::bind(&found.view, dir).context("mount on", dir)?;
        }
    }
    // A folder that is inside the encrypted one has another name in the view.
    match working_folder {
        Some(folder) if folder.starts_with(dir) => std::env::set_current_dir(&folder)
            .or_else(|_| std::env::set_current_dir(dir))
            .context("enter", dir),
        Some(folder) => std::env::set_current_dir(&folder).context("enter", &folder),
        None => Ok(()),
    }
}
