//! From the process's arguments to a command, with help and usage errors on the way.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};
use cryptfs_volume::{RecoveryKey, gocryptfs};

use super::{Command, CommandLine, Flag};
use crate::advice::{self, Report};
use crate::error::Error;
use crate::{mount_helper, output};

/// A key would be taken for VIEW, and be written to the disk as a folder's name.
fn holds_key(arguments: &[String]) -> bool {
    // What follows `run DIR --` is another program's business.
    let is_run = arguments
        .iter()
        .skip(1)
        .find(|word| !word.starts_with('-'))
        .is_some_and(|word| word == "run" || word == "unlock-for-run");
    let arguments = arguments.split(|word| is_run && word == "--").next().unwrap_or_default();
    let is_expected = arguments.iter().any(|argument| argument.starts_with("--recovery-key"));
    arguments.iter().filter_map(|argument| argument.rsplit('=').next()).any(|text| {
        // Many folders are named by a hash, which differs from a master key only in having no hyphens.
        let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        RecoveryKey::parse(text).is_ok()
            || (is_hex
                && (is_expected || text.contains('-'))
                && gocryptfs::parse_master_key(text.as_bytes()).is_ok())
    })
}

/// The whole command line, hidden parts included.
pub fn definition() -> clap::Command {
    CommandLine::command()
}

/// Whether `word` is one of the commands.
pub fn is_command(word: &std::ffi::OsStr) -> bool {
    word == "help" || CommandLine::command().find_subcommand(word).is_some()
}

/// clap suggests and lists them like any other.
fn forget_hidden_commands(error: &mut clap::Error) {
    let line = CommandLine::command();
    for kind in [ContextKind::SuggestedSubcommand, ContextKind::ValidSubcommand] {
        if let Some(ContextValue::Strings(mut names)) = error.remove(kind) {
            names.retain(|name| !line.find_subcommand(name).is_some_and(clap::Command::is_hide_set));
            if !names.is_empty() {
                error.insert(kind, ContextValue::Strings(names));
            }
        }
    }
}

/// The command to run, or the exit code once help or a usage error has been printed.
pub fn parse() -> Result<Command, ExitCode> {
    let arguments =
        Vec::from_iter(std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()));
    // This comes before clap, whose message could quote a mistyped key.
    if let Some(flag) = Flag::among(&arguments) {
        return Err(Report::from(Error::FlagOfGocryptfs(flag)).show());
    }
    if holds_key(&arguments) {
        return Err(Report::from(Error::SecretInArguments).show());
    }
    let arguments =
        mount_helper::translate(std::env::args_os().collect()).map_err(|error| Report::from(error).show())?;
    let line = CommandLine::try_parse_from(arguments).map_err(|mut error| {
        if !error.use_stderr() {
            let _ = error.print();
            return ExitCode::SUCCESS;
        }
        forget_hidden_commands(&mut error);
        // The text quotes arguments, which a wildcard may have filled with others' file names.
        let text: String = error.to_string().lines().map(|line| output::escape(line) + "\n").collect();
        let _ = io::stderr().write_all(text.as_bytes());
        ExitCode::from(advice::USAGE)
    })?;
    output::be_quiet(line.quiet);
    Ok(line.command)
}
