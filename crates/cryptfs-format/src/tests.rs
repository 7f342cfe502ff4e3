//! What the crate's tests share.

mod conflicts;
mod links_and_attributes;
mod names;
mod pages;
mod passphrases;
mod recovery_keys;
mod sizes;
mod typos;
pub(crate) mod vectors;

use proptest::test_runner::{Config, RngSeed};

use crate::{Cipher, MasterKey, NameLimit, VolumeKey};

/// The same cases on every run.
pub(crate) fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(1998), failure_persistence: None, ..Config::default() }
}

/// The key of the test vectors.
pub(crate) fn master() -> MasterKey {
    MasterKey::from_bytes(&std::array::from_fn(|index| index as u8))
}

pub(crate) fn other_master() -> MasterKey {
    MasterKey::from_bytes(&[0xaa; 32])
}

pub(crate) fn volume_key() -> VolumeKey {
    VolumeKey { master: master(), cipher: Cipher::Aegis256, name_limit: NameLimit::MAX }
}

/// Every way to flip one bit.
pub(crate) fn bit_flips(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len() * 8).map(|bit| {
        let mut changed = bytes.to_vec();
        changed[bit / 8] ^= 1 << (bit % 8);
        changed
    })
}

pub(crate) fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub(crate) fn utf16be(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// `text` in UTF-8 and in each encoding with a byte order mark, with each kind of line end.
pub(crate) fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let forms = |text: String| {
        let marked = format!("\u{feff}{text}");
        [text.into_bytes(), utf16le(&marked), utf16be(&marked), marked.into_bytes()]
    };
    ["\n", "\r\n", "\r", "\r\r\n"].into_iter().flat_map(|end| forms(text.replace('\n', end))).collect()
}

#[test]
fn random_values_do_not_repeat_across_batches() {
    let values: std::collections::HashSet<[u8; 14]> = (0..1000).map(|_| crate::random::public()).collect();
    assert_eq!(values.len(), 1000);
    assert_ne!(MasterKey::generate().fingerprint(), MasterKey::generate().fingerprint());
}

#[test]
fn secrets_stay_out_of_debug_output() {
    let recovery_key = crate::RecoveryKey::new(&volume_key());
    assert!(format!("{recovery_key:?}").contains("master: MasterKey(..),"));
    assert_eq!(format!("{:?}", crate::Passphrase::new("secret").unwrap()), "Passphrase(..)");
}
