//! The command line: parses the arguments, calls an action, and prints its result.

mod args;
mod check;
mod completions;
mod dispatch;
mod help;
mod key_list;
mod list;
mod ls;
mod manual;
mod parse;
mod status;
mod target;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use self::args::{Command, CommandLine};
use self::parse::Invocation;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, print_error};
use crate::os::{self, apparmor};
use crate::output::Console;

/// Does what this process's arguments ask for, and returns its exit code.
pub fn main() -> ExitCode {
    match parse::parse().map(run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => print_error(error),
        Err(code) => code,
    }
}

fn run(invocation: Invocation) -> Result<()> {
    match invocation {
        Invocation::Command(CommandLine { command, quiet }) => {
            match command {
                // `run` sees no secret, and its command is to have the caller's limits.
                Command::Run(_) => {}
                // This needs the AppArmor profile, to make a user namespace.
                Command::UnlockForRun(_) => protect_memory()?,
                _ => harden()?,
            }
            dispatch::run(&Context { console: Console { quiet }, ..Context::default() }, command)
        }
        Invocation::MountHelper(call) => {
            // A change of user resets the dumpable flag, so it comes first.
            call.switch_user()?;
            harden()?;
            call.mount()
        }
    }
}

/// Protects this process's memory, and gives up the AppArmor profile that only `run` needs.
fn harden() -> Result<()> {
    protect_memory()?;
    // A kernel that refuses this must not keep anyone from their files.
    let _ = apparmor::leave_profile();
    Ok(())
}

fn protect_memory() -> Result<()> {
    os::protect_memory().map_err(Diagnostic::cannot("turn off core dumps"))
}
