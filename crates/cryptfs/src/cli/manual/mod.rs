//! Man pages and shell completions, made from the command line's own definition.

mod completions;
mod pages;

use std::path::Path;

use clap::{Command, CommandFactory};

use super::args;
use crate::diagnostic::{IoResultExt, Result};
use crate::mount_helper::HelperArgs;

/// Writes them all into `folder`.
pub fn generate(folder: &Path) -> Result<()> {
    let mut line = args::definition().disable_help_subcommand(true);
    line.build();
    std::fs::create_dir_all(folder)
        .and_then(|()| pages::write(&line, "1", folder))
        .and_then(|()| pages::write(&HelperArgs::command(), "8", folder))
        .and_then(|()| completions::write(line, folder))
        .or_cannot("write to", folder)
}

fn visible_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|below| !below.is_hide_set())
}
