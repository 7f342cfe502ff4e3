//! Man pages and shell completions, made from the command line's own definition.

use std::io;
use std::path::Path;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command};
use clap_complete::{Generator, Shell};
use clap_mangen::Man;

use crate::error::{Context, Result};
use crate::{PROGRAM, args, mount_helper};

const SOURCE: &str = concat!("Cryptfs ", env!("CARGO_PKG_VERSION"));
const SEE_ALSO: &str = "The manual is in /usr/share/doc/cryptfs. Begin with docs/getting-started.md; \
                        docs/commands.md is the reference.";

/// Writes them all into `folder`.
pub fn generate(folder: &Path) -> Result<()> {
    write_all(folder).context("write to", folder)
}

fn write_all(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut line = args::definition().disable_help_subcommand(true);
    line.build();
    write_pages(&line, "1", folder)?;
    write_pages(&mount_helper::definition(), "8", folder)?;

    let mut line = visible(Box::leak(Box::new(line))).bin_name(PROGRAM);
    line.build();
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        let mut script = Vec::new();
        shell.try_generate(&line, &mut script)?;
        std::fs::write(folder.join(shell.file_name(PROGRAM)), script)?;
    }
    Ok(())
}

fn write_pages(command: &Command, section: &str, folder: &Path) -> io::Result<()> {
    let own = command.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
    let page = Man::new(command.clone().after_help(own + SEE_ALSO));
    page.section(section).source(SOURCE).generate_to(folder)?;
    shown(command).try_for_each(|below| write_pages(below, section, folder))
}

fn shown(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|below| !below.is_hide_set())
}

/// clap_complete offers hidden commands and flags too, and clap cannot take any away. So this copies the others.
fn visible(command: &'static Command) -> Command {
    Command::new(command.get_name())
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .args(command.get_arguments().filter(|flag| !flag.is_hide_set()).map(copy))
        .subcommands(shown(command).map(visible))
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
