//! Runs a program of e2fsprogs on an open image, and words what it has printed.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Output};

use cryptfs_volume::container::IMAGE_NAME;

use crate::diagnostic::{Diagnostic, Result, cannot_run};
use crate::output::escape;

const QUOTED_LINES: usize = 5;

/// The programs get the open image as their standard input, and open it again by this path. No other path leads to it.
pub(super) const IMAGE_PATH: &str = "/proc/self/fd/0";

/// The first of a program's lines, as one.
pub fn summary(lines: &[String]) -> String {
    let more = if lines.len() > QUOTED_LINES { " ..." } else { "" };
    lines[..lines.len().min(QUOTED_LINES)].join(" ") + more
}

/// How a program has ended.
pub(super) struct Report {
    name: String,
    pub(super) code: i32,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: Vec<u8>,
}

impl Report {
    pub(super) fn of(command: &mut Command, image: &File) -> Result<Self> {
        let image = image.try_clone().map_err(Diagnostic::cannot("open the image"))?;
        let Output { status, stdout, stderr } = output(command.stdin(image))?;
        Ok(Self {
            name: escape(command.get_program()),
            code: status.code().unwrap_or(i32::MAX),
            stdout,
            stderr,
        })
    }

    /// What it has printed, escaped, without its version and its progress.
    pub(super) fn lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&[&self.stdout[..], &self.stderr].concat())
            .replace(IMAGE_PATH, IMAGE_NAME);
        let version = format!("{} 1.", self.name);
        let is_news =
            |line: &&str| !(line.is_empty() || line.starts_with("Pass ") || line.starts_with(&version));
        text.lines().map(str::trim).filter(is_news).map(escape).collect()
    }

    pub(super) fn unless_above(self, worst: i32, action: &str) -> Result<()> {
        if self.code <= worst {
            return Ok(());
        }
        Err(Diagnostic::new(
            format!("cannot {action} the container's file system: {}", summary(&self.lines())),
            "if the storage is full, free some room there; else `cryptfs check` shows what is wrong",
        ))
    }
}

pub(super) fn program(name: &str) -> Command {
    // An ordinary user's PATH lacks these folders on Debian.
    let mut search = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
    search.push(":/usr/sbin:/sbin");
    let mut command = Command::new(name);
    command.env("PATH", search).env("LC_ALL", "C");
    command
}

pub(super) fn output(command: &mut Command) -> Result<Output> {
    command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Diagnostic::new(
            format!(
                "a container needs the program {}, which is not installed",
                command.get_program().display()
            ),
            "install the package e2fsprogs",
        ),
        _ => cannot_run(Path::new(command.get_program()), error),
    })
}
