//! Nodes when the lower folder changes under them. No event is ever handled here, so these show
//! what holds even where the watch is late or blind.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::PathBuf;

use lowerfs::Identity;
use lowerfs::entry::RenameFlags;
use rustix::io::Errno;
use tempfile::TempDir;

use super::inodes::inode_number;
use super::{AccessMode, DirStream, ListingDetail, NodeAttrs, NodeId, Tree, TreeOptions};
use crate::Layer;

struct Unchanged;

impl Layer for Unchanged {
    type Folder = ();
    type File = ();
}

struct Fixture {
    tree: Tree<Unchanged>,
    lower: TempDir,
}

impl Fixture {
    fn with_files(names: &[&str]) -> Self {
        let lower = tempfile::tempdir().unwrap();
        for name in names {
            let path = lower.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, name).unwrap();
        }
        let settings = TreeOptions { shared: false, noatime: false, max_cached_dirs: 2, holds_images: false };
        let tree = Tree::new(Some(Unchanged), File::open(&lower).unwrap().into(), settings, drop).unwrap();
        assert!(tree.is_watched(NodeId::ROOT), "these tests need a temporary folder that fanotify can watch");
        Self { tree, lower }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.lower.path().join(name)
    }

    fn look_up(&self, path: &str) -> NodeAttrs {
        let root = self.tree.getattr(NodeId::ROOT).unwrap();
        path.split('/')
            .fold(root, |parent, name| self.tree.lookup(parent.id, name.as_ref()).unwrap().unwrap())
    }

    fn is_stale(&self, entry: NodeAttrs) -> bool {
        self.tree.getattr(entry.id).is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::STALE))
    }
}

#[test]
fn a_file_changed_from_outside_gets_a_new_node_with_the_same_inode_number() {
    let fixture = Fixture::with_files(&["file"]);
    let mut nodes = vec![fixture.look_up("file")];
    for size in [10, 20] {
        fs::write(fixture.path("file"), vec![0; size]).unwrap();
        let new = fixture.look_up("file");
        assert_eq!((new.inode, new.status.size), (nodes[0].inode, size as u64));
        assert!(nodes.iter().all(|&old| old.id != new.id && fixture.is_stale(old)));
        nodes.push(new);
    }
    // Forgetting the stale nodes must not lose track of the current one.
    nodes[..2].iter().for_each(|old| fixture.tree.forget(old.id, 1));
    assert_eq!(fixture.look_up("file").id, nodes[2].id);
    fixture.tree.forget(nodes[2].id, 2);
    assert_eq!(fixture.tree.node_count(), 1);
    assert_eq!(fixture.look_up("file").id, nodes[0].id);
}

/// Here far fewer places are remembered than there are files.
#[test]
fn every_forgotten_node_is_found_by_its_id_and_leaves_nothing_behind() {
    let names = Vec::from_iter((0..60).map(|n| format!("{}/{}/{n}", n % 3, n % 4)));
    let fixture = Fixture::with_files(&Vec::from_iter(names.iter().map(String::as_str)));
    let tree = &fixture.tree;
    let mut files = Vec::from_iter(names.iter().map(|name| fixture.look_up(name)));
    fs::write(fixture.path(&names[0]), "a change, which gives it an alias").unwrap();
    files[0] = fixture.look_up(&names[0]);
    assert_ne!(files[0].id.0, files[0].inode);
    tree.node_ids().into_iter().for_each(|id| tree.forget(id, u64::MAX));

    for file in files {
        let found = tree.lookup_by_id(file.id, &|| Ok(())).unwrap();
        assert_eq!((found.id, found.generation, tree.node_count()), (file.id, file.generation, 4));
        tree.forget(file.id, 1);
        assert_eq!(tree.node_count(), 1);
    }
    let ended = tree.lookup_by_id(NodeId(1 << 40), &|| Err(Errno::NOKEY.into())).unwrap_err();
    assert_eq!(Errno::from_io_error(&ended), Some(Errno::NOKEY));
}

#[test]
fn an_inode_has_one_live_node_in_whatever_order_the_stale_ones_are_forgotten() {
    let fixture = Fixture::with_files(&["file"]);
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut live, mut stale) = (fixture.look_up("file").id, Vec::new());
    for size in 10..500 {
        if rng.usize(..4) >= stale.len() {
            fs::write(fixture.path("file"), vec![0; size]).unwrap();
            stale.push(std::mem::replace(&mut live, fixture.look_up("file").id));
        } else {
            fixture.tree.forget(stale.swap_remove(rng.usize(..stale.len())), 1);
        }
        assert_eq!(fixture.look_up("file").id, live);
        fixture.tree.forget(live, 1);
        assert_eq!(fixture.tree.node_count(), 2 + stale.len());
    }
}

#[test]
fn only_a_nodes_first_opening_hands_its_contents_to_the_kernel() {
    let fixture = Fixture::with_files(&["read", "written", "cut", "large"]);
    fs::write(fixture.path("large"), vec![1; 1 << 20]).unwrap();
    let handed = |id| {
        let contents = Cell::new(None);
        fixture.tree.open(id, AccessMode::Read, Some(&|bytes| contents.set(Some(bytes.to_vec())))).unwrap();
        contents.take()
    };
    let [read, written, cut, large] =
        ["read", "written", "cut", "large"].map(|name| fixture.look_up(name).id);
    assert_eq!(handed(read), Some(b"read".to_vec()));

    fixture.tree.open(written, AccessMode::Write, None).unwrap();
    fixture.tree.truncate(cut, 1).unwrap();
    let created = fixture.tree.create(NodeId::ROOT, "created".as_ref(), 0o600, AccessMode::Write).unwrap().id;
    fixture.tree.write(created, b"created", 0).unwrap();
    assert_eq!([read, written, cut, large, created].map(handed), [const { None }; 5]);
}

#[test]
fn a_write_does_not_land_on_a_version_that_arrived_from_outside() {
    let fixture = Fixture::with_files(&["file"]);
    let id = fixture.look_up("file").id;
    fixture.tree.open(id, AccessMode::Write, None).unwrap();
    fixture.tree.write(id, b"ours", 0).unwrap();
    fs::write(fixture.path("file"), "their version").unwrap();
    fixture.tree.write(id, b", late", 4).unwrap();
    fixture.tree.close(id, AccessMode::Write);
    let entries = fs::read_dir(&fixture.lower).unwrap();
    let mut found = Vec::from_iter(entries.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()));
    found.sort();
    assert_eq!(found, ["ours, late", "their version"]);
    assert_eq!(fs::read(fixture.path("file")).unwrap(), b"their version");
}

#[test]
fn a_rewrite_of_the_same_size_does_not_pass_for_a_touch_once_events_were_lost() {
    let fixture = Fixture::with_files(&["file"]);
    let file = fixture.look_up("file");
    fixture.tree.open(file.id, AccessMode::Read, None).unwrap();
    fs::write(fixture.path("file"), "FILE").unwrap();
    File::open(fixture.path("file")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    fixture.tree.coherence.layer_restored(true);
    assert!(fixture.is_stale(file));
}

#[test]
fn a_node_never_acts_on_another_inode_that_took_its_name() {
    let fixture = Fixture::with_files(&["file", "other"]);
    let file = fixture.look_up("file");
    fs::rename(fixture.path("other"), fixture.path("file")).unwrap();
    assert!(fixture.is_stale(file));
    assert_eq!(Errno::from_io_error(&fixture.tree.truncate(file.id, 0).unwrap_err()), Some(Errno::STALE));
    assert_eq!(fs::read(fixture.path("file")).unwrap(), b"other");
}

#[test]
fn folders_that_were_swapped_into_a_circle_give_estale() {
    let fixture = Fixture::with_files(&["a/b/file", "c/d/e/file"]);
    let (a, b) = (fixture.look_up("a"), fixture.look_up("a/b"));
    fs::rename(fixture.path("a/b"), fixture.path("b")).unwrap();
    fs::rename(fixture.path("a"), fixture.path("b/a")).unwrap();
    assert_eq!(fixture.tree.lookup(b.id, "a".as_ref()).unwrap().unwrap().id, a.id);
    // This takes the cached descriptors away.
    fixture.look_up("c/d/e/file");
    assert!(fixture.is_stale(b));
    assert_eq!(fixture.look_up("b/a").id, a.id);
    assert!(!fixture.is_stale(b));
}

#[test]
fn an_entry_that_does_not_fit_the_reply_is_not_counted() {
    let fixture = Fixture::with_files(&["a", "b", "c"]);
    let mut taken = Vec::new();
    let mut take = |listed: &super::ListedEntry<'_>| {
        let fits = taken.len() < 2;
        taken.extend(listed.attrs.filter(|_| fits));
        fits
    };
    fixture
        .tree
        .list(NodeId::ROOT, &mut DirStream::default(), 0, ListingDetail::Attributes, &mut take)
        .unwrap();
    assert_eq!((taken.len(), fixture.tree.node_count()), (2, 3));
}

#[test]
fn equal_inode_numbers_on_different_devices_are_shown_apart() {
    let number = |device| inode_number(Identity { device, inode: 12 }, 7);
    assert_eq!(number(7), 12);
    assert!(number(8) != 12 && number(9) != 12 && number(8) != number(9));
}

#[test]
fn a_lookup_that_a_write_and_an_eviction_overtook_is_not_trusted() {
    for is_overtaken in [false, true] {
        let fixture = Fixture::with_files(&["file"]);
        let (tree, held) = (&fixture.tree, fixture.look_up("file"));
        let early = is_overtaken.then(|| fixture.look_up("file"));
        tree.open(held.id, AccessMode::Write, None).unwrap();
        tree.write(held.id, b"more", 4).unwrap();
        tree.close(held.id, AccessMode::Write);
        let on_its_way = early.unwrap_or_else(|| fixture.look_up("file"));
        tree.evicted(held.id, 1);
        assert_eq!(fixture.is_stale(on_its_way), is_overtaken);
    }
}

#[test]
fn after_estale_a_large_file_stays_within_reach_wherever_it_is_moved_and_deleted() {
    for is_retry in [false, true] {
        let fixture = Fixture::with_files(&["found/file", "trash/other"]);
        fs::write(fixture.path("found/file"), vec![1; 2 << 20]).unwrap();
        let tree = &fixture.tree;
        if is_retry {
            tree.expect_retry();
        }
        let [found, trash, file] = ["found", "trash", "found/file"].map(|path| fixture.look_up(path).id);
        tree.rename((found, "file".as_ref()), (trash, "file".as_ref()), RenameFlags::empty()).unwrap();
        tree.unlink(trash, "file".as_ref()).unwrap();
        assert_eq!(tree.open(file, AccessMode::Read, None).is_ok(), is_retry);
    }
}
