//! Reading a secret from a file or pipe, whose writer may send it in pieces and never close it.
//!
//! `crates/fuzz` compiles this file too, so it names nothing by `crate::`.

use std::io;
use std::os::fd::AsFd;

use cryptfs_volume::{Passphrase, RecoveryKey, gocryptfs};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use zeroize::Zeroizing;

/// How long an open pipe may be silent after a line that gives no secret. The rest may be on its
/// way, or the writer may be waiting to be told that it is wrong.
const PATIENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// Room for the longest line, in UTF-8. Past it the reads grow, since each is followed by a search.
const BYTEWISE: usize = 4100;

/// What is being read, which decides when there is enough.
#[derive(Clone, Copy)]
pub enum Secret {
    Passphrase,
    RecoveryKey,
    /// A gocryptfs volume's, which only LF ends.
    RawPassphrase,
    MasterKey,
}

impl Secret {
    /// Reads until the secret is whole, so that it does not depend on where the pieces end. It
    /// reads unbuffered, because a buffer would keep a copy, and leaves what follows for `run`'s command.
    pub fn read(self, source: impl AsFd) -> io::Result<Zeroizing<Vec<u8>>> {
        let mut bytes = Zeroizing::new(vec![0; Passphrase::MAX_INPUT_LEN]);
        let mut length = 0;
        while length < bytes.len() && self.wants_more(&bytes[..length], &source)? {
            let end = if length < BYTEWISE { length + 1 } else { bytes.len() };
            match retry_on_intr(|| rustix::io::read(&source, &mut bytes[length..end]))? {
                0 => break,
                read => length += read,
            }
        }
        if bytes[..length].ends_with(b"\r") && rustix::io::ioctl_fionread(&source).is_ok_and(|left| left > 0)
        {
            // The LF of a CRLF.
            let _ = rustix::io::read(&source, &mut [0]);
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    /// Silence ends only input that will be refused, so a slow writer never shortens a passphrase.
    fn wants_more(self, bytes: &[u8], source: impl AsFd) -> io::Result<bool> {
        if !bytes.iter().any(|byte| matches!(byte, b'\n' | b'\r')) {
            return Ok(true);
        }
        Ok(match self {
            Self::Passphrase if Passphrase::from_file_bytes(bytes).is_ok() => {
                !Passphrase::line_has_ended(bytes)
            }
            Self::RecoveryKey if RecoveryKey::find(bytes).is_ok() => false,
            Self::RawPassphrase => !bytes.contains(&b'\n'),
            Self::MasterKey if gocryptfs::parse_master_key(bytes).is_ok() => false,
            _ => {
                let mut polled = [PollFd::new(&source, PollFlags::IN)];
                retry_on_intr(|| rustix::event::poll(&mut polled, Some(&PATIENCE)))? > 0
            }
        })
    }
}
