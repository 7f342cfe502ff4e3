//! Man pages, made from the command line's own definition.

use std::io::{self, Write};
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::args::CommandLine;
use super::completions::{self, visible_subcommands};
use crate::diagnostic::{IoResultExt, Result};
use crate::mount_helper::HelperArgs;

const SOURCE: &str = concat!("Cryptfs ", env!("CARGO_PKG_VERSION"));
const SEE_ALSO: &str = "The manual is in /usr/share/doc/cryptfs/docs. Begin with getting-started.md; \
                        commands.md and fstab-and-systemd.md are the reference.";

/// Writes the man pages and the completions into `folder`.
pub fn generate(folder: &Path) -> Result<()> {
    let mut line = CommandLine::command().disable_help_subcommand(true);
    line.build();
    std::fs::create_dir_all(folder)
        .and_then(|()| write_page(&line, "1", folder))
        .and_then(|()| write_page(&HelperArgs::command(), "8", folder))
        .and_then(|()| completions::write(line, folder))
        .or_cannot("write to", folder)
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
