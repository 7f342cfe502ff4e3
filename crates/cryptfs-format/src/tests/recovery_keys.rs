use bech32::{Bech32, Bech32m, Checksum, Hrp};
use proptest::prelude::*;

use super::{saved_forms, seeded, volume_key};
use crate::RecoveryKeyError::{self, Mistyped, NewerFormat, NotARecoveryKey};
use crate::{Cipher, MasterKey, NameLimit, RecoveryKey, VolumeKey};

const ALPHABET: &[u8; 32] = b"QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L";

fn text() -> String {
    RecoveryKey::new(&volume_key()).to_text().to_string()
}

fn respell(input: impl AsRef<[u8]>) -> Result<String, RecoveryKeyError> {
    RecoveryKey::parse(input).map(|key| key.to_text().to_string())
}

fn encoded<C: Checksum>(prefix: &str, settings: [u8; 3], key_len: usize) -> String {
    bech32::encode::<C>(Hrp::parse(prefix).unwrap(), &[&settings[..], &vec![9; key_len]].concat()).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_key_reads_back(bytes: [u8; 32], cipher in 0..2usize, limit in 55..=204u8) {
        let (cipher, name_limit) = (Cipher::ALL[cipher], NameLimit::new(limit).unwrap());
        let text = RecoveryKey::new(&VolumeKey { master: MasterKey::from_bytes(&bytes), cipher, name_limit }).to_text();
        prop_assert_eq!(text.len(), 70);
        let read = RecoveryKey::parse(&*text).unwrap().unverified_key().clone();
        prop_assert_eq!((read.master.bytes(), read.cipher, read.name_limit), (&bytes, cipher, name_limit));
    }

    #[test]
    fn four_wrong_characters_are_caught(slips in proptest::array::uniform4((8..70usize, 0..32usize))) {
        let mut typed = text().into_bytes();
        for (at, character) in slips {
            typed[at] = ALPHABET[character];
        }
        prop_assume!(typed != text().as_bytes());
        prop_assert_eq!(respell(typed), Err(Mistyped));
    }
}

#[test]
fn case_spacing_and_encoding_do_not_matter() {
    let text = text();
    let typed =
        format!(" {} {}-\n\t{}\u{a0}\n", text[..5].to_lowercase(), &text[5..30], text[30..].to_lowercase());
    for form in saved_forms(&typed) {
        assert_eq!(respell(form).as_ref(), Ok(&text));
    }
}

#[test]
fn every_single_slip_is_caught() {
    let text = text().into_bytes();
    for at in 8..text.len() {
        assert_eq!(respell([&text[..at], &text[at + 1..]].concat()), Err(Mistyped));
        for &character in ALPHABET.iter().chain(b"BIO1\xff") {
            assert_eq!(respell([&text[..=at], &[character], &text[at + 1..]].concat()), Err(Mistyped));
            let replaced = [&text[..at], &[character], &text[at + 1..]].concat();
            assert_eq!(respell(replaced).is_ok(), character == text[at]);
        }
    }
}

#[test]
fn a_valid_checksum_is_not_enough() {
    assert!(respell(encoded::<Bech32m>("cryptfs", [1, 1, 204], 32)).is_ok());
    assert_eq!(respell(encoded::<Bech32>("cryptfs", [1, 1, 204], 32)), Err(Mistyped));
    assert_eq!(respell(encoded::<Bech32m>("cryptfs1x", [1, 1, 204], 32)), Err(Mistyped));
    for (settings, key_len) in [
        ([0, 1, 204], 32),
        ([1, 3, 204], 32),
        ([1, 1, 54], 32),
        ([1, 1, 205], 32),
        ([1, 1, 204], 31),
        ([1, 1, 204], 33),
    ] {
        assert_eq!(respell(encoded::<Bech32m>("cryptfs", settings, key_len)), Err(Mistyped));
    }
    assert_eq!(respell(encoded::<Bech32m>("cryptfs", [2, 9, 9], 40)), Err(NewerFormat(2)));
    for other in ["", "a passphrase", &encoded::<Bech32m>("age", [1, 1, 204], 32)] {
        assert_eq!(respell(other), Err(NotARecoveryKey));
    }
}

#[test]
fn it_is_found_among_other_lines_however_they_were_saved() {
    let find = |bytes: &[u8]| RecoveryKey::find(bytes).map(|key| key.to_text().to_string());
    for form in saved_forms(&format!("Keys 上\nCRYPTFS1OLD\n\n    {}\nKeep it.\n", text())) {
        assert_eq!(find(&form), Ok(text()));
    }
    assert_eq!(find(&[b"Latin-1: \xe9\n", text().as_bytes()].concat()), Ok(text()));
    assert_eq!([find(b"Key\nCRYPTFS1OLD\n"), find(b"Key\n")], [Err(Mistyped), Err(NotARecoveryKey)]);
}
