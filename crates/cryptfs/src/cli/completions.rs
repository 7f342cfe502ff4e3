//! Completions for the shells, made from the command line's own definition. They offer the names of known volumes.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, ValueHint};
use clap_complete::{Generator, Shell};

use crate::PROGRAM;

/// The positional arguments that take a volume's name, if they come first.
const TAKE_NAMES: [&str; 3] = ["dir", "view", "name"];

pub(super) fn visible_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|below| !below.is_hide_set())
}

/// Writes the completions for bash, zsh and fish.
pub(super) fn write(line: Command, folder: &Path) -> io::Result<()> {
    let mut line = visible(Box::leak(Box::new(line))).bin_name(PROGRAM);
    line.build();
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        let mut script = Vec::new();
        shell.try_generate(&line, &mut script)?;
        match shell {
            Shell::Bash => extend_bash(&line, &mut script)?,
            Shell::Zsh => script = extend_zsh(&String::from_utf8_lossy(&script)).into(),
            _ => extend_fish(&line, &mut script)?,
        }
        std::fs::write(folder.join(shell.file_name(PROGRAM)), script)?;
    }
    Ok(())
}

/// The generated function offers flags where a path is due, and splits paths at spaces. When there is
/// nothing on offer, bash completes paths by itself. Names are read line by line, since `compgen -W` would expand them.
fn extend_bash(line: &Command, script: &mut Vec<u8>) -> io::Result<()> {
    let flags = Vec::from_iter(path_flags(line)).join("|");
    let commands = Vec::from_iter(commands_with_names(line)).join("|");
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
    case $3 in {commands})
        ((${{#kept[@]}})) && return
        while IFS= read -r word; do
            [[ $word == "${{2//\\/}}"* ]] && COMPREPLY+=("$word")
        done < <(cryptfs names 2>/dev/null)
        ((${{#COMPREPLY[@]}})) && compopt -o filenames -o plusdirs 2>/dev/null
    esac
    return 0
}}
complete -F _cryptfs_or_path -o bashdefault -o default cryptfs
"#
    )
}

/// The generated script completes files for each positional argument. The first of a command gets names as well.
fn extend_zsh(script: &str) -> String {
    const FUNCTION: &str = "_cryptfs_volumes() {\n    local -a names=(${(f)\"$(cryptfs names 2>/dev/null)\"})\n    \
                            _alternative 'volumes:volume:compadd -a names' 'files:file:_files'\n}\n";
    let (mut extended, mut is_first, mut is_init) = (String::new(), false, false);
    for line in script.lines() {
        if line.starts_with("_arguments ") {
            is_first = !is_init;
        }
        is_init = line == "(init)";
        let positional = line.strip_prefix("':").map(|rest| rest.trim_start_matches(':'));
        let takes_name = positional.is_some_and(|it| {
            std::mem::take(&mut is_first) && TAKE_NAMES.iter().any(|name| it.starts_with(name))
        });
        extended += &if takes_name { line.replace(":_files'", ":_cryptfs_volumes'") } else { line.into() };
        extended += "\n";
        if line.starts_with("#compdef") {
            extended += FUNCTION;
        }
    }
    extended
}

fn extend_fish(line: &Command, script: &mut Vec<u8>) -> io::Result<()> {
    let commands = Vec::from_iter(commands_with_names(line)).join(" ");
    writeln!(
        script,
        "complete -c cryptfs -n 'contains -- (commandline -opc)[-1] {commands}' -a '(cryptfs names)' -d Volume"
    )
}

/// The last word of each command whose first argument can be a volume's name.
fn commands_with_names(command: &Command) -> BTreeSet<&str> {
    let first = command.get_positionals().next().map(|it| it.get_id().as_str());
    let takes_name = command.get_name() != "init" && first.is_some_and(|id| TAKE_NAMES.contains(&id));
    command
        .get_subcommands()
        .flat_map(commands_with_names)
        .chain(takes_name.then(|| command.get_name()))
        .collect()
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
