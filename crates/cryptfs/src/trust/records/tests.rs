use cryptfs_volume::keys::{Lineage, SlotLabel};

use super::*;

const PLACE: &str = "/vault/cryptfs.toml";
const OLD: Fingerprint = Fingerprint([1; 16]);
const NEW: Fingerprint = Fingerprint([2; 16]);

/// Each letter is a slot.
fn header(id: u8, generation: u64, slots: &str) -> VerifiedHeader {
    let member = |letter: u8| SlotInfo {
        label: SlotLabel::new(&char::from(letter).to_string()).unwrap(),
        kind: "age".into(),
        threshold: None,
        holders: Vec::new(),
        fingerprint: Some([letter; 16]),
    };
    VerifiedHeader {
        lineage: Lineage { volume_id: [id; 16], generation },
        members: slots.bytes().map(member).collect(),
    }
}

fn knowing(slots: &str) -> Records {
    let mut records = Records::default();
    records.learn(PLACE, OLD, &header(1, 1, slots));
    records
}

/// What a command that unlocks and then rekeys would ask about.
fn asked_about(records: &mut Records, header: &VerifiedHeader) -> String {
    assert_eq!(records.status(PLACE, OLD, Some(header)), KeyStatus::Known);
    records.note_known_key(PLACE, OLD, header);
    records.unseen_slots(OLD, header).iter().map(|member| member.label.as_str()).collect()
}

#[test]
fn a_rekey_asks_about_slots_that_others_added_or_that_came_back() {
    let mut records = knowing("ab");
    assert_eq!(asked_about(&mut records, &header(1, 1, "ab")), "");
    assert_eq!(asked_about(&mut records, &header(1, 1, "ac")), "c");
    assert_eq!(asked_about(&mut records, &header(1, 1, "abc")), "bc");
}

#[test]
fn another_volume_id_does_not_bring_a_removed_slot_back() {
    for (at_removal, at_rekey) in [(2, 1), (1, 2), (1, 3)] {
        let mut records = knowing("ab");
        assert_eq!(asked_about(&mut records, &header(2, 1, "ab")), "");
        assert_eq!(asked_about(&mut records, &header(at_removal, 1, "a")), "");
        assert_eq!(asked_about(&mut records, &header(at_rekey, 1, "ab")), "b");
    }
}

#[test]
fn both_keys_serve_during_a_rekey_and_the_old_one_under_no_header_after_it() {
    let (mut records, before, after) = (knowing("a"), header(1, 1, "a"), header(1, 2, "a"));
    assert_eq!(records.status(PLACE, NEW, Some(&after)), KeyStatus::NewKey);
    records.of(OLD, &before).for_each(|known| known.expected_keys.extend([NEW]));
    for (key, header) in [(NEW, &after), (OLD, &before), (NEW, &after)] {
        assert_eq!(records.status(PLACE, key, Some(header)), KeyStatus::Known);
        records.note_known_key(PLACE, key, header);
        assert_eq!(records.unseen_slots(key, header), []);
    }
    records.learn(PLACE, NEW, &after);
    for header in [Some(before), Some(header(1, 9, "a")), Some(header(7, 1, "a")), None] {
        assert_eq!(records.status("/elsewhere", OLD, header.as_ref()), KeyStatus::Older(2));
    }
}

#[test]
fn a_place_that_is_forgotten_takes_any_volume() {
    let (mut records, other) = (knowing("a"), header(2, 1, "a"));
    assert_eq!(records.status(PLACE, NEW, Some(&other)), KeyStatus::OtherVolume);
    records.forget_location(PLACE);
    assert_eq!(records.status(PLACE, NEW, Some(&other)), KeyStatus::FirstSight);
}

#[test]
fn a_forgotten_volume_is_a_first_sight_whatever_its_key() {
    let mut records = knowing("a");
    records.learn(PLACE, NEW, &header(1, 2, "a"));
    records.forget(PLACE, None);
    assert_eq!(records.status(PLACE, OLD, Some(&header(1, 1, "a"))), KeyStatus::FirstSight);
}

#[test]
fn forgetting_a_copy_leaves_the_original_protected() {
    let (mut records, old, new) = (knowing("a"), header(1, 1, "a"), header(1, 2, "a"));
    records.learn(PLACE, NEW, &new);
    records.note_known_key("/copy", NEW, &new);
    records.forget("/copy", None);
    assert_eq!(records.status("/copy", OLD, Some(&old)), KeyStatus::Forgotten);
    assert_eq!(records.status(PLACE, OLD, Some(&old)), KeyStatus::Older(2));
    // Only the first key that is seen there is taken on trust.
    records.note_known_key("/copy", NEW, &new);
    assert_eq!(records.status("/copy", OLD, Some(&old)), KeyStatus::Older(2));
}

#[test]
fn forgetting_one_of_two_volumes_that_take_turns_keeps_the_other() {
    let (mut records, other) = (knowing("a"), header(2, 5, "a"));
    records.learn(PLACE, NEW, &other);
    records.forget(PLACE, Some(Fingerprint([1; 16])));
    assert_eq!(records.status(PLACE, OLD, Some(&header(1, 1, "a"))), KeyStatus::FirstSight);
    records.learn(PLACE, OLD, &header(1, 1, "a"));
    assert_eq!(records.status(PLACE, NEW, Some(&other)), KeyStatus::Known);
}

#[test]
fn each_copy_keeps_its_key_until_a_later_one_is_seen_there() {
    let (mut records, old, new) = (knowing("a"), header(1, 1, "a"), header(1, 2, "a"));
    records.note_known_key("/copy", OLD, &old);
    records.learn("/copy", NEW, &new);
    assert_eq!(records.status(PLACE, OLD, Some(&old)), KeyStatus::LeftBehind(2));
    assert_eq!(records.status("/copy", OLD, Some(&old)), KeyStatus::Older(2));
    records.note_known_key(PLACE, NEW, &new);
    assert_eq!(records.status(PLACE, OLD, Some(&old)), KeyStatus::Older(2));

    // An undo in one copy does not let the old key back into the other.
    records.learn("/copy", OLD, &old);
    assert_eq!(records.status("/copy", OLD, Some(&old)), KeyStatus::Known);
    assert_eq!(records.status(PLACE, OLD, Some(&old)), KeyStatus::Older(2));
}
