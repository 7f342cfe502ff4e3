//! Whether this user may mount on this machine, and with which options.

use std::fs::File;
use std::io::ErrorKind;

use crate::diagnostic::{Diagnostic, Result, reason};
use crate::os::{self, fuse, pidfd};

/// Checks that this user can mount, and with `allow_other` if that is wanted.
pub fn check_available(allow_other: bool) -> Result<()> {
    check_device()?;
    if os::is_root() {
        return Ok(());
    }
    fuse::helper()?;
    if allow_other && !fuse::may_allow_others() {
        return Err(Diagnostic::new(
            "this machine does not let ordinary users mount with allow_other",
            "add the line user_allow_other to /etc/fuse.conf, or mount as root",
        ));
    }
    Ok(())
}

/// Checks all that mounting needs in a namespace of this user's own.
pub fn check_device() -> Result<()> {
    // Without a pidfd a daemon has no guard, and cannot tell a process from the next with its ID.
    pidfd::open(rustix::process::getpid()).map_err(|error| {
        Diagnostic::new(
            format!("mounting needs the system call pidfd_open, which failed: {}", reason(&error)),
            "use Linux 5.3 or later, and let a container make that call; `cryptfs export` works without it",
        )
    })?;
    File::options().read(true).write(true).open("/dev/fuse").map(drop).map_err(|error| {
        let hint = match error.kind() {
            ErrorKind::PermissionDenied => {
                "ask the administrator for access to /dev/fuse (its usual mode is 0666)"
            }
            _ => "run `modprobe fuse` as root; give a container `--device /dev/fuse`",
        };
        Diagnostic::new(format!("FUSE is not available: cannot open /dev/fuse: {}", reason(&error)), hint)
    })
}

/// An ordinary user has given a mount option that is root's.
pub fn needs_root(option: &str) -> Diagnostic {
    Diagnostic::new(format!("only root can mount with {option}"), "leave the option out, or mount as root")
}
