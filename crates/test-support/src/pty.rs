//! Pseudo-terminals.

use std::fs::File;

use rustix::pty::{self, OpenptFlags};

/// The test's end of a new terminal, and the end to give to a program. Reading the first fails once the second is closed.
pub fn open_pty() -> (File, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).unwrap();
    pty::unlockpt(&master).unwrap();
    let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
    (master.into(), slave.into())
}
