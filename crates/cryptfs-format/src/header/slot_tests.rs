use age::x25519;

use super::*;
use crate::tests::vectors::{Vector, vectors};
use crate::tests::{master, other_master, volume_key};
use crate::{KeyFile, recovery_key};

fn vector() -> Vector {
    vectors("shared_header").remove(0)
}

fn published() -> Header {
    Header::parse(vector().text("text").as_bytes()).unwrap()
}

fn secrets() -> (Passphrase, KeyFile, x25519::Identity) {
    let vector = vector();
    let key_file = KeyFile::from_reader(&vector.bytes("key_file")[..]).unwrap();
    (Passphrase::new(vector.text("passphrase")).unwrap(), key_file, vector.text("identity").parse().unwrap())
}

fn open(header: &Header, offers: &[OfferedSecret<'_>]) -> Result<Option<[u8; 32]>, NotAuthentic> {
    let mut attempt = Attempt::new(header, u64::MAX);
    let opened = offers.iter().find_map(|&offer| attempt.offer(offer).transpose()).transpose()?;
    Ok(opened.map(|(_, key)| *key.master.bytes()))
}

/// Checks that exactly the intended secrets give `key`.
fn assert_opens_as(header: &Header, key: &MasterKey) {
    let (passphrase, key_file, identity) = secrets();
    let both = Factors::PassphraseAndKeyFile(passphrase.clone(), key_file.clone());
    let (passphrase, key_file) = (passphrase.into(), Factors::KeyFile(key_file));
    assert_eq!(open(header, &[OfferedSecret::Factors(&both)]), Ok(Some(*key.bytes())));
    let offers = [
        OfferedSecret::Factors(&passphrase),
        OfferedSecret::Factors(&key_file),
        OfferedSecret::Identity(&identity),
    ];
    for (one, other) in (0..3).flat_map(|one| (0..3).map(move |other| (one, other))) {
        assert_eq!(open(header, &[offers[one], offers[other]]), Ok((one != other).then(|| *key.bytes())));
    }
}

/// What anyone can do without the key to the split slot.
fn forged(change: impl FnOnce(&mut Value)) -> Result<Header, HeaderError> {
    let mut header = published();
    change(&mut header.values["slot"][1]);
    Header::parse(header.to_text().as_bytes())
}

#[allow(deprecated)]
fn wrap(recipient: &str, secret: &[u8]) -> Result<Vec<u8>, WrapError> {
    Ok(age::encrypt(&recipient.parse::<x25519::Recipient>().unwrap(), secret).unwrap())
}

fn next_key() -> VolumeKey {
    VolumeKey { master: MasterKey::generate(), ..volume_key() }
}

#[test]
fn the_published_header_opens() {
    let (header, key) = (published(), volume_key());
    assert_opens_as(&header, &master());
    assert!(header.to_text().ends_with(vector().text("text")));
    let fingerprints: Vec<_> =
        header.slot_infos(Some(&key)).iter().flat_map(|it| it.fingerprint.unwrap()).collect();
    assert_eq!(fingerprints, vector().bytes("slot_fingerprints"));
    let [retired] = &header.retired_keys(&key)[..] else { panic!("one key is retired") };
    assert_eq!(recovery_key::parts_of(retired).as_slice(), vector().bytes("retired_keys"));
    assert_eq!(retired.master.bytes(), other_master().bytes());
}

#[test]
fn a_new_key_reaches_every_kind_of_slot_and_keeps_its_fingerprint() {
    let (header, old, new) = (published(), volume_key(), next_key());
    let rotated = header.rotated(&old, &new, &wrap).unwrap();
    assert_opens_as(&rotated, &new.master);
    assert_eq!(rotated.slot_infos(Some(&new)), header.slot_infos(Some(&old)));
    assert_eq!(rotated.lineage(), Lineage { generation: 3, ..header.lineage() });
    assert!(rotated.retired_keys(&old).is_empty());
}

#[test]
fn a_slot_that_cannot_follow_stops_a_new_key_and_is_named() {
    let failure = |header: Header, wrap: Wrap| {
        header
            .rotated(&volume_key(), &next_key(), wrap)
            .map(drop)
            .map_err(|(label, it)| (label.as_str().into(), it))
    };
    let later = forged(|slot| slot["share"][0]["kind"] = "later".into()).unwrap();
    assert_eq!(failure(later, &wrap), Err((String::from("board"), WrapError::UnknownKind)));
    assert_eq!(failure(published(), &|_, _| Ok(vec![0; 8193])), Err(("board".into(), WrapError::TooLarge)));
}

#[test]
fn shares_that_were_moved_do_not_authenticate() {
    let header = forged(|slot| slot["share"].as_array_mut().unwrap().swap(0, 1)).unwrap();
    let (_, key_file, identity) = secrets();
    let offers = [OfferedSecret::Factors(&Factors::KeyFile(key_file)), OfferedSecret::Identity(&identity)];
    assert_eq!(open(&header, &offers), Err(NotAuthentic));
}

#[test]
fn a_split_slot_has_its_limits() {
    for threshold in [0, 1, 4, 258] {
        assert_eq!(
            forged(|slot| slot["threshold"] = threshold.into()).err(),
            Some(document::invalid("threshold"))
        );
    }
    let with_shares =
        |count| forged(|slot| slot["share"] = vec![slot["share"][0].clone(); count].into()).err();
    assert_eq!([with_shares(31), with_shares(32)], [None, Some(HeaderError::OverCap(HeaderCap::Slots))]);
    let with_file =
        |len| forged(|slot| slot["share"][0]["wrapped_key"] = encoding::encode(&vec![0; len]).into()).err();
    assert_eq!([with_file(8192), with_file(8193)], [None, Some(document::invalid("wrapped_key"))]);
}

#[test]
fn a_header_is_full_while_it_can_still_be_read() {
    let (mut header, key, label) = (published(), volume_key(), SlotLabel::new("large").unwrap());
    let holder = SlotHolder::public(HolderKind::Plugin, &"x".repeat(SlotHolder::MAX_RECIPIENT_LEN)).unwrap();
    let slot = header.new_slot(&key, &SlotAccess::of(holder), &|_, _| Ok(vec![0; 8192])).unwrap();
    let cap = loop {
        match header.with_slot(&key, None, &label, &slot) {
            Ok(larger) => header = larger,
            Err(cap) => break cap,
        }
    };
    assert_eq!(cap, HeaderCap::Size);
    assert!(header.rotated(&key, &next_key(), &|_, _| Ok(vec![0; 8192])).is_ok());
}
