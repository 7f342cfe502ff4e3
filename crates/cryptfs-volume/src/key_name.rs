//! The name of one of several keys in a folder.

use lowerfs::StoredName;

/// Part of a header's file name. It has no capitals, since storage may not tell them apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyName(String);

impl KeyName {
    /// The most characters in a name.
    pub const MAX_LEN: usize = 32;

    /// The name, if it is made of small ASCII letters, digits, `-` and `_`, and does not begin with `-`.
    pub fn new(text: &str) -> Option<Self> {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        ((1..=Self::MAX_LEN).contains(&text.len()) && text.bytes().all(is_allowed) && !text.starts_with('-'))
            .then(|| Self(text.into()))
    }

    /// If `file` is named like a header or spare, whose it is. The inner `None` is the key without a name.
    pub fn of_header(file: &StoredName) -> Option<Option<Self>> {
        let file = file.as_bytes();
        let header = file.strip_suffix(b".spare").unwrap_or(file);
        match header.strip_prefix(b"cryptfs")?.strip_suffix(b".toml")? {
            [] => Some(None),
            [b'.', name @ ..] => Self::new(str::from_utf8(name).ok()?).map(Some),
            _ => None,
        }
    }

    /// Its spelling.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}
