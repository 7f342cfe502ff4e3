//! Text as editors and shells save it: UTF-8, or the encoding that a byte order mark names.

use encoding_rs::{Encoding, UTF_8};
use zeroize::Zeroizing;

/// Decoded text, which is wiped when dropped.
pub struct Decoded {
    /// It has no byte order mark, and LF in place of every CRLF and CR. U+FFFD stands for invalid bytes.
    pub text: Zeroizing<String>,
    /// Whether any bytes were invalid.
    pub had_errors: bool,
}

/// Decodes a whole file, or all that a pipe has brought.
pub fn decode(bytes: &[u8]) -> Decoded {
    let mut decoder = UTF_8.new_decoder();
    let room = decoder.max_utf8_buffer_length(bytes.len()).expect("callers limit their input");
    // Neither string grows, since that would leave a copy of a secret behind.
    let mut saved = Zeroizing::new(String::with_capacity(room));
    let (_, _, had_errors) = decoder.decode_to_string(bytes, &mut saved, true);
    let mut text = Zeroizing::new(String::with_capacity(saved.len()));
    for (number, part) in saved.split('\r').enumerate() {
        if number > 0 && !part.starts_with('\n') {
            text.push('\n');
        }
        text.push_str(part);
    }
    Decoded { text, had_errors }
}

/// The byte order mark that `bytes` begin with. It is empty if there is none.
pub fn byte_order_mark(bytes: &[u8]) -> &[u8] {
    &bytes[..Encoding::for_bom(bytes).map_or(0, |(_, len)| len)]
}

/// Whether input that has been refused has the scattered NULs of UTF-16, and no byte order mark.
/// This only chooses the message. It never decides how anything is read.
pub fn looks_like_unmarked_utf16(bytes: &[u8]) -> bool {
    byte_order_mark(bytes).is_empty()
        && bytes.iter().filter(|&&byte| byte == 0).count() > 1
        && !bytes.windows(4).any(|run| run == [0; 4])
}
