//! Passphrases as gocryptfs takes them: bytes, in no encoding.

use cryptfs_format::gocryptfs::{MasterKeyError, parse_master_key};
use zeroize::Zeroizing;

const BACKSPACE: u8 = 8;

/// The passphrase of a gocryptfs volume. It is wiped when dropped.
#[derive(derive_more::Debug)]
#[debug("RawPassphrase(..)")]
pub struct RawPassphrase(Zeroizing<Vec<u8>>);

/// Why some input is no passphrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RawPassphraseError {
    /// The first line has no bytes.
    #[error("the passphrase is empty")]
    Empty,
    /// It is longer than [`RawPassphrase::MAX_LEN`].
    #[error("the passphrase is longer than {} bytes", RawPassphrase::MAX_LEN)]
    TooLong,
}

impl RawPassphrase {
    /// The most bytes that gocryptfs takes from a file or pipe. A typed line can be longer.
    pub const MAX_LEN: usize = 2048;

    /// All of a file or pipe before its first LF, with any CR or byte order mark.
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, RawPassphraseError> {
        match first_line(bytes) {
            line if line.len() > Self::MAX_LEN => Err(RawPassphraseError::TooLong),
            line => Self::new(Zeroizing::new(line.to_vec())),
        }
    }

    /// What the same file or line would be to a native volume.
    pub fn to_native(&self) -> Result<crate::Passphrase, crate::PassphraseError> {
        crate::Passphrase::from_file_bytes(&self.0)
    }

    /// A line from a terminal, where gocryptfs drops CR, and lets a backspace take one byte away.
    pub fn from_typed_line(bytes: &[u8]) -> Result<Self, RawPassphraseError> {
        // Growing would leave a copy behind.
        let mut kept = Zeroizing::new(Vec::with_capacity(bytes.len()));
        for &byte in first_line(bytes) {
            match byte {
                BACKSPACE => drop(kept.pop()),
                b'\r' => {}
                byte => kept.push(byte),
            }
        }
        Self::new(kept)
    }

    fn new(bytes: Zeroizing<Vec<u8>>) -> Result<Self, RawPassphraseError> {
        if bytes.is_empty() { Err(RawPassphraseError::Empty) } else { Ok(Self(bytes)) }
    }

    /// Whether it has the form of a master key, or of the first of the two lines that gocryptfs prints one on.
    pub(super) fn looks_like_master_key(&self) -> bool {
        match parse_master_key(&self.0) {
            Err(MasterKeyError::Length(32)) => self.0.trim_ascii_end().ends_with(b"-"),
            parsed => parsed.is_ok(),
        }
    }

    /// The number of characters, for judging its strength. A byte that is not UTF-8 counts as one.
    pub fn char_count(&self) -> usize {
        self.0.utf8_chunks().map(|chunk| chunk.valid().chars().count() + chunk.invalid().len()).sum()
    }

    /// Whether it is UTF-8 without a byte order mark or a control character other than tab, and so can be typed.
    pub fn is_plain_text(&self) -> bool {
        let is_unseen = |it: char| it == '\u{feff}' || (it.is_control() && it != '\t');
        str::from_utf8(&self.0).is_ok_and(|text| !text.contains(is_unseen))
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

fn first_line(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == b'\n').next().unwrap_or_default()
}
