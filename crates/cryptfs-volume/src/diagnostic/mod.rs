//! Errors and warnings as people see them: a line that says what is wrong and where, and a hint at the next step.
//!
//! The code that finds a fault builds its [`Diagnostic`], in this crate and in those above it.

mod system;
mod text;

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub use self::system::reason;
pub(crate) use self::text::one_line;
pub use self::text::{escape, quoted};
use crate::KeyName;

/// The result of whatever can fail with a [`Diagnostic`].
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
/// The hint for a plugin that is missing.
pub(crate) const INSTALL_PLUGIN: &str = "install it in a folder on PATH";
/// The hint for a plugin that has failed.
pub(crate) const CHECK_TOKEN: &str = "check the token and its plugin, then try again";
/// The hint for a header or config that is not a regular file.
pub(crate) const NOT_A_FILE: &str =
    "if it is a pipe, save it to a file first; else restore it from a backup, or pass --recovery-key";

/// An error or a warning.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Diagnostic {
    /// What is wrong, and where.
    pub message: String,
    /// The next step.
    pub hint: String,
    /// The exit code, if this ends the command.
    pub code: u8,
    /// Set only for the faults that a caller branches on.
    #[serde(skip)]
    pub cause: Option<Cause>,
}

/// A fault that some caller recovers from, or words in its own way.
#[derive(Clone, Debug)]
pub enum Cause {
    /// The system refused an operation on this path.
    Io(PathBuf, Arc<io::Error>),
    /// The folder is absent, or has neither this key's header nor stored names that suggest a lost one.
    /// It has these other keys, where `None` is the one without a name.
    NoVolume(Vec<Option<KeyName>>),
    /// There is neither header nor spare, though stored names or the caller say there should be.
    /// The folder has these other keys, which are not looked for if the header is an outside one.
    HeaderMissing(Vec<Option<KeyName>>),
    /// This copy of the header is damaged.
    HeaderDamaged(PathBuf),
    /// Another program keeps the header locked, or has changed it during an edit.
    HeaderBusy,
    /// The header is sound, but asks for more work than the format allows.
    OverCap,
    /// The header or config has a version or a feature that this program does not know.
    UnknownFormat,
    /// A gocryptfs volume has no config.
    ConfigMissing,
    /// The folder is a gocryptfs volume, and only a native one will do.
    NotNative,
    /// The passphrase opens no slot of a native header.
    WrongPassphrase,
    /// The path names nothing in the volume.
    NoSuchPath,
    /// The path leads through something that is no folder, or lies too deep.
    PathBlocked,
    /// The input had no passphrase left.
    EmptyPassphrase,
    /// The volume is mounted on this view.
    AlreadyMounted(PathBuf),
    /// The volume is mounted where this process cannot see it.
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

    /// Sets the exit code.
    pub fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }

    /// Lets a caller tell this fault from others.
    pub fn with_cause(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}
