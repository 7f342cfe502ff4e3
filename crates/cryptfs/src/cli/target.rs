//! Before a command runs, puts the volume or the view that is meant in place of the word that was typed.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::args::{Command, KeyCommand};
use crate::actions::known::{self, resolve};
use crate::control::handle::DaemonHandle;
use crate::diagnostic::Result;
use crate::open::VolumeSpec;
use crate::os::{self, mounts, paths};
use crate::output::Console;
use crate::volume_list::{KnownVolumes, ListedVolume};

/// When a command takes the ways to unlock that the list remembers. It never does if a flag names one.
#[derive(Clone, Copy)]
enum Remembered {
    Always,
    /// The command reads on after the passphrase, or is used to try one. A passphrase in a pipe would be taken for the
    /// new one, be passed to a program, or seem right.
    UnlessPiped,
    /// The command leaves clear text on the storage. With no terminal it asks no question, and the passphrase is the consent.
    OnTerminal,
    Never,
}

/// Changes `command`, and gives the entry of the volume that it works on.
pub(super) fn apply(console: Console, command: &mut Command) -> Result<Option<ListedVolume>> {
    use Remembered::*;
    let (spec, remembered) = match command {
        Command::Unmount { view, .. } | Command::Sync { view } | Command::Status { view: Some(view), .. } => {
            return replace_view(console, view);
        }
        Command::Lock(args) => {
            return args.view.as_mut().map_or(Ok(None), |view| replace_view(console, view));
        }
        Command::Grant(args) => return replace_view(console, &mut args.view),
        Command::Revoke(args) => return replace_view(console, &mut args.view),
        Command::Unlock(args) => {
            replace_view(console, &mut args.view)?;
            let (view, known) = (paths::resolve(&args.view)?, KnownVolumes::read().unwrap_or_default());
            let is_it = |it: &&ListedVolume| {
                resolve::mounted_view(it).is_ok_and(|it| it.is_some_and(|it| it.point == view))
            };
            if let Some(entry) = known.0.iter().find(is_it).filter(|_| !args.secrets.names_any()) {
                args.secrets = entry.secrets()?;
            }
            return Ok(None);
        }
        // The folder is to be made or filled, so it is a path whatever else it could mean.
        Command::Mount(request) if request.init => return Ok(None),
        Command::Encrypt(args) if !resolve::is_only_a_name(&args.common.volume.dir) => return Ok(None),
        Command::Mount(request) => {
            resolve::unswap(console, request);
            let is_name = resolve::is_only_a_name(&request.volume.dir);
            let entry = replace_volume(console, &mut request.volume, Always)?;
            entry.iter().filter(|_| is_name).try_for_each(|entry| known::complete(request, entry))?;
            return Ok(entry);
        }
        Command::Adopt(args) => {
            let given = paths::resolve(&args.volume.dir)?;
            let entry = replace_volume(console, &mut args.volume, Always)?;
            // Someone who names the folder of a closed view wants the files that were saved there.
            let is_bare_view = entry.as_ref().and_then(ListedVolume::separate_view).as_ref() == Some(&given)
                && mounts::view_at(&given)?.is_none();
            args.view = args.view.take().or(is_bare_view.then_some(given));
            return Ok(entry);
        }
        Command::Run(args) => (&mut args.volume, Never),
        // Its parent has printed the notes.
        Command::UnlockForRun(args) => {
            return replace_volume(Console { quiet: true }, &mut args.volume, UnlessPiped);
        }
        Command::Passwd(args) => (&mut args.volume, UnlessPiped),
        Command::Check(args) => (&mut args.volume, UnlessPiped),
        Command::Rekey(args) => (&mut args.common.volume, Always),
        Command::Encrypt(args) => {
            (&mut args.common.volume, if args.undo && !args.yes { OnTerminal } else { UnlessPiped })
        }
        Command::Decrypt(args) => (&mut args.common.volume, if args.yes { Always } else { OnTerminal }),
        Command::Import(args) => (&mut args.volume, Always),
        Command::Grow(args) => (&mut args.volume, Always),
        Command::Export(args) => (&mut args.volume, Always),
        Command::Ls(args) => (&mut args.volume, Always),
        Command::Cat { volume, paths: inside } | Command::Locate { volume, paths: inside, .. } => {
            let entry = replace_volume(console, volume, Always)?;
            if inside.iter().all(|path| path.is_relative()) {
                return Ok(entry);
            }
            // People paste the path that a file has in the view.
            let view = entry.as_ref().and_then(ListedVolume::separate_view);
            let view = view.or_else(|| Some(DaemonHandle::serving(&volume.location().ok()?).ok()??.view));
            for path in inside {
                if let Some(rest) = view.as_ref().and_then(|view| path.strip_prefix(view).ok()) {
                    *path = rest.into();
                }
            }
            return Ok(entry);
        }
        Command::Key(command) => match command {
            KeyCommand::List { volume, verify, .. } => (volume, if *verify { UnlessPiped } else { Never }),
            KeyCommand::Add(args) | KeyCommand::Change(args) => (&mut args.volume, UnlessPiped),
            KeyCommand::Remove(args) => (&mut args.volume, Always),
            KeyCommand::Merge(volume) | KeyCommand::ShowRecovery(volume) => (volume, Always),
            KeyCommand::Recover { volume, .. } => (volume, Never),
        },
        // These find their volumes themselves, or have none.
        Command::Open(_)
        | Command::Close(_)
        | Command::List { .. }
        | Command::Forget(_)
        | Command::Init { .. }
        | Command::Status { view: None, .. }
        | Command::Login(_)
        | Command::Daemon(_)
        | Command::Guard { .. }
        | Command::Mounter { .. }
        | Command::Prompt { .. }
        | Command::Keyring(_)
        | Command::Names
        | Command::Generate { .. } => return Ok(None),
    };
    replace_volume(console, spec, remembered)
}

fn replace_view(console: Console, view: &mut PathBuf) -> Result<Option<ListedVolume>> {
    *view = resolve::find_view(console, view)?;
    Ok(None)
}

fn replace_volume(
    console: Console,
    spec: &mut VolumeSpec,
    remembered: Remembered,
) -> Result<Option<ListedVolume>> {
    let entry = resolve::find_volume(console, &resolve::known_for(&spec.dir)?, spec)?;
    let applies = match remembered {
        Remembered::Always => true,
        Remembered::UnlessPiped => io::stdin().is_terminal() || os::has_null_stdin() || os::has_ended_stdin(),
        Remembered::OnTerminal => io::stdin().is_terminal(),
        Remembered::Never => false,
    };
    if let Some(entry) = entry.as_ref().filter(|_| applies && !spec.secrets.names_any()) {
        spec.secrets = entry.secrets()?;
    }
    Ok(entry)
}
