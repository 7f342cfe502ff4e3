use proptest::prelude::*;
use unicode_normalization::UnicodeNormalization;

use super::{saved_forms, seeded, utf16be, utf16le};
use crate::Passphrase;
use crate::PassphraseError::{self, Empty, NotText, TooLong, UnmarkedUtf16};

fn read(bytes: impl AsRef<[u8]>) -> Result<String, PassphraseError> {
    Passphrase::from_file_bytes(bytes.as_ref()).map(|read| String::from_utf8(read.bytes().into()).unwrap())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_reads_as_typed(text in "[a-z ]\\PC{0,40}") {
        let expected: String = text.nfc().collect();
        for form in [saved_forms(&text), saved_forms(&format!("{text}\n"))].concat() {
            prop_assert_eq!(&read(form).unwrap(), &expected);
        }
    }

    #[test]
    fn any_bytes_give_a_clean_line_or_an_error(bytes: Vec<u8>) {
        prop_assert!(read(bytes).ok().is_none_or(|line| !line.is_empty() && !line.contains(['\0', '\r', '\n'])));
    }
}

#[test]
fn every_way_of_saving_gives_the_same_passphrase() {
    for line in ["caf\u{e9} au lait 🔑", "cafe\u{301} au lait 🔑"] {
        for ending in ["", "\n", "\n\n", "\nsecond line\n"] {
            for form in saved_forms(&format!("{line}{ending}")) {
                assert_eq!(read(&form).as_deref(), Ok("caf\u{e9} au lait 🔑"), "{form:?}");
            }
        }
    }
}

#[test]
fn utf16_without_a_mark_is_refused_by_name() {
    for line in ["open sesame", "open sesame\r\n", "пароль от дома\n", "čučoriedka\n"] {
        assert_eq!([read(utf16le(line)), read(utf16be(line))], [Err(UnmarkedUtf16), Err(UnmarkedUtf16)]);
    }
}

#[test]
fn the_published_inputs_give_their_passphrases() {
    for vector in super::vectors::vectors("passphrase") {
        assert_eq!(read(vector.bytes("input")).unwrap_or_default(), vector.text("passphrase"));
    }
}

#[test]
fn spaces_and_compatibility_characters_are_kept() {
    assert_eq!(read(" a \tb\u{a0}\u{fb01} \r\n").unwrap(), " a \tb\u{a0}\u{fb01} ");
    assert_eq!(Passphrase::new("e\u{301}語 ").unwrap().char_count(), 3);
}

#[test]
fn what_follows_the_first_line_does_not_matter() {
    assert_eq!(read(b"first\n\xff\xfe\x01").unwrap(), "first");
    assert_eq!(read(format!("first\n{}", "x".repeat(100_000))).unwrap(), "first");
}

#[test]
fn an_empty_first_line_is_refused() {
    for form in ["", "\n"].into_iter().flat_map(saved_forms) {
        assert_eq!(read(&form), Err(Empty), "{form:?}");
    }
    assert_eq!(read("\nsecond"), Err(Empty));
}

#[test]
fn what_is_not_text_is_never_converted() {
    let cases: [(&str, &[u8]); 8] = [
        ("Latin-1", b"caf\xe9\n"),
        ("a NUL at the end", b"password1\0"),
        ("a NUL before the line end", b"password\0\n"),
        ("an arrow key", b"pass\x1b[Dword"),
        ("zeros", &[0; 32]),
        ("UTF-32", b"\xff\xfe\0\0a\0\0\0"),
        ("half a unit", b"\xff\xfea\0b"),
        ("a lone surrogate", b"\xff\xfea\0\x00\xd8b\0"),
    ];
    for (case, bytes) in cases {
        assert_eq!(read(bytes), Err(NotText), "{case}");
    }
    assert_eq!(Passphrase::new("two\nlines"), Err(NotText));
}

#[test]
fn the_limit_applies_to_the_normal_form() {
    let longest = "\u{e9}".repeat(Passphrase::MAX_LEN / 2);
    let decomposed: String = longest.nfd().collect();
    for form in saved_forms(&format!("{decomposed}\n")) {
        assert_eq!(read(form).unwrap(), longest);
    }
    assert_eq!(read(longest + "x"), Err(TooLong));
    assert_eq!(read("語".repeat(Passphrase::MAX_INPUT_LEN)), Err(TooLong));
}
