//! Printing a [`Diagnostic`], and making one of the failed system calls that only commands meet.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::ExitCode;

pub use cryptfs_volume::diagnostic::{
    Cause, DAMAGE, Diagnostic, Result, SAVE_AS_UTF8, UPGRADE, USAGE, WRONG_KEY, reason,
};

use crate::os::{self, apparmor, fuse};
use crate::output;

/// Prints an error to standard error, and returns its exit code.
pub fn print_error(error: Diagnostic) -> ExitCode {
    print("error", &error);
    ExitCode::from(error.code)
}

/// Prints a warning to standard error.
pub fn print_warning(warning: &Diagnostic) {
    print("warning", warning);
}

/// The same for a warning that is made on the spot.
pub fn warn(message: impl Into<String>, hint: impl Into<String>) {
    print_warning(&Diagnostic::new(message, hint));
}

fn print(label: &str, diagnostic: &Diagnostic) {
    output::tell(label, &diagnostic.message);
    output::tell("hint", &diagnostic.hint);
}

/// Adds to an I/O error what was being done, and to which path.
pub trait IoResultExt<T> {
    /// Gives "cannot ACTION PATH: reason".
    fn or_cannot(self, action: &str, path: &Path) -> Result<T>;
    /// The same for a mount on `point`, which has hints of its own.
    fn or_cannot_mount(self, point: &Path) -> Result<T>;
}

impl<T> IoResultExt<T> for io::Result<T> {
    fn or_cannot(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| Diagnostic::io(action, path, error))
    }

    fn or_cannot_mount(self, point: &Path) -> Result<T> {
        self.map_err(|error| fuse::mount_failure("mount on", point, error))
    }
}

/// The user's `program` did not start. The exit codes are those of a shell.
pub fn cannot_run(program: &Path, error: io::Error) -> Diagnostic {
    let hint = "check the command, which comes after `--`".into();
    let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
    Diagnostic { hint, code, ..Diagnostic::io("run", program, error) }
}

/// For `map_err`, where a mount namespace was to be made or entered.
pub fn no_namespace(error: io::Error) -> Diagnostic {
    let hint = if os::is_root() {
        "a container needs CAP_SYS_ADMIN for this; else use `cryptfs mount`"
    } else if apparmor::restricts_user_namespaces() {
        "AppArmor restricts user namespaces here: run /usr/bin/cryptfs of the package, which has a profile for that, \
         or use `cryptfs mount --scope session` instead"
    } else {
        "this machine may forbid user namespaces: use `cryptfs mount --scope session` instead"
    };
    Diagnostic::new(format!("cannot make a mount namespace: {}", reason(&error)), hint)
}

/// For a failed write to standard output. EPIPE is no error: a reader such as `head` has seen all that it wants.
pub fn unless_reader_left(error: io::Error) -> Result<()> {
    match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Diagnostic::cannot("write to standard output")(error)),
    }
}
