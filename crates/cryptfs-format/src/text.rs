//! The encodings that editors and shells save text in.

use zeroize::Zeroizing;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// The encoding that a byte order mark names, and the bytes after the mark.
    pub(crate) fn from_mark(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes {
            [0xef, 0xbb, 0xbf, rest @ ..] => Some((Self::Utf8, rest)),
            [0xff, 0xfe, rest @ ..] => Some((Self::Utf16Le, rest)),
            [0xfe, 0xff, rest @ ..] => Some((Self::Utf16Be, rest)),
            _ => None,
        }
    }

    /// Like [`from_mark`](Self::from_mark), for text whose first character is ASCII and so betrays
    /// the encoding.
    pub(crate) fn of_ascii_led(bytes: &[u8]) -> (Self, &[u8]) {
        Self::from_mark(bytes).unwrap_or(match bytes {
            [0, ..] => (Self::Utf16Be, bytes),
            [_, 0, ..] => (Self::Utf16Le, bytes),
            _ => (Self::Utf8, bytes),
        })
    }

    fn unit_len(self) -> usize {
        if self == Self::Utf8 { 1 } else { 2 }
    }

    /// The code units, without an odd byte at the end.
    pub(crate) fn units(self, bytes: &[u8]) -> impl Iterator<Item = u16> {
        bytes.chunks_exact(self.unit_len()).map(move |unit| match self {
            Self::Utf8 => unit[0].into(),
            Self::Utf16Le => u16::from_le_bytes([unit[0], unit[1]]),
            Self::Utf16Be => u16::from_be_bytes([unit[0], unit[1]]),
        })
    }

    /// The bytes before the first CR or LF. In UTF-16 those bytes are also halves of other characters.
    pub(crate) fn first_line(self, bytes: &[u8]) -> &[u8] {
        let end = self.units(bytes).position(|unit| matches!(unit, 0x0a | 0x0d));
        end.map_or(bytes, |units| &bytes[..units * self.unit_len()])
    }

    /// Every line, without its end. A CRLF gives an empty line too.
    pub(crate) fn lines(self, bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut rest = Some(bytes);
        std::iter::from_fn(move || {
            let line = self.first_line(rest?);
            rest = rest?.get(line.len() + self.unit_len()..);
            Some(line)
        })
    }

    /// The text up to the first fault, and whether that is all of it.
    pub(crate) fn decode(self, bytes: &[u8]) -> (Zeroizing<String>, bool) {
        // Growing would leave a copy of a secret behind.
        let mut text = Zeroizing::new(String::with_capacity(bytes.len() * 2));
        let used = if self == Self::Utf8 {
            text.push_str(bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
            text.len()
        } else {
            text.extend(char::decode_utf16(self.units(bytes)).map_while(Result::ok));
            text.encode_utf16().count() * 2
        };
        (text, used == bytes.len())
    }
}

/// Like [`Encoding::decode`], for text whose first character is ASCII.
pub(crate) fn decode_ascii_led(bytes: &[u8]) -> (Zeroizing<String>, bool) {
    let (encoding, bytes) = Encoding::of_ascii_led(bytes);
    encoding.decode(bytes)
}
