//! The master key as gocryptfs prints it: 64 hexadecimal digits, in groups of eight on two lines.

use zeroize::Zeroizing;

use crate::{MasterKey, text};

const DIGITS: usize = 64;
const GROUP: usize = 8;

/// Why a text gave no master key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MasterKeyError {
    /// Nothing in it looks like one.
    #[error("it holds no gocryptfs master key")]
    NotFound,
    /// No key was found, and the input has the NULs of UTF-16.
    #[error("it looks like UTF-16 without a byte order mark")]
    UnmarkedUtf16,
    /// It is nothing but this many hexadecimal digits.
    #[error("it has {0} hexadecimal digits, and a master key has 64")]
    Length(usize),
    /// It holds keys that differ.
    #[error("it holds more than one master key")]
    Several,
}

/// The master key in `saved`, which is the key alone or any text around it, such as the output of
/// `gocryptfs -init` with its colours. The key has no checksum, so a wrong digit goes unnoticed here.
pub fn parse_master_key(saved: &[u8]) -> Result<MasterKey, MasterKeyError> {
    let text = without_colours(&text::decode(saved).text);
    if text.iter().all(|&byte| byte.is_ascii_hexdigit() || is_separator(byte)) {
        return match digits(&text).count() {
            0 => Err(MasterKeyError::NotFound),
            DIGITS => Ok(decode(&text)),
            other => Err(MasterKeyError::Length(other)),
        };
    }
    let mut keys = runs_of_groups(&text).filter(|run| digits(run).count() == DIGITS).map(decode);
    let is_utf16 = text::looks_like_unmarked_utf16(saved);
    let key =
        keys.next().ok_or(if is_utf16 { MasterKeyError::UnmarkedUtf16 } else { MasterKeyError::NotFound })?;
    if keys.any(|other| other.bytes() != key.bytes()) { Err(MasterKeyError::Several) } else { Ok(key) }
}

/// The text with a space for each escape sequence.
fn without_colours(saved: &str) -> Zeroizing<Vec<u8>> {
    // Growing would leave a copy of the key behind.
    let mut text = Zeroizing::new(Vec::with_capacity(saved.len()));
    let mut bytes = saved.bytes();
    while let Some(byte) = bytes.next() {
        if byte == 0x1b {
            bytes.find(u8::is_ascii_alphabetic);
            text.push(b' ');
        } else {
            text.push(byte);
        }
    }
    text
}

/// Each longest stretch of words that are whole groups of digits, with only separators between them.
fn runs_of_groups(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let belongs = |piece: &[u8]| {
        piece.iter().all(|&byte| is_separator(byte))
            || piece.len().is_multiple_of(GROUP) && piece.iter().all(u8::is_ascii_hexdigit)
    };
    let mut pieces = text.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric());
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (start, mut len) = (rest.take()?, 0);
        for piece in pieces.by_ref() {
            if !belongs(piece) {
                rest = Some(&start[len + piece.len()..]);
                break;
            }
            len += piece.len();
        }
        Some(&start[..len])
    })
}

fn is_separator(byte: u8) -> bool {
    byte == b'-' || byte.is_ascii_whitespace()
}

fn digits(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().filter_map(|&byte| char::from(byte).to_digit(16)).map(|digit| digit as u8)
}

fn decode(text: &[u8]) -> MasterKey {
    let mut bytes = Zeroizing::new([0; DIGITS / 2]);
    for (place, digit) in digits(text).enumerate() {
        bytes[place / 2] = bytes[place / 2] << 4 | digit;
    }
    MasterKey::from_bytes(&bytes)
}
