//! What inotify on the view reports of changes in the lower folder.

use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags as Event, WatchFlags};
use test_support::*;

use crate::twin::Twins;

struct Watcher {
    fd: OwnedFd,
    heard: Vec<(String, Event)>,
}

impl Watcher {
    fn on(path: impl AsRef<Path>) -> Self {
        let fd = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        let reads = WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE;
        inotify::add_watch(&fd, path.as_ref(), WatchFlags::ALL_EVENTS - reads).unwrap();
        Self { fd, heard: Vec::new() }
    }

    /// Waits for these events in this order, with any others between. The name of what is watched itself is empty.
    #[track_caller]
    fn hears(&mut self, name: &str, events: &[Event]) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.fd, &mut buffer);
        let heard = || {
            while let Ok(event) = reader.next() {
                let name = event.file_name().unwrap_or_default().to_str().unwrap();
                self.heard.push((name.into(), event.events()));
            }
            let mut rest = self.heard.iter();
            let all = events.iter().all(|&event| rest.any(|it| it.0 == name && it.1 == event));
            if all { Ok(()) } else { Err(self.heard.clone()) }
        };
        eventually_eq(heard, Ok(()));
        self.heard.retain(|it| it.0 != name);
    }
}

const WRITTEN: [Event; 2] = [Event::MODIFY, Event::CLOSE_WRITE];
const NEW_FILE: [Event; 3] = [Event::CREATE, Event::MODIFY, Event::CLOSE_WRITE];

fn entries_that_come_and_go_are_reported(sandbox: &Sandbox) {
    let (twins, long) = (Twins::with_file(sandbox, ""), "l".repeat(255));
    let mut watcher = Watcher::on(&twins.near);
    fs::write(twins.near.lower().join(".syncthing.tmp"), "").unwrap();
    let added = twins.add(|far| {
        ["new", &long].iter().for_each(|name| write_synced(far.join(name), "text"));
        fs::create_dir(far.join("made")).unwrap();
    });
    let link = stored_by(&twins.far, || symlink("new", twins.far.join("link")).unwrap());
    let near_link = twins.near.lower().join(link.file_name().unwrap());
    symlink(fs::read_link(&link).unwrap(), &near_link).unwrap();
    watcher.hears("new", &NEW_FILE);
    assert_holds(twins.near.join("new"), "text");
    watcher.hears(&long, &NEW_FILE);
    watcher.hears("made", &[Event::CREATE | Event::ISDIR]);
    watcher.hears("link", &[Event::CREATE]);
    assert_eq!(fs::read_link(twins.near.join("link")).unwrap(), Path::new("new"));

    let mut inner = Watcher::on(twins.near.join("made"));
    for path in added.iter().map(|path| twins.near.lower().join(path)).chain([near_link]) {
        fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)).unwrap();
    }
    ["new", &long, "link"].iter().for_each(|name| watcher.hears(name, &[Event::DELETE]));
    watcher.hears("made", &[Event::DELETE | Event::ISDIR]);
    inner.hears("", &[Event::DELETE_SELF]);
    assert_eq!(list(&twins.near), ["folder"]);
    // A long name whose side file goes first has a made-up one for a moment.
    let is_expected =
        |name: &str| ["new", &long, "link", "made"].contains(&name) || name.starts_with("rescued-");
    assert!(watcher.heard.iter().all(|it| is_expected(&it.0)), "{:?}", watcher.heard);
}

fn a_changed_file_is_reported_to_its_own_watcher_too_and_stays_as_it_was_stored(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    let (path, mut folder) = (twins.near.join(Twins::FILE), Watcher::on(twins.near.join("folder")));
    let stored = || (fs::read(twins.near_stored()).unwrap(), stat(twins.near_stored()).ctime_nsec());

    let mut file = Watcher::on(&path);
    chmod(twins.near_stored(), 0o640);
    let before = stored();
    folder.hears("file", &[Event::ATTRIB]);
    file.hears("", &[Event::ATTRIB]);
    assert!(mode(&path) == "640" && stored() == before);

    for seed in [2, 3] {
        write_synced(twins.far.join(Twins::FILE), noise(seed, 777));
        twins.copy_in_place();
        let before = stored();
        folder.hears("file", &WRITTEN);
        file.hears("", &WRITTEN);
        assert_holds(&path, noise(seed, 777));
        assert!(stored() == before);
    }

    write_synced(twins.far.join(Twins::FILE), noise(4, 999));
    twins.copy_by_rename();
    let before = stored();
    file.hears("", &[Event::DELETE_SELF]);
    folder.hears("file", &NEW_FILE);
    assert_holds(&path, noise(4, 999));
    assert!(stored() == before);
}

fn programs_keep_their_files_in_a_folder_that_is_reported_as_moved(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    let (mut watcher, folder) = (Watcher::on(&twins.near), File::open(twins.near.join("folder")).unwrap());
    let file = File::open(twins.near.join(Twins::FILE)).unwrap();
    let moved = added_by(twins.far.lower(), || {
        fs::rename(twins.far.join("folder"), twins.far.join("moved")).unwrap()
    });
    fs::rename(twins.near_stored().parent().unwrap(), twins.near.lower().join(&moved[0])).unwrap();
    watcher.hears("folder", &[Event::DELETE | Event::ISDIR]);
    watcher.hears("moved", &[Event::CREATE | Event::ISDIR]);
    assert_eq!(fs::read_link(path_of(&file)).unwrap(), twins.near.join("moved/file"));
    fs::write(path_of(&folder).join("new"), "text").unwrap();
    assert_eq!(list(twins.near.join("moved")), ["file", "new"]);
    assert_same(&fs::read(path_of(&file)).unwrap(), &Twins::original(), "the open file");
}

#[test]
fn a_watch_goes_on_after_the_kernel_has_forgotten_the_folders_above_it() {
    run(|sandbox| {
        let twins = Twins::with_file(sandbox, "");
        twins.add(|far| fs::create_dir_all(far.join("folder/a/b")).unwrap());
        eventually("the folders show", || twins.near.join("folder/a/b").is_dir());
        let mut watcher = Watcher::on(twins.near.join("folder/a/b"));
        for name in ["first", "second"] {
            evict_unused(&twins.near);
            twins.add(|far| write_synced(far.join("folder/a/b").join(name), "text"));
            watcher.hears(name, &NEW_FILE);
        }
    });
}

#[test]
fn a_view_is_unmounted_while_many_changes_are_being_reported() {
    run(|sandbox| {
        let mut twins = Twins::with_file(sandbox, "");
        let watcher = Watcher::on(&twins.near);
        let make = |far: &Path, number: u32| drop(File::create(far.join(number.to_string())).unwrap());
        let added = twins.add(|far| (0..500).for_each(|number| make(far, number)));
        eventually("the first is reported", || rustix::io::ioctl_fionread(&watcher.fd).unwrap() > 0);
        twins.near.remount();
        assert_eq!(list(&twins.near).len(), added.len() + 1);
    });
}

test_as_root_and_user!(
    entries_that_come_and_go_are_reported,
    a_changed_file_is_reported_to_its_own_watcher_too_and_stays_as_it_was_stored,
    programs_keep_their_files_in_a_folder_that_is_reported_as_moved,
);
