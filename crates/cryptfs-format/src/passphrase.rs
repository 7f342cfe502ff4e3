//! Passphrases, in one spelling however they were typed or saved.

use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

use crate::text;

/// One line of text in NFC. Wiped when dropped.
#[derive(Clone, derive_more::Debug, PartialEq, Eq)]
#[debug("Passphrase(..)")]
pub struct Passphrase(Zeroizing<String>);

/// Why some input is no passphrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PassphraseError {
    /// The first line has no characters.
    #[error("the passphrase is empty")]
    Empty,
    /// It has invalid bytes, or a control character other than tab.
    #[error("the passphrase has a control character, or is neither UTF-8 nor UTF-16 with a byte order mark")]
    NotText,
    /// It is no text, and has the NULs of UTF-16.
    #[error("the passphrase looks like UTF-16 without a byte order mark")]
    UnmarkedUtf16,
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
        let bytes = &bytes[..bytes.len().min(Self::MAX_INPUT_LEN)];
        let text::Decoded { text, had_errors } = text::decode(bytes);
        let line = text.lines().next().unwrap_or_default();
        // Of a longer line, the limit on input may have cut a character in two.
        let is_invalid =
            had_errors && line.contains(char::REPLACEMENT_CHARACTER) && line.len() <= Self::MAX_INPUT_LEN / 4;
        match if is_invalid { Err(PassphraseError::NotText) } else { Self::new(line) } {
            Err(PassphraseError::NotText | PassphraseError::Empty)
                if text::looks_like_unmarked_utf16(bytes) =>
            {
                Err(PassphraseError::UnmarkedUtf16)
            }
            result => result,
        }
    }

    /// The number of characters, for judging its strength.
    pub fn char_count(&self) -> usize {
        self.0.chars().count()
    }

    /// Its UTF-8.
    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
