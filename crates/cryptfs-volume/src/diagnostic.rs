//! Errors and warnings as people see them: a line that says what is wrong and where, and a hint at the next step.
//!
//! The code that finds a fault builds its [`Diagnostic`], in this crate and in those above it.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cryptfs_format::header::SlotLabel;
use lowerfs::ffi::OsStrExt;
use serde::{Deserialize, Serialize};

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
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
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
    /// The key files and identities have been read, and open no slot.
    WrongKeyFile,
    /// The path names nothing in the volume.
    NoSuchPath,
    /// The path leads through something that is no folder, or lies too deep.
    PathBlocked,
    /// The input had no passphrase left.
    EmptyPassphrase,
    /// What was read can be no passphrase, as it has a control character or is too long.
    UnusablePassphrase,
    /// The volume is mounted on this view.
    AlreadyMounted(PathBuf),
    /// The volume has no view.
    NotMounted,
    /// The volume is mounted where this process cannot see it.
    MountedInOtherNamespace,
    /// The daemon ended before it answered.
    DaemonGone,
    /// The daemon refused to lock while files are open for writing.
    OpenForWriting,
    /// The daemon refused to unmount a container that programs use.
    InUse,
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

    /// Gives "cannot ACTION PATH: reason".
    pub fn io(action: &str, path: &Path, error: io::Error) -> Self {
        Self::new(format!("cannot {action} {}: {}", escape(path), reason(&error)), hint_for(&error))
            .with_cause(Cause::Io(path.into(), error.into()))
    }

    /// For `map_err`. Gives "cannot use PATH: reason".
    pub fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self::io("use", path, error.into())
    }

    /// For `map_err`, where no path is involved. Gives "cannot ACTION: reason".
    pub fn cannot<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |error| {
            let error = error.into();
            Self::new(format!("cannot {action}: {}", reason(&error)), hint_for(&error))
        }
    }

    /// The kind of the system's error, if an operation on a path has failed.
    pub fn io_kind(&self) -> Option<ErrorKind> {
        let Some(Cause::Io(_, error)) = &self.cause else { return None };
        Some(error.kind())
    }

    /// The system's error if an operation on a path has failed, and else one with the message.
    pub fn into_io_error(self) -> io::Error {
        match self.cause {
            Some(Cause::Io(_, error)) => Arc::try_unwrap(error).unwrap_or_else(io::Error::other),
            _ => io::Error::other(self.message),
        }
    }
}

fn hint_for(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory => "check the path",
        ErrorKind::PermissionDenied => "check the owner and permissions",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, then try again",
        ErrorKind::ReadOnlyFilesystem => "name a place that can be written to",
        ErrorKind::OutOfMemory => "close other programs, or raise the limit on memory (`ulimit -v`)",
        ErrorKind::WouldBlock => {
            "try again; if it stays, end other programs, or raise the limit on processes (`ulimit -u`, TasksMax)"
        }
        ErrorKind::NotConnected => "a mount on this path has lost its daemon: unmount that first",
        _ => "remove the cause, then try again",
    }
}

/// The text of `strerror`, without the errno's number.
pub fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" (os error ").map_or(text.trim_end(), |(words, _)| words).to_owned()
}

/// `text` on one line, with what a terminal would obey, and bytes that are not UTF-8, spelt out.
/// Escaping twice changes nothing.
pub fn escape(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || steers_layout(character) {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// Direction marks, embeddings and line separators, which can make one name look like another.
fn steers_layout(character: char) -> bool {
    matches!(u32::from(character), 0x61c | 0x200e | 0x200f | 0x2028..=0x202e | 0x2066..=0x2069)
}

/// A label within a sentence.
pub fn quoted(label: &SlotLabel) -> String {
    format!("\"{}\"", escape(label.as_str()))
}

pub(crate) fn one_line(text: &str) -> String {
    escape(Vec::from_iter(text.split_whitespace()).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_spares_ordinary_names_and_is_idempotent() {
        assert_eq!(escape("Cafe\u{301} 日本 a\\b"), "Cafe\u{301} 日本 a\\b");
        let shown = escape(OsStr::from_bytes(b"a\n\x1b[2J\xff\xc2\x9b\xe2\x80\xae"));
        assert_eq!(shown, r"a\n\u{1b}[2J\xff\u{9b}\u{202e}");
        assert_eq!(escape(&shown), shown);
    }
}
