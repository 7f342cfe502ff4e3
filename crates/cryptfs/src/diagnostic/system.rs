//! Diagnostics for failed system calls, and for the errors of `os`.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::{Diagnostic, Result};
use crate::os::{self, OsError, apparmor};
use crate::output::escape;

/// Adds to an I/O error what was being done, and to which path.
pub trait IoResultExt<T> {
    /// Gives "cannot ACTION PATH: reason".
    fn or_cannot(self, action: &str, path: &Path) -> Result<T>;
    /// The same for a mount on `point`, which has hints of its own.
    fn or_cannot_mount(self, point: &Path) -> Result<T>;
}

impl<T> IoResultExt<T> for io::Result<T> {
    fn or_cannot(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| path_failure(action, path, &error))
    }

    fn or_cannot_mount(self, point: &Path) -> Result<T> {
        self.map_err(|error| mount_failure("mount on", point, &error))
    }
}

impl From<OsError> for Diagnostic {
    fn from(error: OsError) -> Self {
        match error {
            OsError::Path { action, path, source } => path_failure(action, &path, &source),
            OsError::Unmount { point, source } => mount_failure("unmount", &point, &source),
            OsError::NoFusermount => {
                Self::new("FUSE is not available: fusermount3 is not installed", "install the package fuse3")
            }
        }
    }
}

impl Diagnostic {
    /// For `map_err`, where no path is involved. Gives "cannot ACTION: reason".
    pub fn cannot<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |error| {
            let error = error.into();
            Self::new(format!("cannot {action}: {}", reason(&error)), hint_for(&error))
        }
    }

    /// The user's `program` did not start. The exit codes are those of a shell.
    pub fn cannot_run(program: &Path, error: &io::Error) -> Self {
        let hint = "check the command, which comes after `--`".into();
        let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
        Self { hint, code, ..path_failure("run", program, error) }
    }

    /// For `map_err`, where a mount namespace was to be made or entered.
    pub fn no_namespace(error: io::Error) -> Self {
        let hint = if os::is_root() {
            "a container needs CAP_SYS_ADMIN for this; else use `cryptfs mount`"
        } else if apparmor::restricts_user_namespaces() {
            "AppArmor restricts user namespaces here: run /usr/bin/cryptfs of the package, which has a profile for that, \
             or use `cryptfs mount --scope session` instead"
        } else {
            "this machine may forbid user namespaces: use `cryptfs mount --scope session` instead"
        };
        Self::new(format!("cannot make a mount namespace: {}", reason(&error)), hint)
    }
}

pub(super) fn path_failure(action: &str, path: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::new(format!("cannot {action} {}: {}", escape(path), reason(error)), hint_for(error))
}

fn mount_failure(action: &str, point: &Path, error: &io::Error) -> Diagnostic {
    let hint = if apparmor::may_have_refused_fusermount(error) {
        "AppArmor limits where fusermount3 may mount: use a folder below your home folder, /mnt or /media, \
         or have root allow this one in /etc/apparmor.d/local/fusermount3"
    } else if error.kind() == ErrorKind::PermissionDenied {
        "check the owner and permissions; in a container, the right to mount too"
    } else {
        hint_for(error)
    };
    Diagnostic { hint: hint.into(), ..path_failure(action, point, error) }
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

/// For a failed write to standard output. EPIPE is no error: a reader such as `head` has seen all that it wants.
pub fn unless_reader_left(error: io::Error) -> Result<()> {
    match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Diagnostic::cannot("write to standard output")(error)),
    }
}
