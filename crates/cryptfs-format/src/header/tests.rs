use proptest::prelude::*;

use super::*;
use crate::siv::Siv;
use crate::tests::vectors::vectors;
use crate::tests::{bit_flips, master, other_master, saved_forms, seeded, volume_key};

fn passphrase() -> Passphrase {
    Passphrase::new("open sesame").unwrap()
}

fn header() -> Header {
    let label = SlotLabel::new("Zoë's \"🔑\" \\").unwrap();
    Header::new(&volume_key(), Lineage::generate(), &label, &passphrase().into(), Cost::LOW).unwrap()
}

fn parse(text: &str) -> Result<Header, HeaderError> {
    Header::parse(text.as_bytes())
}

/// What anyone can do without the key: change values and mend the checksum.
fn forged(change: impl FnOnce(&mut Table)) -> Result<Header, HeaderError> {
    let mut header = header();
    change(&mut header.values);
    parse(&header.to_text())
}

/// What a holder of the key can do.
fn rewritten(change: impl FnOnce(&mut Table)) -> Header {
    let mut header = forged(change).unwrap();
    header.mac = mac_of(&header.values, &master()).finalize().into_bytes().into();
    parse(&header.to_text()).unwrap()
}

fn slots(values: &mut Table) -> &mut Vec<Value> {
    values["slot"].as_array_mut().unwrap()
}

fn unlock(header: &Header) -> Result<[u8; 32], UnlockError> {
    header.open_slot(&passphrase(), u64::MAX).map(|(_, key)| *key.master.bytes())
}

fn recipient(header: &Header) -> Vec<u8> {
    let fields = Fields(&header.values);
    let sealed: Vec<u8> = fields.tables("slot").unwrap()[0].bytes("recipient").unwrap();
    let volume_id: [u8; 16] = fields.bytes("volume_id").unwrap();
    Siv::new(&master(), SubkeyPurpose::RECIPIENTS).open_with_nonce(&volume_id, &sealed).unwrap()
}

#[test]
fn the_published_header_opens() {
    for vector in vectors("header") {
        let header = parse(vector.text("text")).unwrap();
        assert_eq!(document::canonical(&header.values), vector.bytes("mac_input"));
        assert!(header.to_text().ends_with(vector.text("text")));
        assert_eq!(recipient(&header), vector.text("recipient").as_bytes());
        let (_, key) =
            header.open_slot(&Passphrase::new(vector.text("passphrase")).unwrap(), u64::MAX).unwrap();
        assert_eq!(
            (key.master.bytes(), key.cipher, key.name_limit),
            (master().bytes(), Cipher::Aegis256, NameLimit::MAX)
        );
    }
}

#[test]
fn only_the_right_secret_gives_the_key() {
    let header = parse(&header().to_text()).unwrap();
    assert_eq!(unlock(&header), Ok(*master().bytes()));
    let wrong = Passphrase::new("open sesame ").unwrap();
    assert_eq!(header.open_slot(&wrong, u64::MAX).err(), Some(UnlockError::WrongPassphrase));
    assert!(header.verify(master()).is_ok());
    assert_eq!(header.verify(other_master()).err(), Some(NotAuthentic));
}

#[test]
fn the_sealed_recipient_lets_a_member_rewrap_without_the_passphrase() {
    let header = rewritten(|values| {
        let text =
            String::from_utf8(recipient(&Header::from_values(values.clone(), [0; 32]).unwrap())).unwrap();
        #[allow(deprecated)] // See `Envelope::write`.
        let recipient: age::x25519::Recipient = text.parse().unwrap();
        slots(values)[0]["wrapped_key"] =
            encoding::encode(&age::encrypt(&recipient, master().bytes()).unwrap()).into();
    });
    assert_eq!(unlock(&header), Ok(*master().bytes()));
    assert_ne!(recipient(&header), recipient(&self::header()), "each slot has its own salt");
}

#[test]
fn it_opens_however_it_was_saved() {
    let text = header().to_text();
    assert!(text.is_ascii());
    let reformatted =
        format!("\n# Zoë's\n{}", text.trim_end().replace(" = ", "\t=  ").replace('\n', " \n  "));
    for form in [text, reformatted].iter().flat_map(|text| saved_forms(text)) {
        assert_eq!(unlock(&Header::parse(&form).unwrap()), Ok(*master().bytes()));
    }
}

#[test]
fn damage_is_found_without_a_key() {
    let header = header();
    let text = header.to_text().into_bytes();
    let cuts = (0..text.len()).map(|len| text[..len].to_vec());
    for changed in bit_flips(&text).chain(cuts) {
        match Header::parse(&changed) {
            Ok(same) => assert_eq!((&same.values, same.mac), (&header.values, header.mac)),
            Err(HeaderError::Damaged(_)) => {}
            Err(other) => panic!("{other}: {}", changed.escape_ascii()),
        }
    }
}

#[test]
fn a_mended_checksum_does_not_pass_the_mac() {
    let changes: [fn(&mut Table); 8] = [
        |values| values["cipher"] = "xchacha20-poly1305".into(),
        |values| values["name_limit"] = 100.into(),
        |values| values["generation"] = 2.into(),
        |values| values["volume_id"] = encoding::encode(&[0; 16]).into(),
        |values| slots(values)[0]["label"] = "other".into(),
        |values| slots(values)[0]["recipient"] = "AAAA".into(),
        |values| slots(values)[0]["wrapped_key"] = "AAAA".into(),
        |values| slots(values).push(document::table([("label", "x".into()), ("kind", "y".into())]).into()),
    ];
    for change in changes {
        assert_eq!(unlock(&forged(change).unwrap()), Err(UnlockError::NotAuthentic));
    }
}

#[test]
fn a_newer_format_is_not_damage() {
    let huge = format!("format = 2\n{}", "#".repeat(MAX_LEN));
    for text in [
        &header().to_text().replace("format = 1", "format = 2\nnovelty = 1"),
        "# x\n format=2 # y\n{{{",
        &huge,
    ] {
        assert_eq!(parse(text).err(), Some(HeaderError::NewerFormat(2)));
    }
    for form in saved_forms("# x\nformat = 300\n") {
        assert_eq!(Header::parse(&form).err(), Some(HeaderError::NewerFormat(300)));
    }
    assert_eq!(Header::parse(b"format = 2\n\xff\0").err(), Some(HeaderError::NewerFormat(2)));
}

#[test]
fn unknown_slots_are_passed_over_and_other_unknowns_refused() {
    let slot = "label = 'a'\nkind = 'shares'\n'k of n' = [2, { n = 3 }]".parse::<Table>().unwrap();
    assert_eq!(unlock(&rewritten(|values| slots(values).insert(0, slot.into()))), Ok(*master().bytes()));

    let unsupported = Some(HeaderError::Unsupported("new".into()));
    assert_eq!(forged(|values| values["cipher"] = "new".into()).err(), unsupported);
    assert_eq!(forged(|values| drop(values.insert("new".into(), 1.into()))).err(), unsupported);
    assert_eq!(
        forged(|values| drop(slots(values)[0].as_table_mut().unwrap().insert("new".into(), 1.into()))).err(),
        unsupported
    );
}

#[test]
fn invalid_fields_are_named() {
    let top: [(_, Value); 7] = [
        ("format", 0.into()),
        ("generation", 0.into()),
        ("name_limit", 54.into()),
        ("name_limit", 460.into()),
        ("volume_id", "AAAA".into()),
        ("slot", Value::Array(vec![1.into()])),
        ("slot", Value::Array(vec![])),
    ];
    for (name, value) in top {
        let mut values = header().values;
        values[name] = value;
        assert_eq!(Header::from_values(values, [0; 32]).err(), Some(document::invalid(name)));
    }
    let in_slot: [(_, Value); 8] = [
        ("label", "".into()),
        ("label", "a\u{1b}".into()),
        ("label", "x".repeat(SlotLabel::MAX_LEN + 1).into()),
        ("memory_kib", 7.into()),
        ("passes", 0.into()),
        ("lanes", (-1).into()),
        ("salt", "AAAA".into()),
        ("wrapped_key", encoding::encode(&[0; 2049]).into()),
    ];
    for (name, value) in in_slot {
        assert_eq!(forged(|values| slots(values)[0][name] = value).err(), Some(document::invalid(name)));
    }
}

#[test]
fn caps_are_exact_and_need_no_passphrase() {
    let refusal = |count, memory_kib: i64, passes: i64, lanes: i64| {
        let header = forged(|values| {
            let mut slot = slots(values)[0].clone();
            (slot["memory_kib"], slot["passes"], slot["lanes"]) =
                (memory_kib.into(), passes.into(), lanes.into());
            *slots(values) = vec![slot; count];
        });
        header.err()
    };
    let over = |cap| Some(HeaderError::OverCap(cap));
    assert_eq!([refusal(32, 8, 1, 1), refusal(33, 8, 1, 1)], [None, over(HeaderCap::Slots)]);
    assert_eq!([refusal(1, 2 << 20, 1, 1), refusal(1, (2 << 20) + 1, 1, 1)], [None, over(HeaderCap::Memory)]);
    assert_eq!(refusal(1, (1 << 32) + 8, 1, 1), over(HeaderCap::Memory));
    assert_eq!([refusal(1, 8, 256, 1), refusal(1, 8, 257, 1)], [None, over(HeaderCap::Passes)]);
    assert_eq!([refusal(1, 1024, 1, 16), refusal(1, 1024, 1, 17)], [None, over(HeaderCap::Lanes)]);
    assert_eq!([refusal(1, 2 << 20, 64, 1), refusal(1, 2 << 20, 65, 1)], [None, over(HeaderCap::Work)]);
    assert_eq!([refusal(4, 2 << 20, 16, 1), refusal(5, 2 << 20, 16, 1)], [None, over(HeaderCap::Work)]);
}

#[test]
fn size_and_nesting_are_bounded() {
    let text = header().to_text();
    let padded = |len| parse(&format!("{text}{}", "#".repeat(len - text.len()))).err();
    assert_eq!(
        [padded(MAX_LEN), padded(MAX_LEN + 1)],
        [None, Some(HeaderError::Damaged(HeaderDamage::TooLarge))]
    );
    let dots = |count| parse(&format!("#{}", ".".repeat(count))).err();
    assert_eq!(
        [dots(4096), dots(4097)],
        [HeaderDamage::Checksum, HeaderDamage::TooLarge].map(HeaderError::Damaged).map(Some)
    );
    let key_dots = |count| parse(&format!("{}a = '.'", "a.".repeat(count))).err();
    assert_eq!([key_dots(64), key_dots(65)], [dots(4096), dots(4097)]);
    let deep = format!("a = {}{}", "[".repeat(2000), "]".repeat(2000));
    for text in [&deep, "a = 1.5", "a = [true]", "a.b = 1998-06-01"] {
        assert_eq!(parse(text).err(), Some(HeaderError::Damaged(HeaderDamage::Syntax)));
    }
}

#[test]
fn a_slot_that_needs_too_much_memory_is_not_a_wrong_passphrase() {
    let header = rewritten(|values| {
        let mut large = slots(values)[0].clone();
        large["memory_kib"] = 4096.into();
        slots(values).insert(0, large);
    });
    assert_eq!(header.least_memory(), 1 << 20);
    assert!(header.open_slot(&passphrase(), 1 << 20).is_ok());
    let other = Passphrase::new("other").unwrap();
    assert_eq!(header.open_slot(&other, 1 << 20).err(), Some(OutOfMemory { needed: 4 << 20 }.into()));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn made_up_text_is_no_header(text in r#"(format|slot|checksum|[ =\[\]{}",.\n\r0-9a-c]|\PC){0,60}"#) {
        prop_assert!(parse(&text).is_err());
    }

    #[test]
    fn any_strings_survive_rendering(name in "(?s).{0,8}", value in "(?s).{0,20}") {
        let table = document::table([(name.as_str(), value.into())]);
        prop_assert_eq!(document::parse(document::render(&table).as_bytes()), Ok(table));
    }
}

#[test]
fn a_new_passphrase_changes_its_own_slot_and_nothing_else() {
    let (other, new) = (Passphrase::new("other").unwrap(), Passphrase::new("new").unwrap());
    let before = rewritten(|values| {
        let cost = Cost::new(64, 3, 2).unwrap();
        let access = SlotAccess::of(SlotHolder::derived(&other.clone().into(), cost).unwrap());
        let slot = NewSlot::new(&volume_key(), [0; 16], &access, DERIVED_ONLY).unwrap();
        slots(values)
            .insert(0, document::table([("label", "token".into()), ("kind", "later".into())]).into());
        slots(values).push(slot.labelled(&SlotLabel::new("second").unwrap()));
    });
    let (slot, key) = before.open_slot(&other, u64::MAX).unwrap();
    let mut after = parse(&before.with_passphrase(&key, slot, &new).unwrap().to_text()).unwrap();
    assert_eq!(unlock(&after), Ok(*master().bytes()));
    assert_eq!(after.open_slot(&new, u64::MAX).unwrap().0, slot);
    assert_eq!(after.open_slot(&other, u64::MAX).err(), Some(UnlockError::WrongPassphrase));
    for field in ["salt", "recipient", "wrapped_key"] {
        let old = &before.values["slot"][2][field];
        assert_ne!(&std::mem::replace(&mut slots(&mut after.values)[2][field], old.clone()), old);
    }
    assert_eq!(after.values, before.values);
}
