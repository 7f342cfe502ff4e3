//! Printing. File names are chosen by others, so nothing reaches a terminal or a log unescaped.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::ProgressDrawTarget;

/// How many items of a list a message names.
pub const NAMED: usize = 5;

static QUIET: AtomicBool = AtomicBool::new(false);

/// Whether `--quiet` was given.
pub fn is_quiet() -> bool {
    QUIET.load(Relaxed)
}

/// If `asked`, leaves out notes, progress and confirmations from now on.
pub fn be_quiet(asked: bool) {
    QUIET.fetch_or(asked, Relaxed);
}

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

/// JSON in printable ASCII. Other characters occur only within strings, where `\u` means the same.
pub fn ascii_json(value: &serde_json::Value) -> String {
    to_ascii(&format!("{value:#}\n"))
}

/// The same on one line, without a line end.
pub fn ascii_json_line(value: &serde_json::Value) -> String {
    to_ascii(&value.to_string())
}

fn to_ascii(text: &str) -> String {
    let mut json = String::new();
    for character in text.chars() {
        if character <= '~' {
            json.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(json, "\\u{unit:04x}");
            }
        }
    }
    json
}

/// Sets a JSON field to a name or path. If that is not UTF-8, `FIELD_hex` has its exact bytes.
pub fn set_name(item: &mut serde_json::Value, field: &str, name: impl AsRef<OsStr>) {
    let name = name.as_ref();
    item[field] = name.to_string_lossy().into();
    if name.to_str().is_none() {
        let hex: String = name.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        item[format!("{field}_hex")] = hex.into();
    }
}

/// A number with its noun, which takes an s in the plural.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of `total` items, and how many are left out.
pub fn some_of(items: &[impl ToString], total: usize) -> String {
    let named: Vec<String> = items.iter().take(NAMED).map(ToString::to_string).collect();
    match total.saturating_sub(named.len()) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// Writes to standard output. Unlike `print!`, it does not panic when that is closed.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// Says on standard output what has been done. That stands, so a failure to print must not fail the command.
pub fn done(text: &str) {
    if !is_quiet() {
        let _ = print(text);
    }
}

/// Where progress is drawn: on standard error, and only if that is a terminal.
pub fn progress_target() -> ProgressDrawTarget {
    if is_quiet() { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() }
}

/// Writes a line to standard error that needs no action.
pub fn note(line: &str) {
    if !is_quiet() {
        tell("note", line);
    }
}

/// Writes one labelled line to standard error.
pub fn tell(label: &str, line: &str) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("cryptfs: {label}: {}\n", escape(line)).as_bytes());
}

/// Writes a warning and its hint.
pub fn warn(line: &str, hint: &str) {
    tell("warning", line);
    tell("hint", hint);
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

    #[test]
    fn ascii_json_keeps_its_meaning() {
        let value = serde_json::json!({ "name": "\x1b\x7f\u{9b}é😀\"\\" });
        let json = ascii_json(&value);
        assert!(json.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap(), value);
    }
}
