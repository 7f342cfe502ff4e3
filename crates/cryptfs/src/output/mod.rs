//! Printing, and the pieces that messages are made of.
//!
//! Other people choose file names, so no text reaches a terminal or a log unescaped.

pub mod json;
pub mod slots;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::PathBuf;

use cryptfs_volume::Location;
pub use cryptfs_volume::diagnostic::escape;
use indicatif::ProgressDrawTarget;

/// How many items of a list a message names.
pub const NAMED: usize = 5;

/// Prints what `--quiet` leaves out: confirmations, notes and progress.
#[derive(Clone, Copy, Default)]
pub struct Console {
    pub quiet: bool,
}

impl Console {
    /// Confirms on standard output what has been done. A failure to print does not undo that, and so is ignored.
    pub fn done(self, text: &str) {
        if !self.quiet {
            let _ = print(text);
        }
    }

    /// Writes a line that needs no action to standard error.
    pub fn note(self, line: &str) {
        if !self.quiet {
            tell("note", line);
        }
    }

    /// Where progress is drawn: on standard error, and only if that is a terminal.
    pub fn progress_target(self) -> ProgressDrawTarget {
        if self.quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() }
    }

    /// The flag that makes another run of this program as quiet as this one.
    pub fn flag(self) -> Option<&'static str> {
        self.quiet.then_some("--quiet")
    }
}

/// A number with its noun, which takes an s in the plural.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few items, and how many are left out.
pub fn some_of(items: &[impl ToString]) -> String {
    let named: Vec<String> = items.iter().take(NAMED).map(ToString::to_string).collect();
    match items.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// The first few paths, and how many more there are.
pub fn some_paths(paths: &[impl AsRef<OsStr>]) -> String {
    some_of(&Vec::from_iter(paths.iter().map(escape)))
}

/// The same without their folders.
pub fn file_names(paths: &[PathBuf]) -> String {
    some_paths(&Vec::from_iter(paths.iter().filter_map(|path| path.file_name())))
}

/// The volume within a sentence: its folder, and the name of a further key.
pub fn volume_title(location: &Location) -> String {
    let named = location.name().map(|name| format!(" with --name {}", name.as_str()));
    escape(location.dir()) + &named.unwrap_or_default()
}

/// The command line `cryptfs VERB DIR`, with what it takes to find the volume's header.
pub fn command_line(verb: &str, location: &Location) -> String {
    let header = location.outside_header().into_iter().map(|header| format!(" --header {}", escape(header)));
    let name = location.name().into_iter().map(|name| format!(" --name {}", name.as_str()));
    format!("cryptfs {verb} {}{}", escape(location.dir()), String::from_iter(header.chain(name)))
}

/// Writes to standard output. Unlike `print!`, it does not panic when that is closed.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// Writes one labelled line to standard error.
pub fn tell(label: &str, line: &str) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("cryptfs: {label}: {}\n", escape(line)).as_bytes());
}
