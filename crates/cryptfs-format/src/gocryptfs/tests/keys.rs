use super::round_trips::keys;
use crate::gocryptfs::{Key, MasterKeyError, parse_master_key};

const TOP: &str = "00010203-04050607-08090a0b-0c0d0e0f-";
const BOTTOM: &str = "10111213-14151617-18191a1b-1c1d1e1f";

fn parsed(text: impl AsRef<[u8]>) -> Result<Vec<u8>, MasterKeyError> {
    parse_master_key(text.as_ref()).map(|key| key.bytes().to_vec())
}

#[test]
fn a_master_key_is_found_alone_or_in_saved_output() {
    let expected = Ok((0..32).collect());
    let saved = format!("Für cafe 12:\r\n\r\n    \x1b[2m{TOP}\r\n    {BOTTOM}\x1b[0m\r\n\r\nA face, added.");
    assert_eq!(parsed(&saved), expected);
    assert_eq!(parsed(saved.repeat(2)), expected);
    assert_eq!(parsed(crate::tests::utf16le(&format!("\u{feff}{saved}"))), expected);
    assert_eq!(parsed(crate::tests::utf16le(&saved)), Err(MasterKeyError::UnmarkedUtf16));
    assert_eq!(parsed(format!("{TOP}{BOTTOM}\n")), expected);
    assert_eq!(parsed(format!("-masterkey={TOP}{BOTTOM}")), expected);
    assert_eq!(parsed(format!("{TOP}{BOTTOM}").replace('-', "").to_uppercase()), expected);
}

#[test]
fn other_texts_give_no_master_key() {
    assert_eq!(parsed("\n"), Err(MasterKeyError::NotFound));
    assert_eq!(parsed(TOP), Err(MasterKeyError::Length(32)));
    assert_eq!(parsed(format!("key: {TOP}{TOP}{BOTTOM}")), Err(MasterKeyError::NotFound));
    assert_eq!(parsed(format!("key: {TOP}{BOTTOM}0")), Err(MasterKeyError::NotFound));
    assert_eq!(parsed(format!("{TOP}{BOTTOM} or {TOP}{TOP}")), Err(MasterKeyError::Several));
}

#[test]
fn a_key_survives_as_bytes() {
    const LEN: usize = 37;
    for key in keys() {
        let bytes = key.to_bytes();
        assert_eq!(bytes.len(), LEN);
        let back = Key::from_bytes(&bytes).unwrap();
        assert_eq!((back.master.bytes(), back.settings), (key.master.bytes(), key.settings));
        assert!(Key::from_bytes(&bytes[1..]).is_none());
    }
    assert!(Key::from_bytes(&[9; LEN]).is_none());
}
