//! The recovery key: all that is needed to read a volume, in a form that can be written down.

mod compact;
mod typo;

use bech32::primitives::decode::CheckedHrpstring;
use bech32::{Bech32m, Fe32, Hrp};
use zeroize::Zeroizing;

use self::compact::CompactText;
pub use self::typo::Typo;
use crate::{Cipher, FORMAT, MasterKey, NameLimit, VolumeKey, text};

const PREFIX: Hrp = Hrp::parse_unchecked("cryptfs");
/// The prefix and its separator.
const HEAD: &str = "cryptfs1";
/// Format, cipher, name limit and master key. They fill 56 characters with no bit to spare.
const PAYLOAD_LEN: usize = 1 + PARTS_LEN;
pub(crate) const PARTS_LEN: usize = 2 + 32;
/// Bech32m is sure to catch four wrong characters only in a text of up to 90.
const TEXT_LEN: usize = 70;
/// This gives a group to the head, seven to the payload, and a short one to the checksum.
const GROUP_LEN: usize = 8;

/// A volume's key as people keep it. It has not yet been verified against a volume.
#[derive(Clone, Debug)]
pub struct RecoveryKey(VolumeKey);

/// Why some input is no recovery key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecoveryKeyError {
    /// It does not begin with `CRYPTFS1`.
    #[error("this is not a recovery key")]
    NotARecoveryKey,
    /// No key was found, and the input has the NULs of UTF-16.
    #[error("the recovery key looks like UTF-16 without a byte order mark")]
    UnmarkedUtf16,
    /// A character is wrong, missing or extra.
    #[error("the recovery key is mistyped")]
    Mistyped,
    /// It is for a later format.
    #[error("the recovery key is for format {0}")]
    NewerFormat(u8),
}

impl RecoveryKey {
    /// The recovery key of a volume.
    pub fn new(key: &VolumeKey) -> Self {
        Self(key.clone())
    }

    /// Reads a key in any case, with white space and hyphens anywhere, from [saved text](text).
    pub fn parse(input: impl AsRef<[u8]>) -> Result<Self, RecoveryKeyError> {
        Self::from_compact(&CompactText::of(&text::decode(input.as_ref()).text).text)
    }

    /// Like [`parse`](Self::parse), but the key may also have one or more lines to itself among other text.
    pub fn find(input: &[u8]) -> Result<Self, RecoveryKeyError> {
        let compact = CompactText::of(&text::decode(input).text);
        let mut first_fault = RecoveryKeyError::NotARecoveryKey;
        for part in compact.candidates() {
            match Self::from_compact(part) {
                Ok(key) => return Ok(key),
                Err(fault @ RecoveryKeyError::NewerFormat(_)) => first_fault = fault,
                Err(fault) if first_fault == RecoveryKeyError::NotARecoveryKey => first_fault = fault,
                Err(_) => {}
            }
        }
        Err(if text::looks_like_unmarked_utf16(input) {
            RecoveryKeyError::UnmarkedUtf16
        } else {
            first_fault
        })
    }

    /// What is wrong with the key in `input`, which [`find`](Self::find) has refused. `None` if nothing there looks like one.
    pub fn typo_in(input: &[u8]) -> Option<Typo> {
        let compact = CompactText::of(&text::decode(input).text);
        let nearest = compact.candidates().min_by_key(|part| part.chars().count().abs_diff(TEXT_LEN));
        let has_wrong_head = |line: &&str| line.len() <= TEXT_LEN + GROUP_LEN && typo::has_sound_data(line);
        nearest.or_else(|| compact.lines().chain([compact.text.as_str()]).find(has_wrong_head)).map(Typo::of)
    }

    /// Whether one of `words`, or several in a row, are a key or nearly one. A mistyped key gives the right one away.
    pub fn is_among(words: &[&str]) -> bool {
        let compact = CompactText::of(&words.join("\n"));
        let is_nearly_key = |part: &str| {
            // The format's number makes the first character after the head a Q.
            let data = &part[HEAD.len()..];
            data.starts_with('q')
                && part.len().abs_diff(TEXT_LEN) <= GROUP_LEN
                && data.chars().all(|it| it.is_ascii_alphanumeric())
                && data.chars().filter(|&it| Fe32::from_char(it).is_err()).count() <= 4
        };
        compact.candidates().any(is_nearly_key)
            || compact.lines().any(|word| word.len() <= TEXT_LEN + GROUP_LEN && typo::has_sound_data(word))
    }

    fn from_compact(compact: &str) -> Result<Self, RecoveryKeyError> {
        if !compact.starts_with(HEAD) {
            return Err(RecoveryKeyError::NotARecoveryKey);
        }
        let checked = CheckedHrpstring::new::<Bech32m>(compact)
            .ok()
            .filter(|checked| checked.hrp() == PREFIX)
            .ok_or(RecoveryKeyError::Mistyped)?;
        let mut payload = Zeroizing::new(Vec::with_capacity(compact.len()));
        payload.extend(checked.byte_iter());
        match payload[..] {
            [format, ..] if format > FORMAT => Err(RecoveryKeyError::NewerFormat(format)),
            [FORMAT, ref parts @ ..] if compact.len() == TEXT_LEN => {
                from_parts(parts).map(Self).ok_or(RecoveryKeyError::Mistyped)
            }
            _ => Err(RecoveryKeyError::Mistyped),
        }
    }

    /// The key as one word of 70 capitals and digits.
    pub fn to_text(&self) -> Zeroizing<String> {
        let mut payload = Zeroizing::new([0; PAYLOAD_LEN]);
        payload[0] = FORMAT;
        payload[1..].copy_from_slice(parts_of(&self.0).as_slice());
        let mut text = Zeroizing::new(String::with_capacity(TEXT_LEN));
        bech32::encode_upper_to_fmt::<Bech32m, String>(&mut text, PREFIX, payload.as_slice())
            .expect("the key is within Bech32's length");
        text
    }

    /// The same in nine groups with hyphens between them, for a person to copy.
    pub fn to_groups(&self) -> Zeroizing<String> {
        let mut grouped = Zeroizing::new(String::with_capacity(TEXT_LEN + TEXT_LEN / GROUP_LEN));
        for (place, character) in self.to_text().chars().enumerate() {
            grouped.extend((place > 0 && place % GROUP_LEN == 0).then_some('-'));
            grouped.push(character);
        }
        grouped
    }

    /// The key that it holds, which must be checked against a volume before anything is written.
    pub fn unverified_key(&self) -> &VolumeKey {
        &self.0
    }
}

/// Cipher, name limit and master key, as they are stored. Ciphers count from 1 here.
pub(crate) fn parts_of(key: &VolumeKey) -> Zeroizing<[u8; PARTS_LEN]> {
    let mut parts = Zeroizing::new([0; PARTS_LEN]);
    parts[..2].copy_from_slice(&[key.cipher as u8 + 1, key.name_limit.get()]);
    parts[2..].copy_from_slice(key.master.bytes());
    parts
}

pub(crate) fn from_parts(parts: &[u8]) -> Option<VolumeKey> {
    let (&[cipher, limit], master) = parts.split_first_chunk()?;
    Some(VolumeKey {
        master: MasterKey::from_bytes(master.try_into().ok()?),
        cipher: Cipher::ALL.into_iter().find(|&known| known as u8 + 1 == cipher)?,
        name_limit: NameLimit::new(limit)?,
    })
}
