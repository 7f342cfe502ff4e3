//! Passphrases, in one spelling however they were typed or saved.

use std::fmt;

use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

use crate::text::Encoding;

/// One line of text in NFC. Wiped when dropped.
#[derive(Clone, PartialEq, Eq)]
pub struct Passphrase(Zeroizing<String>);

/// Why some input is no passphrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PassphraseError {
    /// The first line has no characters.
    #[error("the passphrase is empty")]
    Empty,
    /// It is neither UTF-8 nor unmistakably UTF-16, or has a control character other than tab.
    #[error("the passphrase has a control character, or is not text in UTF-8 or UTF-16")]
    NotText,
    /// It is longer than [`Passphrase::MAX_LEN`].
    #[error("the passphrase is longer than {} bytes", Passphrase::MAX_LEN)]
    TooLong,
}

impl Passphrase {
    /// The most bytes that a passphrase has, in UTF-8 and NFC.
    pub const MAX_LEN: usize = 4096;
    /// How much of a file or pipe is worth reading. Every spelling of every passphrase is shorter.
    pub const MAX_INPUT_LEN: usize = 16 * Self::MAX_LEN;

    /// The passphrase `text`, which has no line end. Spaces count, also at its ends.
    pub fn new(text: &str) -> Result<Self, PassphraseError> {
        if text.is_empty() {
            return Err(PassphraseError::Empty);
        }
        if text.chars().any(|character| character.is_control() && character != '\t') {
            return Err(PassphraseError::NotText);
        }
        // Growing would leave a copy behind.
        let mut normal = Zeroizing::new(String::with_capacity(Self::MAX_LEN));
        for character in text.nfc() {
            if normal.len() + character.len_utf8() > Self::MAX_LEN {
                return Err(PassphraseError::TooLong);
            }
            normal.push(character);
        }
        Ok(Self(normal))
    }

    /// The first line of a file or pipe, given all of it or its first
    /// [`MAX_INPUT_LEN`](Self::MAX_INPUT_LEN) bytes.
    pub fn from_file_bytes(bytes: &[u8]) -> Result<Self, PassphraseError> {
        let (encoding, bytes) = encoding_of(&bytes[..bytes.len().min(Self::MAX_INPUT_LEN)])?;
        Self::from_first_line(encoding, bytes)
    }

    /// Whether `bytes` reach the end of their first line, in the encoding that they seem to have.
    pub fn line_has_ended(bytes: &[u8]) -> bool {
        encoding_of(bytes).is_ok_and(|(encoding, bytes)| encoding.first_line(bytes).len() < bytes.len())
    }

    fn from_first_line(encoding: Encoding, bytes: &[u8]) -> Result<Self, PassphraseError> {
        match encoding.decode(encoding.first_line(bytes)) {
            (text, true) => Self::new(&text),
            // The limit on input may have cut a character in two.
            (text, false) if text.len() > Self::MAX_INPUT_LEN / 4 => Err(PassphraseError::TooLong),
            (_, false) => Err(PassphraseError::NotText),
        }
    }

    /// The number of characters, for judging its strength.
    pub fn char_count(&self) -> usize {
        self.0.chars().count()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// The encoding of a file or pipe, and its bytes after any byte order mark.
fn encoding_of(bytes: &[u8]) -> Result<(Encoding, &[u8]), PassphraseError> {
    if let Some(marked) = Encoding::from_mark(bytes) {
        return Ok(marked);
    }
    let mut orders =
        [Encoding::Utf16Le, Encoding::Utf16Be].into_iter().filter(|&order| suggests_utf16(order, bytes));
    // One stray NUL beside the line end of UTF-8 text looks like a line end in UTF-16.
    let is_also_utf8 =
        |order: Encoding| Passphrase::from_first_line(Encoding::Utf8, order.first_line(bytes)).is_ok();
    match (orders.next(), orders.next()) {
        (None, _) => Ok((Encoding::Utf8, bytes)),
        (Some(order), None) if !is_also_utf8(order) => Ok((order, bytes)),
        _ => Err(PassphraseError::NotText),
    }
}

/// Nearly any bytes decode as UTF-16, so it takes a sign that UTF-8 text cannot give: a line end
/// of two bytes, or a line that is mostly Latin.
fn suggests_utf16(encoding: Encoding, bytes: &[u8]) -> bool {
    let line = encoding.first_line(bytes);
    let latin = encoding.units(line).filter(|&unit| unit <= 0xff).count();
    line.len() < bytes.len() || latin * 2 > encoding.units(line).count()
}

impl fmt::Debug for Passphrase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Passphrase(..)")
    }
}
