//! How a name is shown when its entry cannot have the clear name itself, or has lost it.

use sha2::{Digest, Sha256};

use super::MAX_NAME_LEN;

const MARK: &str = ".conflict-";
const DIGITS: usize = 8;
const ROOM: usize = MAX_NAME_LEN - MARK.len() - DIGITS;
const MAX_CHAR_LEN: usize = 4;
/// Leaves room for one character in front of the mark.
const MAX_EXTENSION_LEN: usize = ROOM - MAX_CHAR_LEN;

const MADE_UP_PREFIX: &str = "rescued-";
/// With 8, two of 100,000 entries in a folder would more likely than not get one name.
const MADE_UP_DIGITS: usize = 16;
const ATTEMPTS: u8 = 4;

/// What a conflict name says of its entry's stored name. Several entries can have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConflictHash(u32);

impl ConflictHash {
    /// That of the entry `stored`.
    pub fn of(stored: &[u8]) -> Self {
        Self(u32::from_be_bytes(*Sha256::digest(stored).first_chunk().expect("the digest has 32 bytes")))
    }

    /// Those that `name` may have been made with. There are two if its extension looks like a mark.
    pub fn all_in(name: &[u8]) -> impl Iterator<Item = Self> {
        let (stem, extension) = split_extension(name);
        [Self::at_end(name), Self::at_end(stem).filter(|_| !extension.is_empty())].into_iter().flatten()
    }

    fn at_end(name: &[u8]) -> Option<Self> {
        let (front, digits) = name.split_last_chunk::<DIGITS>()?;
        let is_marked = front.ends_with(MARK.as_bytes())
            && digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        let digits = str::from_utf8(digits).ok().filter(|_| is_marked)?;
        u32::from_str_radix(digits, 16).ok().map(Self)
    }
}

/// The name to show for the entry `stored`, whose clear `name` is altered or taken.
pub fn conflict_name(name: &[u8], stored: &[u8]) -> Vec<u8> {
    let (stem, extension) = split_extension(name);
    let ConflictHash(hash) = ConflictHash::of(stored);
    [shorten(stem, ROOM - extension.len()), format!("{MARK}{hash:08x}").as_bytes(), extension].concat()
}

/// True for everything that [`conflict_name`] can return.
pub fn looks_like_conflict(name: &[u8]) -> bool {
    ConflictHash::all_in(name).next().is_some()
}

/// The extension includes its dot.
fn split_extension(name: &[u8]) -> (&[u8], &[u8]) {
    let dot = name.iter().rposition(|&byte| byte == b'.');
    name.split_at(dot.filter(|&dot| dot > 0 && name.len() - dot <= MAX_EXTENSION_LEN).unwrap_or(name.len()))
}

/// Cuts at the start of a UTF-8 character, if one is within reach.
fn shorten(stem: &[u8], room: usize) -> &[u8] {
    if stem.len() <= room {
        return stem;
    }
    let starts_character = |&at: &usize| stem[at] & 0xc0 != 0x80;
    &stem[..(room + 1 - MAX_CHAR_LEN..=room).rev().find(starts_character).unwrap_or(room)]
}

/// The names for the entry `stored`, which is provably this key's, and whose clear name is lost.
/// It gets the first that no other entry has as its clear name.
pub fn made_up_names(stored: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..ATTEMPTS).map(move |attempt| {
        let digest = Sha256::new().chain_update(stored).chain_update([attempt]).finalize();
        let hash = u64::from_be_bytes(*digest.first_chunk().expect("the digest has 32 bytes"));
        format!("{MADE_UP_PREFIX}{hash:0MADE_UP_DIGITS$x}").into_bytes()
    })
}

/// True for everything that [`made_up_names`] can give.
pub fn looks_made_up(name: &[u8]) -> bool {
    name.strip_prefix(MADE_UP_PREFIX.as_bytes())
        .is_some_and(|hash| hash.len() == MADE_UP_DIGITS && hash.iter().all(u8::is_ascii_hexdigit))
}

/// Whether `name` was made up for the entry `stored`, and so is not a clear name that merely looks like it.
pub fn is_made_up_for(name: &[u8], stored: &[u8]) -> bool {
    looks_made_up(name) && made_up_names(stored).any(|made_up| made_up == name)
}
