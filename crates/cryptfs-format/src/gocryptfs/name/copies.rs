//! Encrypted names with a sync tool's text in them.

use super::{Base64, LONG, SIDE, Shape, lengths};

/// Whether it is a character of an encrypted name.
pub fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_=".contains(byte)
}

/// Whether it could be an encrypted name that stands alone.
pub fn is_encrypted(stored: &[u8]) -> bool {
    let mut possible =
        lengths(Base64::Unpadded).chain(lengths(Base64::Padded).filter(|_| stored.ends_with(b"=")));
    stored.iter().all(is_base64) && possible.any(|len| len == stored.len())
}

/// `stored`, and each start of it that a sync tool's text may follow.
pub fn fronts(stored: &[u8]) -> impl Iterator<Item = &[u8]> {
    let can_end = |&len: &usize| stored.get(len).is_none_or(|next| *next == b'-' || !is_base64(next));
    (1..=stored.len()).rev().filter(can_end).map(|len| &stored[..len])
}

/// The entries that a sync tool could have named a copy `stored` after.
pub fn originals(stored: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    // The text goes in front of the extension, which in a long name is the hash.
    let hash = stored
        .strip_prefix(LONG.trim_end_matches('.').as_bytes())
        .and_then(|rest| rest.rsplit(|&byte| byte == b'.').next());
    let long = hash.map(|hash| [LONG.as_bytes(), hash].concat());
    let all = fronts(stored).map(<[u8]>::to_vec).chain(long);
    all.filter(move |name| name != stored && (is_encrypted(name) || Shape::of(name) == Shape::Long))
}

/// Whether `stored` is the config, a side file or a copy of one, which all begin with the program's name.
pub fn is_auxiliary(stored: &[u8]) -> bool {
    let is_long = stored.starts_with(LONG.trim_end_matches('.').as_bytes());
    stored.starts_with(b"gocryptfs")
        && (!is_long || stored.windows(SIDE.len()).any(|window| window == SIDE.as_bytes()))
}
