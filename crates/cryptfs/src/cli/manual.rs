//! Man pages and shell completions, made from the command line's own definition.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::{Generator, Shell};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::args::CommandLine;
use crate::PROGRAM;
use crate::diagnostic::{IoResultExt, Result};
use crate::mount_helper::HelperArgs;

const SOURCE: &str = concat!("Cryptfs ", env!("CARGO_PKG_VERSION"));
const SEE_ALSO: &str = "The manual is in /usr/share/doc/cryptfs/docs. Begin with getting-started.md; \
                        commands.md and fstab-and-systemd.md are the reference.";

/// Writes them all into `folder`.
pub fn generate(folder: &Path) -> Result<()> {
    let mut line = CommandLine::command().disable_help_subcommand(true);
    line.build();
    std::fs::create_dir_all(folder)
        .and_then(|()| write_page(&line, "1", folder))
        .and_then(|()| write_page(&HelperArgs::command(), "8", folder))
        .and_then(|()| write_completions(line, folder))
        .or_cannot("write to", folder)
}

fn visible_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|below| !below.is_hide_set())
}

/// Writes the page of `command`, and of each command below it.
fn write_page(command: &Command, section: &str, folder: &Path) -> io::Result<()> {
    let man = Man::new(command.clone()).section(section).source(SOURCE);
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    // The library's own synopsis leaves out the values of flags, and the `--` of `run`.
    let usage = command.clone().render_usage().to_string();
    write_section(&mut page, "SYNOPSIS", usage.trim_start_matches("Usage: "))?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    if let Some(text) = command.get_after_help() {
        write_section(&mut page, "NOTES", &text.to_string())?;
    }
    write_section(&mut page, "SEE ALSO", SEE_ALSO)?;
    std::fs::write(folder.join(man.get_filename()), page)?;
    visible_subcommands(command).try_for_each(|below| write_page(below, section, folder))
}

fn write_section(page: &mut dyn Write, title: &str, text: &str) -> io::Result<()> {
    let mut roff = Roff::new();
    roff.control("SH", [title]);
    for paragraph in text.split("\n\n") {
        roff.control("PP", []).text([roman(paragraph)]);
    }
    roff.to_writer(page)
}

/// Writes the completions for bash, zsh and fish.
fn write_completions(line: Command, folder: &Path) -> io::Result<()> {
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
