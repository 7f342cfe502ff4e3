//! The `cryptfs` command and its daemon. `docs/commands.md` is the reference.

#![forbid(unsafe_code)]

mod advice;
mod args;
mod checks;
mod claim;
mod commands;
mod control;
mod daemon;
mod error;
mod gocryptfs;
mod login;
mod mount_helper;
mod options;
mod output;
mod secret;
mod system;
mod volume_words;
mod warning;

use std::process::ExitCode;

use args::Command;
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
    system::protect_memory().map_err(Error::system("turn off core dumps"))?;
    match command {
        Command::Init(args) => commands::init::run(&args),
        Command::Mount(args) => commands::mount::run(&args),
        Command::Unmount { view } => commands::unmount::run(&view),
        Command::Status { view, json } => commands::status::run(view.as_deref(), json),
        Command::Check(args) => commands::check::run(&args),
        Command::Login(step) => login::run(step),
        Command::Daemon(plan) => daemon::background::run(&plan),
        Command::Guard { device } => daemon::guard::run(device),
    }
}
