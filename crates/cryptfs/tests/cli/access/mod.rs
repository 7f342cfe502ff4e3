//! Who has a key and for how long, with real users and sessions.

mod ciphertext;
mod exhaustion;
mod grants;
mod locking;
mod memory;
mod run;
mod sessions;
mod table;
mod terminal;
mod timeouts;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::io::Errno;
use test_support::{Shell, User};

use self::terminal::Terminal;

/// What `view/note` holds.
const NOTE: &str = "clear text of the note";

/// Makes and mounts a volume whose modes keep nobody out. The terminal is that of its owner, `nobody`.
fn owner_with_view(root: &Shell, flags: &str) -> Terminal {
    root.sandbox.permit_allow_other();
    let mut owner = Terminal::of(root, &User::nobody());
    owner.ok(&format!("cryptfs mount --init --kdf-cost low {flags} lower view < $PASS"));
    owner.ok(&format!("umask 0; chmod 777 view; mkdir view/folder; printf '{NOTE}' > view/note"));
    owner.ok("ln -s note view/link; cp /bin/true view/program");
    warm(&mut owner);
    owner
}

/// Has the kernel cache all that [`owner_with_view`] made.
fn warm(terminal: &mut Terminal) {
    terminal.ok("ls -lR view && cat view/link && view/program");
}

fn read_start(file: &File) -> io::Result<String> {
    let mut bytes = [0; 100];
    file.read_at(&mut bytes, 0).map(|length| String::from_utf8_lossy(&bytes[..length]).into())
}

#[track_caller]
fn assert_no_key<T: std::fmt::Debug>(result: io::Result<T>) {
    assert_eq!(Errno::from_io_error(&result.unwrap_err()), Some(Errno::NOKEY));
}
