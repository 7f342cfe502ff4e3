//! The first page of `--help`, which groups the commands by task. clap can only list them under one heading.

use std::fmt::Write;

use clap::builder::StyledStr;
use clap::{Command, CommandFactory};

use super::args::CommandLine;

/// Every visible command is in one of these. The daily ones come first.
pub(super) const GROUPS: [(&str, &[&str]); 7] = [
    ("Every day", &["open", "close", "list", "lock", "unlock", "status"]),
    ("Setting up", &["init", "grow", "encrypt", "decrypt", "forget"]),
    ("Passphrases and keys", &["passwd", "key", "rekey"]),
    ("Files without a mount", &["ls", "cat", "import", "export", "locate"]),
    ("Repairs", &["check", "adopt"]),
    ("Sharing a view", &["grant", "revoke", "run"]),
    ("Scripts", &["mount", "unmount", "sync"]),
];

/// The command line with its grouped help.
pub(super) fn definition() -> Command {
    let line = CommandLine::command();
    let (heading, literal) = (line.get_styles().get_header(), line.get_styles().get_literal());
    let width = GROUPS.iter().flat_map(|(_, names)| *names).map(|name| name.len()).max().unwrap_or(0);
    let mut template = StyledStr::from("{about-with-newline}\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let _ = writeln!(template, "\n{heading}{title}:{heading:#}");
        for name in names {
            let about = line.find_subcommand(name).and_then(Command::get_about).expect("it is a command");
            let _ = writeln!(template, "  {literal}{name:width$}{literal:#}  {about}");
        }
    }
    let _ = write!(template, "\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    line.help_template(template)
}
