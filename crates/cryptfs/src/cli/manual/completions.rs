//! Completions for bash, zsh and fish.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, ValueHint};
use clap_complete::{Generator, Shell};

use super::visible_subcommands;
use crate::PROGRAM;

pub(super) fn write(line: Command, folder: &Path) -> io::Result<()> {
    let mut line = visible(Box::leak(Box::new(line))).bin_name(PROGRAM);
    line.build();
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        let mut script = Vec::new();
        shell.try_generate(&line, &mut script)?;
        if shell == Shell::Bash {
            leave_paths_to_bash(&line, &mut script)?;
        }
        std::fs::write(folder.join(shell.file_name(PROGRAM)), script)?;
    }
    Ok(())
}

/// The generated function offers flags where a path is due, and splits paths at spaces. When there is
/// nothing on offer, bash completes paths by itself.
fn leave_paths_to_bash(line: &Command, script: &mut Vec<u8>) -> io::Result<()> {
    let flags = Vec::from_iter(path_flags(line)).join("|");
    write!(
        script,
        r#"
_cryptfs_or_path() {{
    COMPREPLY=()
    case $3 in {flags}) return ;; esac
    _cryptfs "$@"
    local word kept=()
    for word in "${{COMPREPLY[@]}}"; do
        [[ $word == -* && $2 != -* ]] || kept+=("$word")
    done
    COMPREPLY=("${{kept[@]}}")
}}
complete -F _cryptfs_or_path -o bashdefault -o default cryptfs
"#
    )
}

fn path_flags(command: &Command) -> BTreeSet<String> {
    let own = command.get_arguments().filter(|flag| flag.get_value_hint() == ValueHint::AnyPath);
    let own = own.filter_map(Arg::get_long).map(|long| format!("--{long}"));
    own.chain(command.get_subcommands().flat_map(path_flags)).collect()
}

/// clap_complete offers hidden commands and flags too, and clap cannot take any away. So this builds a
/// copy without them.
fn visible(command: &'static Command) -> Command {
    Command::new(command.get_name())
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .args(command.get_arguments().filter(|flag| !flag.is_hide_set()).map(copy))
        .subcommands(visible_subcommands(command).map(visible))
}

fn copy(flag: &'static Arg) -> Arg {
    let mut copy = Arg::new(flag.get_id()).help(flag.get_help().cloned().unwrap_or_default());
    if let Some(short) = flag.get_short() {
        copy = copy.short(short);
    }
    if let Some(long) = flag.get_long() {
        copy = copy.long(long);
    }
    if !flag.get_action().takes_values() {
        return copy.action(clap::ArgAction::SetTrue);
    }
    let values = flag.get_possible_values();
    if !values.is_empty() {
        copy = copy.value_parser(PossibleValuesParser::new(values));
    }
    copy.action(flag.get_action().clone())
        .num_args(flag.get_num_args().unwrap_or_default())
        .value_names(flag.get_value_names().unwrap_or_default().to_vec())
        .value_hint(flag.get_value_hint())
        .required(flag.is_required_set())
}
