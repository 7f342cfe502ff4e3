//! Folder IDs, long names and conflict copies.

use std::ffi::{OsStr, OsString};

use cryptfs_format::name::{FolderId, conflict_name};
use cryptfs_format::{MasterKey, VolumeKey};
use cryptfs_layers::Native;
use wrapfs::{Layer, LowerFolder, StoredName};

use crate::memory::MemoryFolder;

struct Folder {
    layer: Native,
    state: <Native as Layer>::Folder,
    below: MemoryFolder,
}

impl Folder {
    fn named(name: &str) -> Self {
        let below = MemoryFolder { name: StoredName::new(name).ok(), ..Default::default() };
        Self { layer: crate::layer(), state: Default::default(), below }
    }

    fn stored(&self, name: &str) -> StoredName {
        self.layer.stored_name(&self.state, &self.below, OsStr::new(name)).unwrap()
    }

    fn create(&self, name: &str) -> StoredName {
        let stored = self.stored(name);
        self.layer.before_create(&self.state, &self.below, OsStr::new(name), &stored).unwrap();
        self.below.entries.lock().insert(stored.as_bytes().to_vec(), Vec::new());
        stored
    }

    fn remove(&self, name: &str) -> Vec<OsString> {
        let stored = self.stored(name);
        assert!(self.below.entries.lock().remove(stored.as_bytes()).is_some());
        self.layer.after_remove(&self.state, &self.below, &stored).unwrap()
    }

    /// As a sync tool would, while nothing is mounted.
    fn receive(&mut self, entries: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>) {
        self.below.entries.lock().extend(entries);
        self.state = Default::default();
    }

    fn list(&self) -> Vec<String> {
        let mut names = Vec::new();
        let mut visit = |stored: &StoredName| {
            if let Some(name) = self.layer.clear_name(&self.state, &self.below, stored)? {
                names.push(name.into_string().unwrap());
                assert_eq!(self.stored(names.last().unwrap()), *stored);
            }
            Ok(())
        };
        self.below.for_each(&mut visit).unwrap();
        names.sort();
        names
    }
}

fn conflict(name: &str, stored: &[u8]) -> String {
    String::from_utf8(conflict_name(name.as_bytes(), stored)).unwrap()
}

#[test]
fn equal_names_differ_between_folders_and_agree_between_machines() {
    assert_ne!(Folder::named("one").create("x"), Folder::named("two").create("x"));
    assert_ne!(Folder::named("one").create("x"), Folder::named("").create("x"));
    assert_eq!(Folder::named("one").create("x"), Folder::named("one").create("x"));
}

#[test]
fn a_renamed_folder_keeps_its_id() {
    let old = Folder::named("old");
    old.create("x");
    let mut renamed = Folder::named("new");
    renamed.receive(old.below.entries.lock().clone());
    assert_eq!(renamed.create("y"), old.create("y"));
    assert_eq!(renamed.list(), ["x", "y"]);
}

#[test]
fn merged_folders_show_everything_and_the_lowest_id_has_a_shared_name() {
    let (mut one, two) = (Folder::named("one"), Folder::named("two"));
    let mut copies = [one.create("both.txt"), two.create("both.txt")];
    copies.sort_by_key(|stored| FolderId::claimed_by(stored.as_bytes()));
    one.create("mine");
    two.create("yours");
    one.receive(two.below.entries.lock().clone());

    let loser = conflict("both.txt", copies[1].as_bytes());
    assert_eq!(one.list(), [&loser, "both.txt", "mine", "yours"]);
    assert_eq!(one.stored("both.txt"), copies[0]);
    let affected = one.remove("both.txt");
    assert!(affected.contains(&"both.txt".into()) && affected.contains(&loser.into()));
    assert_eq!(one.list(), ["both.txt", "mine", "yours"]);
}

#[test]
fn a_side_file_stays_until_its_last_conflict_copy_goes() {
    let (mut folder, long) = (Folder::named("one"), "n".repeat(200));
    let stored = String::from_utf8(folder.create(&long).as_bytes().to_vec()).unwrap();
    let copy = stored.replace(".long", " (conflicted copy).long").into_bytes();
    let shown = conflict(&long, &copy);
    folder.receive([(copy, Vec::new())]);
    assert_eq!(folder.list(), [&*long, &*shown]);

    folder.remove(&long);
    folder.receive([]);
    assert_eq!(folder.list(), [&*shown]);
    folder.remove(&shown);
    assert!(folder.below.entries.lock().is_empty());
}

#[test]
fn a_long_name_is_still_known_after_an_outsider_deleted_both_its_files() {
    let (mut folder, long) = (Folder::named("one"), "n".repeat(200));
    let stored = folder.create(&long);
    folder.receive([]);
    folder.stored(&long);
    folder.below.entries.lock().clear();
    assert_eq!(
        folder.layer.changed_outside(&folder.state, &folder.below, &stored).unwrap(),
        [OsString::from(long)]
    );
}

#[test]
fn other_keys_names_and_temporary_names_are_hidden_and_lend_no_id() {
    let mut stranger = Folder::named("one");
    stranger.layer = Native::new(&VolumeKey { master: MasterKey::generate(), ..crate::key() });
    stranger.create("theirs");
    stranger.create(&"n".repeat(200));
    let ours = Folder::named("two").create("x");
    let ours = std::str::from_utf8(ours.as_bytes()).unwrap();
    let temporary = [format!(".syncthing.{ours}.tmp"), format!(".{ours}.a1B2c3"), format!("{ours}.partial")];

    let mut folder = Folder::named("one");
    folder.receive(stranger.below.entries.lock().clone());
    folder.receive(temporary.map(|name| (name.into_bytes(), Vec::new())));
    assert_eq!(folder.list(), [""; 0]);
    assert_eq!(folder.create("x"), Folder::named("one").create("x"));
}

#[test]
fn conflict_copies_are_found_by_one_search_and_follow_changes_from_outside() {
    let mut folder = Folder::named("one");
    let copy_of = |name: String| {
        let stored = [folder.create(&name).as_bytes(), b" (1)"].concat();
        (conflict(&name, &stored), stored)
    };
    let mut copies = Vec::from_iter((1..=20).map(|length| "n".repeat(10 * length)).map(copy_of));
    let (late, gone) = (copies.pop().unwrap(), copies.pop().unwrap());
    folder.receive(copies.iter().chain([&gone]).map(|(_, stored)| (stored.clone(), Vec::new())));
    folder.stored("any");
    *folder.below.listings.lock() = 0;
    copies.iter().for_each(|(shown, _)| drop(folder.remove(shown)));
    assert_eq!(*folder.below.listings.lock(), 1);

    // The layer is told of neither.
    folder.below.entries.lock().remove(&gone.1);
    folder.below.entries.lock().insert(late.1.clone(), Vec::new());
    assert_ne!(folder.stored(&gone.0).as_bytes(), gone.1);
    assert_eq!(folder.stored(&late.0).as_bytes(), late.1);
}

#[test]
fn new_names_that_look_like_conflict_copies_do_not_each_search_the_folder() {
    let folder = Folder::named("one");
    let original = folder.create("original");
    (0..3000).for_each(|number| drop(folder.create(&conflict("name", number.to_string().as_bytes()))));
    assert!(*folder.below.listings.lock() <= 4);

    let copy = StoredName::new([original.as_bytes(), b" (1)"].concat()).unwrap();
    folder.below.entries.lock().insert(copy.as_bytes().to_vec(), Vec::new());
    folder.layer.changed_outside(&folder.state, &folder.below, &copy).unwrap();
    assert_eq!(folder.stored(&conflict("original", copy.as_bytes())), copy);
}
