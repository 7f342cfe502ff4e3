use std::num::NonZeroU8;

use crate::MasterKey;
use crate::gocryptfs::attribute::{AttributeCipher, MAX_NAME_LEN};
use crate::gocryptfs::block::{BLOCK_LEN, BlockCipher, FileId};
use crate::gocryptfs::name::{FolderIv, MAX_FULL_NAME_LEN, NameCipher, Shape, side_file};
use crate::gocryptfs::size::BlockIndex;
use crate::gocryptfs::{Base64, Cipher, Key, Names, Settings};
use crate::size::Stored;

pub(super) fn keys() -> [Key; 3] {
    let names = Names::Encrypted { folder_ivs: false, long_name_max: NonZeroU8::new(62).unwrap() };
    [
        Settings::default(),
        Settings { cipher: Cipher::XChaCha20Poly1305, names, ..Settings::default() },
        Settings { cipher: Cipher::AesSiv, names: Names::Plain, base64: Base64::Padded, hkdf: false },
    ]
    .map(|settings| Key { master: MasterKey::from_bytes(&[7; 32]), settings })
}

#[test]
fn a_block_opens_only_unchanged_and_in_its_place() {
    for (key, len) in keys().iter().flat_map(|key| [1, 17, BLOCK_LEN].map(|len| (key, len))) {
        let (blocks, file, index) = (BlockCipher::new(key), FileId::generate(), BlockIndex(3));
        let (clear, mut opened) = (vec![5; len], vec![0; len]);
        let mut stored = vec![0; len + key.settings.cipher.overhead()];
        assert_eq!(
            blocks.open(file, index, &stored, &mut opened).is_ok(),
            len == BLOCK_LEN,
            "a hole is full"
        );
        blocks.seal(file, index, &clear, &mut stored);
        blocks.open(file, index, &stored, &mut opened).unwrap();
        assert_eq!(opened, clear);
        assert!(blocks.open(file, index.next(), &stored, &mut opened).is_err());
        assert!(blocks.open(FileId::generate(), index, &stored, &mut opened).is_err());
        assert!(blocks.open(file, index, &stored[1..], &mut opened).is_err());
        for place in (0..stored.len()).step_by(7) {
            let mut changed = stored.clone();
            changed[place] ^= 1;
            assert!(blocks.open(file, index, &changed, &mut opened).is_err());
        }
    }
}

#[test]
fn every_stored_size_has_a_clear_one() {
    for cipher in Cipher::ALL {
        for clear in (0..3 * BLOCK_LEN as u64).chain([cipher.max_clear_size()]) {
            assert_eq!(cipher.clear_size(cipher.stored_size(clear)), clear);
        }
        assert!(i64::try_from(cipher.stored_size(cipher.max_clear_size()).0).is_ok());
        assert_eq!([17, 18, 19].map(|stored| cipher.clear_size(Stored(stored))), [1, 0, 1]);
        assert_eq!(cipher.clear_size(Stored(cipher.stored_size(4096).0 + 1)), 4097);
    }
}

#[test]
fn names_of_every_length_come_back() {
    for key in keys() {
        let (names, iv) = (NameCipher::new(&key), FolderIv::generate());
        for name in (1..=255).map(|len| vec![0xe9; len]) {
            let sealed = names.seal(iv, &name);
            let entry = sealed.entry.as_bytes();
            let Some(full) = sealed.full else {
                assert_eq!(names.open(iv, entry).unwrap(), name);
                continue;
            };
            assert!(full.len() <= MAX_FULL_NAME_LEN);
            assert_eq!(names.open_long(iv, entry, full.as_bytes()).unwrap(), name);
            assert_eq!(Shape::of(&side_file(entry)), Shape::SideFileOf(entry));
            assert!(names.open_long(iv, &entry[1..], full.as_bytes()).is_err());
            assert!(names.open(iv, full.as_bytes()).is_err());
        }
    }
}

#[test]
fn odd_names_are_refused() {
    let (names, iv) = (NameCipher::new(&keys()[0]), FolderIv::DETERMINISTIC);
    for name in [&b"."[..], b"..", b"a/b", b"a\0"] {
        assert!(names.open(iv, names.encrypt(iv, name).as_bytes()).is_err());
    }
    for len in [0, 1, 15, 17, 272, 2048, 2064] {
        assert!(names.decrypt(iv, Base64::Unpadded.encode(&vec![1; len]).as_bytes()).is_err());
    }
}

#[test]
fn the_longest_attribute_name_fits() {
    for attributes in keys().iter().map(AttributeCipher::new) {
        assert!(attributes.stored_name(&[b'a'; MAX_NAME_LEN]).unwrap().len() <= 255);
        assert_eq!(attributes.stored_name(&[b'a'; MAX_NAME_LEN + 1]), None);
        assert_eq!(attributes.seal_value(b""), b"");
        assert!(attributes.open_value(&[0; 4128]).is_err());
    }
}
