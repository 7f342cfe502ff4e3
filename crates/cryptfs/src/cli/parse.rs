//! Parses the process's arguments, and prints the help or a usage error if that is what they come to.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, FromArgMatches};
use cryptfs_volume::{RecoveryKey, gocryptfs};

use super::args::CommandLine;
use super::help;
use crate::diagnostic::{Diagnostic, Result, USAGE, print_error};
use crate::mount_helper::{HelperArgs, HelperCall};
use crate::output::escape;

/// The flags that people bring along from gocryptfs, without their hyphens, and what to do instead. `masterkey` comes
/// first, since it may have left a key in the shell's history.
const GOCRYPTFS_FLAGS: [(&str, &str); 5] = [
    (
        "masterkey",
        "pass --recovery-key, which asks for the key; if you gave one here, clear it from your shell's history",
    ),
    ("passfile", "pass --passphrase-file FILE"),
    ("extpass", "pass --passphrase-command COMMAND"),
    ("config", "pass --header FILE"),
    ("ro", "pass -o ro to `cryptfs mount`"),
];

/// The two forms in which this program is called.
pub(super) enum Invocation {
    Command(CommandLine),
    MountHelper(HelperCall),
}

/// What to run, or the exit code if nothing is left to do.
pub(super) fn parse() -> Result<Invocation, ExitCode> {
    let arguments = Vec::from_iter(std::env::args_os());
    // This comes before clap, whose message could quote a mistyped key.
    check_arguments(&arguments).map_err(print_error)?;
    let Some(helper) = HelperArgs::recognise(&arguments, CommandLine::command).map_err(print_error)? else {
        let parsed = help::definition()
            .try_get_matches_from(arguments)
            .and_then(|it| CommandLine::from_arg_matches(&it));
        return parsed.map(Invocation::Command).map_err(print_clap_error);
    };
    let options = helper.fstab_options().map_err(print_error)?;
    let call = HelperCall::new(&helper, options, CommandLine::command()).map_err(print_clap_error)?;
    if helper.fake { Err(ExitCode::SUCCESS) } else { Ok(Invocation::MountHelper(call)) }
}

fn check_arguments(arguments: &[OsString]) -> Result<()> {
    let arguments = Vec::from_iter(arguments.iter().map(|argument| argument.to_string_lossy().into_owned()));
    check_no_gocryptfs_flags(&arguments)?;
    if holds_key(&arguments) {
        return Err(Diagnostic::usage(
            "a recovery key was given as an argument, which every user of the machine can see",
            "--recovery-key takes no value, and asks for the key; clear this from your shell's history",
        ));
    }
    Ok(())
}

/// Whether an argument is a recovery key or master key. It would be taken for VIEW, and be stored as a folder's name.
fn holds_key(arguments: &[String]) -> bool {
    // What follows `run DIR --` is another program's business.
    let is_run = arguments
        .iter()
        .skip(1)
        .find(|word| !word.starts_with('-'))
        .is_some_and(|word| word == "run" || word == "unlock-for-run");
    let arguments = arguments.split(|word| is_run && word == "--").next().unwrap_or_default();
    let is_expected = arguments.iter().any(|argument| argument.starts_with("--recovery-key"));
    let values = Vec::from_iter(arguments.iter().filter_map(|argument| argument.rsplit('=').next()));
    RecoveryKey::is_among(&values)
        || values.iter().any(|text| {
            // Many folders are named by a hash, which differs from a master key only in having no hyphens.
            let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
            is_hex
                && (is_expected || text.contains('-'))
                && gocryptfs::parse_master_key(text.as_bytes()).is_ok()
        })
}

/// clap returns the help and the version as errors too.
fn print_clap_error(mut error: clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    forget_hidden_commands(&mut error);
    // The text quotes arguments, which a wildcard may have filled with others' file names.
    let text: String = error.to_string().lines().map(|line| escape(line) + "\n").collect();
    let _ = io::stderr().write_all(text.as_bytes());
    ExitCode::from(USAGE)
}

/// clap suggests and lists hidden commands like any other.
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

/// Refuses the [`GOCRYPTFS_FLAGS`]. gocryptfs takes one hyphen or two, and a value after `=`.
fn check_no_gocryptfs_flags(arguments: &[String]) -> Result<()> {
    let names = arguments
        .iter()
        .take_while(|it| *it != "--")
        .filter_map(|argument| argument.strip_prefix("--").or(argument.strip_prefix('-'))?.split('=').next());
    match GOCRYPTFS_FLAGS.into_iter().find(|(flag, _)| names.clone().any(|name| name == *flag)) {
        Some((flag, hint)) => {
            Err(Diagnostic::usage(format!("-{flag} is a flag of gocryptfs, not of Cryptfs"), hint))
        }
        None => Ok(()),
    }
}
