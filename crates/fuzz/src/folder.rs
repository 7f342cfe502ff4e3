//! The native layer listing a folder of merged copies, conflict copies, broken side files and litter.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Result;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use cryptfs_format::name::{self, FolderId, NameCipher};
use cryptfs_format::{Cipher, VolumeKey};
use cryptfs_layers::Native;
use parking_lot::Mutex;
use wrapfs::{Durability, Layer, LowerFolder, StoredName};

use crate::input::{Edit, Input, field};
use crate::names::limit_from;
use crate::{Outcome, Target, master};

pub const TARGET: Target = Target {
    name: "folder",
    max_len: 400,
    seeds,
    quick_runs: 300,
    outcomes: &["all plain", "with conflicts", "all hidden"],
    check,
};

struct Folder {
    name: Option<StoredName>,
    /// With their contents, which matter only for side files.
    entries: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
}

fn seeds() -> Vec<Vec<u8>> {
    let entry = |id, name, edit: &[u8], rest: &[u8]| [&[id, name], edit, rest].concat();
    let (same, copy, flip) = (field(""), Edit::append(" (2)"), Edit::Flip.at(20, 1));
    let mut seeds = Vec::new();
    for name in 0..4 {
        let plain = entry(1, name, &same, &same);
        for other in [entry(0, name, &same, &same), entry(1, name, &copy, &same), entry(2, 3, &same, &flip)] {
            seeds.push([&[55, name][..], &plain, &other, &entry(2, 1, &flip, &same)].concat());
        }
        seeds.push([vec![204, name], entry(0, name, &flip, &same)].concat());
    }
    seeds
}

fn check(mut input: Input<'_>) -> Outcome {
    let name_limit = limit_from(input.byte());
    let layer = Native::new(&VolumeKey { master: master(), cipher: Cipher::Aegis256, name_limit });
    let cipher = NameCipher::new(&master(), name_limit);
    let own_name = input.choose(&[None, Some("folder")]).map(|name| StoredName::new(name).unwrap());
    let folder = Folder { name: own_name, entries: Mutex::new(entries(&cipher, input)) };

    let mut listing = listing_of(&layer, &cipher, &folder);
    let outcome = match listing.values().filter(|shown| name::looks_like_conflict(shown)).count() {
        0 if listing.is_empty() => "all hidden",
        0 => "all plain",
        _ => "with conflicts",
    };
    // Whatever shows can be deleted, and takes no other entry's side file along.
    let state = Default::default();
    while let Some((entry, _)) = listing.pop_first() {
        folder.entries.lock().remove(&entry);
        layer.after_remove(&state, &folder, &StoredName::new(entry).unwrap()).unwrap();
        assert!(listing_of(&layer, &cipher, &folder).keys().eq(listing.keys()));
    }
    outcome
}

/// Few IDs and names, so that they collide.
fn entries(cipher: &NameCipher, mut input: Input<'_>) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let ids = [FolderId([1; 9]), cipher.root_id(), FolderId([0xfe; 9])];
    let names: [&[u8]; 4] = [b"a.txt", b"b.conflict-0123abcd", &[b'm'; 40], &[b'l'; 255]];
    let mut entries = BTreeMap::new();
    while !input.is_empty() && entries.len() < 12 {
        let sealed = cipher.seal(input.choose(&ids), input.choose(&names));
        entries.insert(input.edited(sealed.entry.as_bytes()), Vec::new());
        let rest = input.edited(&sealed.rest.unwrap_or_default());
        entries.extend(name::side_file(sealed.entry.as_bytes()).map(|side| (side, rest)));
    }
    entries.retain(|entry, _| StoredName::new(&entry[..]).is_ok());
    entries
}

/// The name that each authentic entry shows under, checked against the rules for conflicts and made-up names.
fn listing_of(layer: &Native, cipher: &NameCipher, folder: &Folder) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let entries = folder.entries.lock().clone();
    let open = |entry: &[u8]| {
        cipher
            .open(entry)
            .ok()
            .or_else(|| cipher.open_long(entry, entries.get(&name::side_file(entry)?)?).ok())
    };
    let (state, mut listing) = (Default::default(), BTreeMap::new());
    for entry in entries.keys() {
        let stored = StoredName::new(&entry[..]).unwrap();
        let shown = layer.clear_name(&state, folder, &stored).unwrap().map(OsStringExt::into_vec);
        let Some(opened) = open(entry) else {
            let is_proven = name::side_file(entry).is_some()
                && entries
                    .keys()
                    .filter_map(|it| open(it))
                    .any(|it| Some(it.folder) == FolderId::claimed_by(entry));
            assert!(shown.is_some() || !is_proven, "a long name's entry is hidden");
            if let Some(shown) = shown {
                assert!(name::is_made_up_for(&shown, entry) && !name::is_never_an_entry(entry));
                assert_leads_back(layer, &state, folder, &shown, &stored);
            }
            continue;
        };
        let shown = shown.expect("an authentic entry is hidden");
        let is_outranked = [FolderId([1; 9]), cipher.root_id()].into_iter().any(|id| {
            id < opened.folder && entries.contains_key(cipher.seal(id, &opened.name).entry.as_bytes())
        });
        let may_be_copy =
            (opened.altered || is_outranked) && shown == name::conflict_name(&opened.name, entry);
        assert!(may_be_copy || (!opened.altered && shown == opened.name));
        assert_leads_back(layer, &state, folder, &shown, &stored);
        listing.insert(entry.clone(), shown);
    }
    assert_eq!(BTreeSet::from_iter(listing.values()).len(), listing.len(), "a name shows twice");
    listing
}

fn assert_leads_back(
    layer: &Native,
    state: &<Native as Layer>::Folder,
    folder: &Folder,
    shown: &[u8],
    stored: &StoredName,
) {
    for state in [state, &Default::default()] {
        assert_eq!(layer.stored_name(state, folder, OsStr::from_bytes(shown)).unwrap(), *stored);
    }
    let affected = layer.changed_outside(state, folder, stored).unwrap();
    assert!(affected.iter().any(|name| name.as_bytes() == shown), "the kernel would keep a stale name");
}

impl LowerFolder for Folder {
    fn name_on_disk(&self) -> Option<StoredName> {
        self.name.clone()
    }

    fn for_each(&self, visit: &mut dyn FnMut(&StoredName) -> Result<()>) -> Result<()> {
        let entries = self.entries.lock().clone();
        entries.into_keys().try_for_each(|entry| visit(&StoredName::new(entry)?))
    }

    fn contains(&self, name: &StoredName) -> Result<bool> {
        Ok(self.entries.lock().contains_key(name.as_bytes()))
    }

    fn read_side_file(&self, name: &StoredName, limit: usize) -> Result<Option<Vec<u8>>> {
        assert!(limit <= 256);
        Ok(self.entries.lock().get(name.as_bytes()).filter(|rest| rest.len() <= limit).cloned())
    }

    fn write_side_file(&self, _: &StoredName, _: &[u8], _: Durability) -> Result<()> {
        panic!("listing and deleting write nothing");
    }

    fn remove_side_file(&self, name: &StoredName, _: Durability) -> Result<()> {
        self.entries.lock().remove(name.as_bytes());
        Ok(())
    }
}
