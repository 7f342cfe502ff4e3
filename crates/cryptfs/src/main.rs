//! The `cryptfs` command and its daemon. `docs/commands.md` is the reference.

#![forbid(unsafe_code)]

mod access;
mod advice;
mod args;
mod checks;
mod claim;
mod commands;
mod control;
mod crash;
mod daemon;
mod error;
mod login;
mod manual;
mod mount_helper;
mod open;
mod output;
mod secret;
mod system;
mod trust;
mod warning;
mod words;

use std::process::ExitCode;

use args::Command;
use control::Request;
use control::reach::Found;
use error::{Error, Result};

/// The name in messages, in the log and in process lists.
const PROGRAM: &str = "cryptfs";

fn main() -> ExitCode {
    let command = match args::parse() {
        Ok(command) => command,
        Err(code) => return code,
    };
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => advice::Report::from(error).show(),
    }
}

fn run(command: Command) -> Result<()> {
    // `run` sees no secret, and its command is to have the caller's limits.
    if !matches!(command, Command::Run(_)) {
        system::protect_memory().map_err(Error::system("turn off core dumps"))?;
    }
    if !matches!(command, Command::Run(_) | Command::UnlockForRun(_)) {
        // Only `run` needs the profile. A kernel that refuses this must not keep anyone from their files.
        let _ = system::apparmor::leave_profile();
    }
    match command {
        Command::Init(args) => commands::init::run(&args),
        Command::Mount(args) => commands::mount::run(&args),
        Command::Unmount { view } => commands::unmount::run(&view),
        Command::Lock(args) => commands::lock::run(&args),
        Command::Unlock(args) => commands::unlock::run(args),
        Command::Grant(args) => commands::grant::run(&args),
        Command::Revoke(args) => Found::of_view(&args.view)?.order(&Request::Revoke(args.whom.party())),
        Command::Sync { view } => Found::of_view(&view)?.order(&Request::Sync),
        Command::Run(args) => commands::run::run(&args),
        Command::UnlockForRun(args) => commands::run::unlock(args),
        Command::Prompt { device, command } => daemon::prompt::run(device, &command),
        Command::Status { view, requests, json } => commands::status::run(view.as_deref(), requests, json),
        Command::Key(command) => commands::key::run(command),
        Command::Check(args) => commands::check::run(&args),
        Command::Rekey(args) => commands::moving::rekey::run(&args),
        Command::Encrypt(args) => commands::moving::encrypt::run(&args),
        Command::Decrypt(args) => commands::moving::decrypt::run(&args),
        Command::Import(args) => commands::offline::copy::import(&args),
        Command::Adopt(args) => commands::adopt::run(&args),
        Command::Export(args) => commands::offline::copy::export(&args),
        Command::Ls(args) => commands::offline::list::run(&args),
        Command::Cat(args) => commands::offline::read::cat(&args),
        Command::Locate(args) => commands::offline::read::locate(&args),
        Command::Generate { folder } => manual::generate(&folder),
        Command::Login(step) => login::run(step),
        Command::Daemon(plan) => daemon::launch::run(&plan),
        Command::Guard { device } => daemon::guard::run(device),
    }
}
