use proptest::collection::vec;
use proptest::prelude::*;

use super::{bit_flips, master, other_master, seeded};
use crate::key::SubkeyPurpose;
use crate::name::{self, FolderId, NameCipher, OpenedName};
use crate::siv::Siv;
use crate::{NameLimit, NotAuthentic, encoding};

const FOLDER: FolderId = FolderId([3; 9]);

fn cipher() -> NameCipher {
    NameCipher::new(&master(), NameLimit::MAX)
}

fn entry(name: &[u8]) -> String {
    cipher().seal(FOLDER, name).entry
}

pub(super) fn clear_name() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![1..b'/', b'/' + 1..=255, Just(b'.')], 1..=255)
        .prop_filter("reserved", |name| name != b"." && name != b"..")
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_name_opens_to_what_was_sealed(name in clear_name(), id: [u8; 9], limit in 55..=204u8) {
        let cipher = NameCipher::new(&master(), NameLimit::new(limit).unwrap());
        let sealed = cipher.seal(FolderId(id), &name);
        let entry = sealed.entry.as_bytes();
        prop_assert!(entry.len() <= limit.into() && name::looks_stored(entry) && !name::is_litter(entry));
        prop_assert_eq!(FolderId::claimed_by(entry), Some(FolderId(id)));
        prop_assert_eq!(name::side_file(entry).is_some(), sealed.rest.is_some());
        let opened = sealed.rest.map_or_else(|| cipher.open(entry), |rest| cipher.open_long(entry, &rest));
        prop_assert_eq!(opened, Ok(OpenedName { folder: FolderId(id), name, altered: false }));
    }

    #[test]
    fn made_up_names_do_not_open(stored in "[A-Za-z0-9_.-]{0,255}(\\.long)?", rest in vec(any::<u8>(), 0..300)) {
        prop_assert_eq!(cipher().open(stored.as_bytes()), Err(NotAuthentic));
        prop_assert_eq!(cipher().open_long(stored.as_bytes(), &rest), Err(NotAuthentic));
    }
}

#[test]
fn the_limit_decides_which_names_stand_alone() {
    for (limit, longest) in [(55, 16), (75, 16), (76, 32), (143, 80), (203, 112), (204, 128)] {
        let cipher = NameCipher::new(&master(), NameLimit::new(limit).unwrap());
        for len in 1..=255 {
            assert_eq!(
                cipher.seal(FOLDER, &vec![b'n'; len]).rest.is_none(),
                len <= longest,
                "{limit}, {len}"
            );
        }
    }
    assert_eq!([0, 54, 205, 255].map(NameLimit::new), [None; 4]);
}

#[test]
fn equal_names_differ_between_folders_and_keys() {
    let other_key = NameCipher::new(&other_master(), NameLimit::MAX);
    assert_ne!(entry(b"a")[12..], cipher().seal(FolderId([4; 9]), b"a").entry[12..]);
    assert_eq!(other_key.open(entry(b"a").as_bytes()), Err(NotAuthentic));
    assert_ne!(other_key.root_id(), cipher().root_id());
}

/// This covers the unused bits of the last character, which a lax decoder would ignore.
#[test]
fn no_flipped_bit_leaves_a_name_valid() {
    let cipher = cipher();
    for len in [1, 17, 33] {
        for changed in bit_flips(entry(&vec![b'n'; len]).as_bytes()) {
            assert_eq!(cipher.open(&changed), Err(NotAuthentic));
        }
    }
    let long = cipher.seal(FOLDER, &[b'n'; 129]);
    let (entry, rest) = (long.entry.as_bytes(), long.rest.unwrap());
    assert!(bit_flips(entry).all(|changed| cipher.open_long(&changed, &rest).is_err()));
    assert!(bit_flips(&rest).all(|changed| cipher.open_long(entry, &changed).is_err()));
    assert!((0..rest.len()).all(|len| cipher.open_long(entry, &rest[..len]).is_err()));
}

#[test]
fn base64_has_one_spelling() {
    assert_eq!(encoding::decode(b"-_8"), Some(vec![0xfb, 0xff]));
    for other in ["+/8", "-_8=", "-_9", "-_8\n", " -_8"] {
        assert_eq!(encoding::decode(other.as_bytes()), None, "{other:?}");
    }
}

#[test]
fn a_name_has_one_form() {
    let tight = NameCipher::new(&master(), NameLimit::MIN);
    let long = tight.seal(FOLDER, &[b'n'; 17]);
    assert_eq!(cipher().open_long(long.entry.as_bytes(), &long.rest.unwrap()), Err(NotAuthentic));
    assert_eq!(tight.open(entry(&[b'n'; 17]).as_bytes()), Err(NotAuthentic));
}

#[test]
fn names_that_no_folder_can_hold_are_refused_even_if_authentic() {
    let siv = Siv::new(&master(), SubkeyPurpose::NAMES);
    let open = |name: &[u8], padded_len| {
        let mut padded = name.to_vec();
        padded.resize(padded_len, 0);
        cipher()
            .open(encoding::encode(&[&FOLDER.0[..], &siv.seal(&[&FOLDER.0], &padded)].concat()).as_bytes())
    };
    assert!(open(b"a", 16).is_ok());
    for (name, padded_len) in
        [(".", 16), ("..", 16), ("a/b", 16), ("a\0b", 16), ("", 16), ("a", 32), ("a", 15)]
    {
        assert_eq!(open(name.as_bytes(), padded_len), Err(NotAuthentic), "{name:?} in {padded_len}");
    }
    let too_long = cipher().seal(FOLDER, &[b'n'; 256]);
    assert_eq!(cipher().open_long(too_long.entry.as_bytes(), &too_long.rest.unwrap()), Err(NotAuthentic));
}

#[test]
fn what_sync_tools_add_makes_a_name_altered() {
    let long = cipher().seal(FOLDER, &[b'n'; 200]);
    let (stem, rest) = (long.entry.strip_suffix(".long").unwrap(), long.rest.unwrap());
    let side = format!("{stem}.name").into_bytes();
    assert_eq!(name::entry_of_side_file(&side).unwrap(), long.entry.as_bytes());
    assert!(name::looks_stored(&side) && name::side_file(&side).is_none() && !name::is_litter(&side));
    assert!(!name::is_altered_long(long.entry.as_bytes()));
    for other in [".name", ".name.partial", ".long.name", ".name.long"] {
        assert_eq!(name::original_of_side_copy(format!("{stem}{other}").as_bytes()), None, "{other}");
    }

    for added in
        [".sync-conflict-20250101-120000-ABCDEFG", " (conflicted copy)", "_conflict-1", "-LAPTOP", "~"]
    {
        let short = entry(b"a") + added;
        assert!(name::looks_stored(short.as_bytes()));
        assert_eq!(
            cipher().open(short.as_bytes()),
            Ok(OpenedName { folder: FOLDER, name: b"a".into(), altered: true })
        );
        for copy in [format!("{stem}{added}.long"), format!("{stem}.long{added}")].map(String::into_bytes) {
            assert!(name::is_altered_long(&copy) && name::looks_stored(&copy));
            assert_eq!(name::side_file(&copy).unwrap(), side);
            assert!(cipher().open_long(&copy, &rest).unwrap().altered);
            assert_eq!(name::original_of_side_copy(&copy), None);
        }
        for copy in [format!("{stem}{added}.name"), format!("{stem}.name{added}")].map(String::into_bytes) {
            assert_eq!(name::original_of_side_copy(&copy).unwrap(), side);
            assert_eq!(name::side_file(&copy), None);
        }
    }
}

#[test]
fn unfinished_transfers_stay_invisible() {
    for entry in [entry(b"a"), entry(&[b'n'; 200])] {
        for name in
            [format!(".syncthing.{entry}.tmp"), format!(".{entry}.Xy12Ab"), format!("{entry}.partial")]
        {
            assert_eq!(cipher().open(name.as_bytes()), Err(NotAuthentic));
            assert_eq!(name::side_file(name.as_bytes()), None);
        }
    }
}

#[test]
fn ordinary_names_are_neither_stored_nor_litter() {
    let hash = "0123456789abcdef".repeat(8);
    for name in ["", "notes.txt", "a.long", "a.name", ".hidden", "_x", "Thumbs.db.bak", &hash[..76], &hash] {
        assert!(!name::looks_stored(name.as_bytes()) && !name::is_litter(name.as_bytes()), "{name}");
    }
    for name in [".DS_Store", "._x", "desktop.ini", "Desktop.ini", "Thumbs.db"] {
        assert!(name::is_litter(name.as_bytes()), "{name}");
    }
}

#[test]
fn rsyncs_temporary_file_is_no_litter_when_the_stored_name_begins_with_an_underscore() {
    let native = [1, 40, 128, 255].map(|len| cipher().seal(FolderId([0xfc; 9]), &vec![b'n'; len]).entry);
    let check = |entry: &str, goes_with_its_folder: fn(&[u8]) -> bool| {
        assert!(entry.starts_with('_'), "{entry}");
        for arriving in [format!(".{entry}.Ab12Cd"), format!(".{entry}.~1a2b3c4d")] {
            assert!(!goes_with_its_folder(arriving.as_bytes()), "{arriving}");
        }
        for apples in [format!("._{entry}"), format!("._{entry}.sync-conflict-20260102")] {
            assert!(goes_with_its_folder(apples.as_bytes()), "{apples}");
        }
    };
    native.iter().for_each(|entry| check(entry, name::goes_with_its_folder));
    check("_Ab3dEf6hIj9lMn2pQr5tA", crate::gocryptfs::name::goes_with_its_folder);
}
