//! Diagnostics for failed system calls.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::{Cause, Diagnostic, escape};

impl Diagnostic {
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
