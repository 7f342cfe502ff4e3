//! Turns each parsed command into the call of an action, and prints what that returns.

use zeroize::Zeroizing;

use super::args::{Command, ImportArgs, KeyCommand, LockArgs, UnlockArgs};
use super::check::CheckPrinter;
use super::ls::{self, ListPrinter};
use super::{key_list, manual};
use crate::actions::check;
use crate::actions::convert::{self, ConvertOptions};
use crate::actions::files::copy;
use crate::actions::files::{list, read};
use crate::actions::{adopt, grant, init, key, lock, mount, on_timeout, run, status, unlock, unmount};
use crate::context::Context;
use crate::daemon::{self, DaemonArgs};
use crate::diagnostic::{Diagnostic, Result};
use crate::{login, os, output};

pub(super) fn run(context: &Context, command: Command) -> Result<()> {
    let console = context.console;
    match command {
        Command::Init { volume, new } => init::init(context, &volume, &new),
        Command::Mount(request) => mount::mount(context, &request),
        Command::Unmount { view } => unmount::unmount(&view),
        Command::Lock(LockArgs { view: Some(view), force, .. }) => lock::lock(&view, force),
        Command::Lock(args) => lock::lock_all(console, args.force, args.spare_homes),
        Command::Unlock(UnlockArgs { view, secrets, header, accept_key }) => {
            unlock::unlock(context, &view, secrets, header, accept_key)
        }
        Command::Grant(args) => {
            let party = args.whom.party().expect("the command line demands one");
            grant::grant(&args.view, party, args.read_only, args.time)
        }
        Command::Revoke(args) => grant::revoke(&args.view, args.whom.party()),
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
        Command::Key(command) => run_key(context, command),
        Command::Check(options) => {
            check::check(context, &options, |location| CheckPrinter::new(console, options.json, location))
        }
        Command::Rekey(args) => {
            let (spec, options) = args.split();
            convert::rekey(context, &spec, options)
        }
        Command::Encrypt(args) => {
            let (spec, options) = args.common.split();
            convert::encrypt(context, &spec, options, &args.new, args.new_passphrase_file.as_deref())
        }
        Command::Decrypt(args) => {
            let (spec, options) = args.common.split();
            convert::decrypt(context, &spec, options, args.yes)
        }
        Command::Import(ImportArgs { volume, from: Some(from), into, replace, .. }) => {
            copy::import(context, &volume, &from, &into.unwrap_or_default(), replace)
        }
        Command::Import(ImportArgs { volume, force, allow_metadata_loss, .. }) => {
            convert::import_retired(context, &volume, ConvertOptions { force, allow_metadata_loss })
        }
        Command::Adopt(args) => adopt::adopt(context, &args.volume, args.view.as_deref(), args.yes),
        Command::Export(args) => copy::export(context, &args.volume, &args.options),
        Command::Ls(args) => {
            let mut printer = ListPrinter::new(args.long, args.json);
            list::list(context, &args.volume, &args.path.unwrap_or_default(), args.recursive, &mut printer)
        }
        Command::Cat(args) => read::cat(context, &args.volume, &args.paths),
        Command::Locate(args) => {
            ls::print_located(&read::locate(context, &args.volume, &args.paths)?, args.json)
        }
        Command::Login(step) => login::run(step),
        Command::Daemon { dir, view, options, foreground } => {
            daemon::launch::run(&DaemonArgs { dir, view, options, foreground, console })
        }
        Command::Guard { device } => daemon::watchdog::run(device),
        Command::Prompt { device, command } => on_timeout::unlock_by_command(device, &command),
        Command::UnlockForRun(args) => run::unlock_for_parent(context, args.volume, args.options),
        Command::Generate { folder } => manual::generate(&folder),
    }
}

fn run_key(context: &Context, command: KeyCommand) -> Result<()> {
    match command {
        KeyCommand::List { volume, verify, json } => {
            key_list::print(context.console, &key::list(context, &volume, verify)?, json)
        }
        KeyCommand::Add(args) => key::add(context, &args.volume, args.label.as_ref(), &args.new),
        KeyCommand::Remove { volume, label } => key::remove(context, &volume, &label),
        KeyCommand::Change(args) => key::change(context, &args.volume, args.label.as_ref(), &args.new),
        KeyCommand::Merge(volume) => key::merge(context, &volume),
        KeyCommand::ShowRecovery(volume) => {
            let key = key::recovery_key(context, &volume)?.to_text();
            let line = Zeroizing::new([key.as_str(), "\n"].concat());
            output::print(&line).map_err(Diagnostic::cannot("write to standard output"))
        }
        KeyCommand::Recover { volume, label, new } => key::recover(context, volume, label.as_ref(), new),
    }
}
