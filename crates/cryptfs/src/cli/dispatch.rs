//! Turns each parsed command into the call of an action, and prints what that returns.

use zeroize::Zeroizing;

use super::args::{Command, KeyCommand};
use super::check::CheckPrinter;
use super::{key_list, list, ls, manual, target};
use crate::actions::convert::{self, ConvertArgs};
use crate::actions::files::copy::{self, ImportArgs};
use crate::actions::files::mirror;
use crate::actions::files::read;
use crate::actions::{
    adopt, check, grant, image, init, key, known, lock, mount, run, status, unlock, unmount,
};
use crate::container::mounter;
use crate::context::Context;
use crate::daemon::{self, DaemonArgs};
use crate::diagnostic::{Diagnostic, Result};
use crate::secret::keyring;
use crate::volume_list::ListedVolume;
use crate::{login, os, output};

pub(super) fn run(context: &Context, mut command: Command) -> Result<()> {
    let entry = target::apply(context.console, &mut command)?;
    run_on(context, command, entry.as_ref())
        .map_err(|error| known::resolve::explain_missing(entry.as_ref(), error))
}

/// `entry` is that of the volume which the command works on.
fn run_on(context: &Context, command: Command, entry: Option<&ListedVolume>) -> Result<()> {
    let console = context.console;
    match command {
        Command::Open(args) => known::open(context, args),
        Command::Close(args) => known::close(console, &args),
        Command::List { json } => list::print(&known::list()?, json),
        Command::Forget(args) => known::forget(context, &args),
        Command::Init { volume, new, container } => init::init(context, &volume, &new, container),
        Command::Grow(args) => image::grow(context, &args),
        Command::Mount(request) => mount::mount(context, &request),
        Command::Unmount { view, force } => unmount::unmount(&view, force),
        Command::Lock(args) => lock::lock(console, &args),
        Command::Unlock(args) => unlock::unlock(context, args),
        Command::Grant(args) => grant::grant(args),
        Command::Revoke(args) => grant::revoke(args),
        Command::Sync { view } => lock::sync(&view),
        Command::Run(args) => {
            // The child gets the same arguments as this process.
            let mut unlocker = os::own_program("unlock-for-run");
            unlocker.args(console.flag());
            unlocker.args(std::env::args_os().skip(1).skip_while(|word| word != "run").skip(1));
            run::run(console, &args.volume, &args.command, &mut unlocker)
        }
        Command::Status { view, requests, json } => {
            super::status::print(&status::views(view.as_deref())?, requests, json)
        }
        Command::Passwd(args) => {
            let new = key::passwd(context, &args)?;
            // A slot that is named by its label may be another member's.
            entry
                .iter()
                .filter(|_| args.label.is_none())
                .for_each(|entry| known::update_keyring(entry, &new));
            Ok(())
        }
        Command::Key(command) => run_key(context, command),
        Command::Check(options) => {
            check::check(context, &options, &mut CheckPrinter::new(console, options.json))
        }
        Command::Rekey(args) => convert::rekey(context, &args),
        Command::Encrypt(args) => convert::encrypt(context, &args),
        Command::Decrypt(args) => convert::decrypt(context, &args).map(|()| {
            if let Some(entry) = entry.filter(|_| !args.undo) {
                console.note(&format!(
                    "{} is still in your list of volumes; `cryptfs forget` drops it",
                    entry.name()
                ));
            }
        }),
        Command::Import(ImportArgs { volume, from: Some(from), into, mirroring, force, .. })
            if mirroring.mirror =>
        {
            mirror::mirror(context, &volume, &from, &into.unwrap_or_default(), &mirroring, force)
        }
        Command::Import(ImportArgs { volume, from: Some(from), into, replace, .. }) => {
            copy::import(context, &volume, &from, &into.unwrap_or_default(), replace)
        }
        Command::Import(ImportArgs { volume, force, allow_metadata_loss, .. }) => {
            convert::import_retired(context, &ConvertArgs { volume, force, allow_metadata_loss })
        }
        Command::Adopt(args) => adopt::adopt(context, &args),
        Command::Export(args) => copy::export(context, &args),
        Command::Ls(args) => ls::list(context, &args),
        Command::Cat { volume, paths } => read::cat(context, &volume, &paths),
        Command::Locate { volume, paths, json } => ls::locate(context, &volume, &paths, json),
        Command::Login(step) => login::run(step),
        Command::Daemon(args) => daemon::launch::run(&DaemonArgs { console, ..args }),
        Command::Guard { device } => daemon::watchdog::run(device),
        Command::Mounter { user } => mounter::run(user.as_deref()),
        Command::Prompt { device, command } => unlock::unlock_by_command(device, &command),
        Command::UnlockForRun(args) => run::unlock_for_parent(context, args.volume, args.options),
        Command::Keyring(call) => keyring::serve(&call),
        Command::Names => list::print_names(),
        Command::Generate { folder } => manual::generate(&folder),
    }
}

fn run_key(context: &Context, command: KeyCommand) -> Result<()> {
    match command {
        KeyCommand::List { volume, verify, json } => {
            key_list::print(context.console, &key::list(context, &volume, verify)?, json)
        }
        KeyCommand::Add(args) => key::add(context, &args),
        KeyCommand::Remove(args) => key::remove(context, &args),
        KeyCommand::Change(args) => key::change(context, &args),
        KeyCommand::Merge(volume) => key::merge(context, &volume),
        KeyCommand::ShowRecovery(volume) => {
            let key = init::recovery_key_text(context.console, &key::recovery_key(context, &volume)?);
            let line = Zeroizing::new([key.as_str(), "\n"].concat());
            output::print(&line).map_err(Diagnostic::cannot("write to standard output"))
        }
        KeyCommand::Recover { volume, label, new } => key::recover(context, volume, label.as_ref(), new),
    }
}
