//! Passphrase files, whole and through a pipe.

use cryptfs_format::{Passphrase, PassphraseError};
use unicode_normalization::UnicodeNormalization;

use crate::input::Input;
use crate::text::{SecretKind, encodings, marked_encodings, piped, readable_encodings};
use crate::{Outcome, Target};

pub const TARGET: Target = Target {
    name: "passphrase",
    max_len: 1024,
    seeds,
    quick_runs: 150,
    outcomes: &["passphrase", "empty", "not text", "unmarked", "too long"],
    check,
};

fn seeds() -> Vec<Vec<u8>> {
    // In UTF-16, one byte of 上 and of 不 is that of a line end.
    let texts =
        ["open sesame", "cre\u{300}me 上 不 🔑\r\nsecond line\n", "\u{1112}\u{1161}\t\u{212b} a\n", "\n"];
    let files = texts.into_iter().flat_map(|text| [encodings(text), marked_encodings(text)]).flatten();
    let mut seeds: Vec<_> = files.map(|file| [vec![0; 2], file].concat()).collect();
    for filler in [4095, 4096, u16::MAX] {
        seeds.push([&filler.to_le_bytes()[..], b"a\n"].concat());
    }
    seeds
}

fn check(mut input: Input<'_>) -> Outcome {
    // Filler reaches the limits without long inputs, which would slow the fuzzer down.
    let filler = input.u16();
    let filler = if filler > 0xff00 { filler } else { filler % 4100 };
    let file = [&vec![b'x'; filler.into()], input.rest()].concat();

    check_gocryptfs(&file);
    let whole = Passphrase::from_file_bytes(&file);
    if let Ok(passphrase) = &whole {
        let read = Passphrase::from_file_bytes(&piped([SecretKind::Passphrase], &file)[0]);
        assert_eq!(read, whole, "a pipe changes the passphrase");
        assert_eq!(Passphrase::new(&first_line(&file).unwrap()).as_ref(), Ok(passphrase));
    }
    if let Ok(text) = str::from_utf8(&file) {
        check_text(text, &whole);
    }
    match whole {
        Ok(_) => "passphrase",
        Err(PassphraseError::Empty) => "empty",
        Err(PassphraseError::NotText) => "not text",
        Err(PassphraseError::UnmarkedUtf16) => "unmarked",
        Err(PassphraseError::TooLong) => "too long",
    }
}

/// The first line in the encoding that the mark names, with no byte replaced or left out.
fn first_line(file: &[u8]) -> Option<String> {
    let utf16 = |text: &[u8], from_bytes: fn([u8; 2]) -> u16| {
        let units = text.as_chunks().0.iter().map(|&unit| from_bytes(unit));
        let line: Vec<_> = units.take_while(|unit| !matches!(unit, 0x0a | 0x0d)).collect();
        String::from_utf16(&line).ok().filter(|_| line.len() * 2 + 1 != text.len())
    };
    match file {
        [0xff, 0xfe, text @ ..] => utf16(text, u16::from_le_bytes),
        [0xfe, 0xff, text @ ..] => utf16(text, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, text @ ..] | text => {
            String::from_utf8(text.split(|byte| b"\r\n".contains(byte)).next()?.into()).ok()
        }
    }
}

/// One line gives one passphrase however it is composed and saved, and only within the limits.
fn check_text(text: &str, whole: &Result<Passphrase, PassphraseError>) {
    let line = text.split(['\r', '\n']).next().unwrap();
    if line.len() > 2 * Passphrase::MAX_LEN {
        return;
    }
    let (expected, composed) = (Passphrase::new(line), String::from_iter(line.nfc()));
    let is_allowed =
        (1..=4096).contains(&composed.len()) && !line.chars().any(|c| c.is_control() && c != '\t');
    assert_eq!(
        expected.as_ref().ok().map(Passphrase::char_count),
        is_allowed.then(|| composed.chars().count())
    );
    assert_eq!(Passphrase::new(&String::from_iter(line.nfd())), expected);
    for saved in marked_encodings(&format!("{line}\r\nmore")) {
        assert_eq!(Passphrase::from_file_bytes(&saved), expected);
    }
    if line.len() < 100 && expected.is_ok() && !line.starts_with('\u{feff}') {
        for end in ["\n", "\r\n", "\r"] {
            for saved in readable_encodings(&format!("{line}{end}{line}{end}")) {
                let both = piped([SecretKind::Passphrase; 2], &saved);
                assert!(both.iter().all(|read| Passphrase::from_file_bytes(read) == expected));
            }
        }
    }
    if !text.contains('\0') && !text.starts_with('\u{feff}') {
        assert_eq!(*whole, expected, "plain UTF-8 is taken for something else");
    }
}

/// Reading goes on until a gocryptfs volume's secret is whole.
fn check_gocryptfs(file: &[u8]) {
    let file = &file[..file.len().min(Passphrase::MAX_INPUT_LEN)];
    let [read] = piped([SecretKind::RawPassphrase], file);
    assert!(read == file || read.contains(&b'\n'), "a pipe cuts a raw passphrase");
    let [read] = piped([SecretKind::MasterKey], file);
    assert!(read == file || cryptfs_volume::gocryptfs::parse_master_key(&read).is_ok());
}
