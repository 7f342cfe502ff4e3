//! The socket to `pam_cryptfs`, which is this process's standard input. Each message is one packet.
//!
//! | From | Packet | Meaning |
//! |---|---|---|
//! | here | `G` | The greeting. It may bring the mount namespace that the host is to enter. |
//! | the module | password, NUL, old password | Either may be empty. |
//! | here | `L` and a line | For the system's log. |
//! | here | `T` and a line | For the person. |
//! | here | `D` | Done. |

use std::fs::File;
use std::io::{self, IoSlice, Seek};
use std::os::fd::{AsFd, OwnedFd};

use cryptfs_volume::Passphrase;
use rustix::fs::MemfdFlags;
use rustix::net::{self, RecvFlags, SendFlags};
use rustix::stdio;
use zeroize::Zeroizing;

use crate::control::packet::send_raw;
use crate::diagnostic::{Diagnostic, print_error};
use crate::output::escape;

/// The most that PAM promises to show of a line.
const LINE_LIMIT: usize = 511;

/// This process's end of the socket.
pub struct PamChannel {
    socket: OwnedFd,
    /// The memfd that standard error has been redirected to.
    printed: File,
    greeted: bool,
    has_passwords: bool,
}

/// The packet from the module.
pub struct Passwords(Zeroizing<Vec<u8>>);

impl Passwords {
    /// The password that was typed or has been set, and the one that it replaces.
    pub fn split(&self) -> [Option<&[u8]>; 2] {
        let mut parts = self.0.split(|&byte| byte == 0);
        [(); 2].map(|()| parts.next().filter(|part| !part.is_empty()))
    }
}

impl PamChannel {
    /// Moves the socket off standard input, so that no other program inherits it, and catches standard error.
    pub fn take() -> io::Result<Self> {
        let socket = stdio::stdin().try_clone_to_owned()?;
        stdio::dup2_stdin(File::open("/dev/null")?)?;
        let printed = File::from(rustix::fs::memfd_create("messages", MemfdFlags::CLOEXEC)?);
        stdio::dup2_stderr(&printed)?;
        Ok(Self { socket, printed, greeted: false, has_passwords: false })
    }

    /// Sends the greeting. Only root may pass a namespace, since the host will enter it.
    pub fn greet(&mut self, namespace: Option<OwnedFd>) -> io::Result<()> {
        self.greeted = true;
        send_raw(&self.socket, &[IoSlice::new(b"G")], namespace.as_ref().map(AsFd::as_fd).as_slice())
    }

    /// Receives the answer to the greeting.
    pub fn passwords(&mut self) -> io::Result<Passwords> {
        self.has_passwords = true;
        let mut packet = Zeroizing::new(vec![0; Passphrase::MAX_INPUT_LEN]);
        match net::recv(&self.socket, &mut packet[..], RecvFlags::TRUNC)? {
            (0, _) => Err(io::ErrorKind::UnexpectedEof.into()),
            (kept, sent) if kept < sent => Err(io::ErrorKind::InvalidData.into()),
            (kept, _) => {
                packet.truncate(kept);
                Ok(Passwords(packet))
            }
        }
    }

    /// Tells the person of an error, and logs it.
    pub fn report(&self, error: Diagnostic) {
        self.send(b'L', &error.message);
        print_error(error);
        self.pass_on();
    }

    /// Tells the person what has been written to standard error since the last time.
    pub fn pass_on(&self) {
        let mut printed = &self.printed;
        let text = printed.rewind().and_then(|()| io::read_to_string(printed)).unwrap_or_default();
        let _ = printed.set_len(0).and_then(|()| printed.rewind());
        text.lines().for_each(|line| self.send(b'T', line));
    }

    /// Ends the exchange, however far it has come.
    pub fn finish(mut self, error: Option<Diagnostic>) {
        if !self.greeted {
            let _ = self.greet(None);
        }
        // If a packet were left unread, the module would get an error in place of our last ones.
        if !self.has_passwords {
            let _ = self.passwords();
        }
        self.pass_on();
        if let Some(error) = error {
            self.report(error);
        }
        self.send(b'D', "");
    }

    fn send(&self, kind: u8, line: &str) {
        let line = escape(line);
        let line = &line.as_bytes()[..line.floor_char_boundary(LINE_LIMIT)];
        // The module may have stopped waiting.
        let _ = net::send(&self.socket, &[&[kind], line].concat(), SendFlags::NOSIGNAL);
    }
}
