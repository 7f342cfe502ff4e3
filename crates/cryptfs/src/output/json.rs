//! JSON output that is safe to print to a terminal.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ascii_json_keeps_its_meaning() {
        let value = serde_json::json!({ "name": "\x1b\x7f\u{9b}é😀\"\\" });
        let json = ascii_json(&value);
        assert!(json.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap(), value);
    }
}
