//! Errors and warnings as people see them: a line that says what is wrong and where, and a hint at the next step.
//!
//! The code that finds a fault builds its [`Diagnostic`]. Lower layers return typed errors instead, and the modules
//! here word those, one module for each source.

pub mod gocryptfs;
mod slots;
mod system;
mod tools;
mod volume;

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

pub use self::slots::unusable_identity;
pub use self::system::{IoResultExt, reason, unless_reader_left};
use crate::output;

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// The exit code for any other failure.
const FAILED: u8 = 1;
/// The exit code for a command line that makes no sense.
pub const USAGE: u8 = 2;
/// The exit code for a wrong secret. It is the same as gocryptfs's, which front ends rely on.
pub const WRONG_KEY: u8 = 12;
/// The exit code for damage that was found.
pub const DAMAGE: u8 = 26;

/// The hint for text in an encoding that is not read.
pub const SAVE_AS_UTF8: &str =
    "save it as UTF-8, as `iconv -f UTF-16LE -t UTF-8` does for a file from Windows";
/// The hint for something that a later version has written.
pub const UPGRADE: &str = "install a newer version of Cryptfs";
/// The hint for a header or config that is not a regular file.
const NOT_A_FILE: &str =
    "if it is a pipe, save it to a file first; else restore it from a backup, or pass --recovery-key";

/// An error or a warning.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Diagnostic {
    pub message: String,
    pub hint: String,
    /// The exit code, if this ends the command.
    pub code: u8,
    /// Set only for the faults that a caller branches on.
    #[serde(skip)]
    pub cause: Option<Cause>,
}

/// A fault that some caller recovers from, or words in its own way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The input had no passphrase left.
    EmptyPassphrase,
    /// The volume is mounted on this view.
    AlreadyMounted(PathBuf),
    MountedInOtherNamespace,
    /// The daemon ended before it answered.
    DaemonGone,
    /// The daemon refused to lock while files are open for writing.
    OpenForWriting,
}

impl Diagnostic {
    /// A fault with the general exit code.
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into(), code: FAILED, cause: None }
    }

    /// A command line that makes no sense.
    pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(message, hint).with_code(USAGE)
    }

    pub fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }

    pub fn with_cause(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// Prints it as an error, and returns the exit code.
    pub fn report(&self) -> ExitCode {
        self.print("error");
        ExitCode::from(self.code)
    }

    pub fn warn(&self) {
        self.print("warning");
    }

    fn print(&self, label: &str) {
        output::tell(label, &self.message);
        output::tell("hint", &self.hint);
    }
}

/// Prints a warning with its hint.
pub fn warn(message: impl Into<String>, hint: impl Into<String>) {
    Diagnostic::new(message, hint).warn();
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
