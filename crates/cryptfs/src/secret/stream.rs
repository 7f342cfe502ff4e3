//! Reading secrets from a file or pipe, whose writer may send them in pieces and never close it.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use cryptfs_volume::{Passphrase, RecoveryKey, gocryptfs, text};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::retry_on_intr;
use rustix::net::RecvFlags;
use zeroize::Zeroizing;

use crate::os;

/// How long an open pipe may be silent after a line that holds no key. The rest may be on its
/// way, or the writer may be waiting to be told that it is wrong.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(2);

/// A key is searched for again after each line. Past this many bytes the reads grow, so that there are few searches.
const BYTEWISE_LIMIT: usize = 8192;

/// What is being read, which decides when there is enough.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecretKind {
    /// A native volume's passphrase: one line of text.
    Passphrase,
    /// A native volume's recovery key, on any line.
    RecoveryKey,
    /// A gocryptfs volume's passphrase: bytes in no encoding, which only LF ends.
    RawPassphrase,
    /// A gocryptfs volume's master key, on any line or on two.
    MasterKey,
}

/// Copies the next bytes of a source without taking them or waiting for them, and says how many there were.
pub type Peek = fn(BorrowedFd<'_>, &mut [u8]) -> io::Result<usize>;

/// Reads the secrets of one stream in turn, and keeps the state that carries over from one line to the next.
#[derive(Default)]
pub struct StreamReader {
    /// The byte order mark of UTF-16, which only the first line has.
    bom: Vec<u8>,
    /// Whether the last line ended in CR, and an LF may still be on its way.
    is_after_cr: bool,
}

impl StreamReader {
    /// Reads until the secret is whole, so that it does not depend on where the pieces end, and gives bytes
    /// that decode on their own. It reads unbuffered, because a buffer would keep a copy, and leaves
    /// what follows the line for the next secret or for `run`'s command.
    pub fn read(
        &mut self,
        kind: SecretKind,
        source: impl AsFd,
        peek: Peek,
    ) -> io::Result<Zeroizing<Vec<u8>>> {
        let (source, is_text) = (source.as_fd(), kind != SecretKind::RawPassphrase);
        let is_key = matches!(kind, SecretKind::RecoveryKey | SecretKind::MasterKey);
        let mut bytes = Zeroizing::new(vec![0; Passphrase::MAX_INPUT_LEN]);
        let (mut length, mut has_passed_a_line) = (0, false);
        let mut may_skip_lf = std::mem::take(&mut self.is_after_cr);
        while length < bytes.len()
            && (!has_passed_a_line || os::is_ready_within(source, Some(SILENCE_TIMEOUT)))
        {
            let end = if is_key && length >= BYTEWISE_LIMIT { bytes.len() } else { length + 1 };
            match retry_on_intr(|| rustix::io::read(source, &mut bytes[length..end]))? {
                0 => break,
                read => length += read,
            }
            let read = &bytes[..length];
            let Some(line_end) =
                (if is_text { self.line_end(read) } else { read.ends_with(b"\n").then_some(b'\n') })
            else {
                continue;
            };
            if std::mem::take(&mut may_skip_lf) && line_end == b'\n' && length == self.unit_len(read) {
                length = 0;
            } else if !is_key || kind.is_found_in(&self.with_bom(read)) {
                self.is_after_cr = line_end == b'\r';
                break;
            } else {
                has_passed_a_line = true;
            }
        }
        // In UTF-16 without a mark, a first character such as 上 looks like an empty line. What follows names the fault.
        if kind == SecretKind::Passphrase && length == 1 && matches!(bytes[0], b'\r' | b'\n') {
            length += peek(source, &mut bytes[1..]).unwrap_or(0);
        }
        bytes.truncate(length);
        if !is_text {
            return Ok(bytes);
        }
        // Nearly any UTF-8 decodes as UTF-16, and would become a passphrase that nobody knows.
        if !self.bom.is_empty()
            && length > 0
            && text::byte_order_mark(&bytes).is_empty()
            && !bytes.contains(&0)
        {
            return Err(io::Error::other(
                "it begins as UTF-16, and goes on without a line end in that encoding",
            ));
        }
        let bytes = self.with_bom(&bytes);
        self.bom = if self.unit_len(&bytes) == 2 { text::byte_order_mark(&bytes).into() } else { Vec::new() };
        if self.is_after_cr {
            self.take_lf(source, peek)?;
        }
        Ok(bytes)
    }

    /// Takes the LF of a CRLF, which another program would find as an empty line.
    fn take_lf(&mut self, source: BorrowedFd<'_>, peek: Peek) -> io::Result<()> {
        let mut next = Zeroizing::new(vec![0; self.unit_len(&[])]);
        // If the source cannot be looked into, the next secret skips the LF.
        if peek(source, &mut next).is_ok_and(|len| len == next.len()) && self.line_end(&next) == Some(b'\n') {
            retry_on_intr(|| rustix::io::read(source, &mut next[..]))?;
            self.is_after_cr = false;
        }
        Ok(())
    }

    /// The byte order mark that applies to `bytes`. A line has its own if it is the first, or if several
    /// files were joined.
    fn bom_for<'a>(&'a self, bytes: &'a [u8]) -> &'a [u8] {
        Some(text::byte_order_mark(bytes)).filter(|own| !own.is_empty()).unwrap_or(&self.bom)
    }

    fn with_bom(&self, bytes: &[u8]) -> Zeroizing<Vec<u8>> {
        Zeroizing::new([self.bom_for(bytes), &bytes[text::byte_order_mark(bytes).len()..]].concat())
    }

    /// The length of a code unit. The mark of UTF-16 is one unit, and that of UTF-8 three.
    fn unit_len(&self, bytes: &[u8]) -> usize {
        if self.bom_for(bytes).len() == 2 { 2 } else { 1 }
    }

    /// CR or LF, if `bytes` end in that character. In UTF-16, those bytes are also halves of other characters.
    fn line_end(&self, bytes: &[u8]) -> Option<u8> {
        let unit = bytes.chunks(self.unit_len(bytes)).next_back()?;
        let end = unit.iter().copied().find(|byte| matches!(byte, b'\r' | b'\n'))?;
        let marked = Zeroizing::new([self.bom_for(bytes), unit].concat());
        (*text::decode(&marked).text == "\n").then_some(end)
    }
}

impl SecretKind {
    fn is_found_in(self, bytes: &[u8]) -> bool {
        match self {
            Self::MasterKey => gocryptfs::parse_master_key(bytes).is_ok(),
            _ => RecoveryKey::find(bytes).is_ok(),
        }
    }
}

/// The [`Peek`] for pipes, sockets and regular files.
pub(super) fn peek(source: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(match FileType::from_raw_mode(rustix::fs::fstat(source)?.st_mode) {
        FileType::Fifo => os::peek_into_pipe(source, buffer)?,
        FileType::Socket => rustix::net::recv(source, buffer, RecvFlags::PEEK | RecvFlags::DONTWAIT)?.0,
        _ => rustix::io::pread(source, buffer, rustix::fs::seek(source, SeekFrom::Current(0))?)?,
    })
}

/// Reads to the end of `source`, or `limit` bytes, into a buffer that is wiped.
pub fn read_secret(source: impl Read, limit: usize) -> io::Result<Zeroizing<Vec<u8>>> {
    // The buffer must not grow, since reallocation would leave a copy behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * limit));
    source.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
