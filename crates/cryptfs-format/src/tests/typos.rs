use std::collections::BTreeSet;

use proptest::prelude::*;

use super::{seeded, volume_key};
use crate::{RecoveryKey, Typo};

const ALPHABET: &[u8; 32] = b"QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L";

fn key() -> Vec<u8> {
    RecoveryKey::new(&volume_key()).to_text().as_bytes().into()
}

/// The fault of a key that lies among other lines, and that must be refused.
fn typo(typed: &[u8]) -> Typo {
    let saved = [b"My key:\n", typed, b"\n\nKeep it.\n"].concat();
    assert!(RecoveryKey::find(&saved).is_err());
    RecoveryKey::typo_in(&saved).unwrap()
}

fn group(place: usize) -> usize {
    place / 8 + 1
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn one_or_two_wrong_characters_are_placed(slips in proptest::collection::vec((8..70usize, 0..32usize), 1..=2)) {
        let (key, mut typed) = (key(), key());
        slips.into_iter().for_each(|(at, character)| typed[at] = ALPHABET[character]);
        let groups = BTreeSet::from_iter((0..70).filter(|&at| typed[at] != key[at]).map(group));
        prop_assume!(!groups.is_empty());
        prop_assert_eq!(typo(&typed), Typo::Wrong(groups));
    }
}

#[test]
fn a_missing_extra_or_impossible_character_is_placed() {
    let key = key();
    for at in 0..key.len() {
        let (before, after) = (&key[..at], &key[at + 1..]);
        assert_eq!(typo(&[before, b"O", after].concat()), Typo::Impossible([group(at)].into()));
        if at >= 8 {
            let is_near = |groups: &BTreeSet<usize>| groups.contains(&group(at)) && groups.len() <= 2;
            assert!(matches!(typo(&[before, after].concat()), Typo::Missing(groups) if is_near(&groups)));
            assert!(
                matches!(typo(&[before, b"7", &key[at..]].concat()), Typo::Extra(groups) if is_near(&groups))
            );
        }
    }
}

#[test]
fn no_place_is_made_up_for_worse_damage() {
    let key = key();
    assert_eq!(typo(&[&key[..16], &key[24..32], &key[16..24], &key[32..]].concat()), Typo::Unplaced);
    assert_eq!(RecoveryKey::typo_in(&[&key[..16], &key[24..]].concat()), Some(Typo::Length(62)));
    assert_eq!(RecoveryKey::typo_in(b"a passphrase"), None);
}

#[test]
fn ordinary_arguments_are_no_key() {
    let hash = "0a".repeat(31);
    for words in [&["mount", "cryptfs1", "view"][..], &["cat", "cryptfs1", &hash], &["cryptfs1", "q"]] {
        assert!(!RecoveryKey::is_among(words), "{words:?}");
    }
}
