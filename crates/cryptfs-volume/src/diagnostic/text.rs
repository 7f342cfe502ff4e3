//! Other people's text within a message.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::header::SlotLabel;

/// `text` on one line, with what a terminal would obey, and bytes that are not UTF-8, spelt out.
/// Escaping twice changes nothing.
pub fn escape(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || steers_layout(character) {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
    shown
}

/// Direction marks, embeddings and line separators, which can make one name look like another.
fn steers_layout(character: char) -> bool {
    matches!(u32::from(character), 0x61c | 0x200e | 0x200f | 0x2028..=0x202e | 0x2066..=0x2069)
}

/// A label within a sentence.
pub fn quoted(label: &SlotLabel) -> String {
    format!("\"{}\"", escape(label.as_str()))
}

pub(crate) fn one_line(text: &str) -> String {
    escape(Vec::from_iter(text.split_whitespace()).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_spares_ordinary_names_and_is_idempotent() {
        assert_eq!(escape("Cafe\u{301} 日本 a\\b"), "Cafe\u{301} 日本 a\\b");
        let shown = escape(OsStr::from_bytes(b"a\n\x1b[2J\xff\xc2\x9b\xe2\x80\xae"));
        assert_eq!(shown, r"a\n\u{1b}[2J\xff\u{9b}\u{202e}");
        assert_eq!(escape(&shown), shown);
    }
}
