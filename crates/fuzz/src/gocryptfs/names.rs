//! Names, link targets and attributes.

use cryptfs_format::gocryptfs::Key;
use cryptfs_format::gocryptfs::attribute::AttributeCipher;
use cryptfs_format::gocryptfs::link::LinkCipher;
use cryptfs_format::gocryptfs::name::{self, FolderIv, NameCipher, Shape};

use crate::input::{Edit, Input, field};
use crate::{Outcome, Target};

pub const TARGET: Target = Target {
    name: "gocryptfs-names",
    max_len: 800,
    seeds,
    quick_runs: 2000,
    outcomes: &["short", "long", "refused"],
    check,
};

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (name, settings) in [("report.txt", [0, 0, 0]), ("..", [1, 1, 0]), (&"é".repeat(100), [2, 1, 62])] {
        for edit in Edit::samples().chain([".name", "AAAAAAAAAAAAAAAAAAAAA"].map(Edit::append)) {
            seeds.push([&settings[..], &field(name), &edit, &field("")].concat());
            seeds.push([&settings[..], &field(name), &field(""), &edit].concat());
        }
    }
    seeds
}

fn check(mut input: Input<'_>) -> Outcome {
    let (key, name) = (super::key(&mut input), input.field());
    if name.is_empty() {
        return "refused";
    }
    check_values(&key, name, input.clone());
    let (cipher, iv) = (NameCipher::new(&key), FolderIv::DETERMINISTIC);
    let sealed = cipher.seal(iv, name);
    let original = (sealed.entry.into_bytes(), sealed.full.unwrap_or_default().into_bytes());
    let (entry, full) = (input.edited(&original.0), input.edited(&original.1));
    let is_long = Shape::of(&entry) == Shape::Long;
    let opened = if is_long { cipher.open_long(iv, &entry, &full) } else { cipher.open(iv, &entry) }.ok();

    let is_valid = |name: &[u8]| !matches!(name, b"." | b"..") && !name.contains(&0) && !name.contains(&b'/');
    if (&entry, &full) == (&original.0, &original.1) {
        assert_eq!(opened.as_deref(), is_valid(name).then_some(name));
    }
    // Names have no tag, so a changed one may open. It must still be one that a lookup finds.
    let Some(opened) = opened else { return "refused" };
    assert!(is_valid(&opened));
    assert_eq!(cipher.seal(iv, &opened).entry.as_bytes(), entry);
    assert!(
        name::may_be_entry(&entry) && !name::goes_with_its_folder(&entry),
        "it could be hidden or deleted"
    );
    if is_long { "long" } else { "short" }
}

/// An empty value is stored empty, so cutting one to nothing is the only change that opens.
fn check_values(key: &Key, clear: &[u8], edits: Input<'_>) {
    let (links, attributes) = (LinkCipher::new(key), AttributeCipher::new(key));
    let check = |stored: Vec<u8>, open: &dyn Fn(&[u8]) -> Option<Vec<u8>>| {
        let changed = edits.clone().edited(&stored);
        let expected = if changed.is_empty() { Some(&[][..]) } else { (changed == stored).then_some(clear) };
        assert_eq!(open(&changed).as_deref(), expected);
    };
    check(links.seal(clear), &|stored| links.open(stored).ok());
    check(attributes.seal_value(clear), &|stored| attributes.open_value(stored).ok());

    let Some(stored) = attributes.stored_name(clear) else { return };
    let changed = edits.clone().edited(stored.as_bytes());
    if let Ok(name) = attributes.open_name(&changed) {
        assert!(attributes.stored_name(&name).is_none_or(|again| again.as_bytes() == changed));
    }
}
