//! Listing, filling and removing folders.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::thread;

use rustix::fs::Dir;
use rustix::io::Errno;
use test_support::*;

fn numbered(count: usize) -> Vec<OsString> {
    (0..count).map(|number| format!("{number:04}-{}", "x".repeat(number % 200)).into()).collect()
}

#[test]
fn a_listing_has_both_dot_entries_with_their_inode_numbers() {
    with_view(|view| {
        fs::create_dir_all(view.join("outer/inner")).unwrap();
        now_and_after_remount(view, |view| {
            let entries = Dir::new(File::open(view.join("outer/inner")).unwrap()).unwrap();
            let mut found: Vec<_> = entries
                .map(Result::unwrap)
                .map(|entry| (entry.file_name().to_owned(), entry.ino()))
                .collect();
            found.sort();
            let [inner, outer] = ["outer/inner", "outer"].map(|path| stat(view.join(path)).ino());
            assert_eq!(found, [(c".".to_owned(), inner), (c"..".to_owned(), outer)]);
        });
    });
}

#[test]
fn deleting_while_listing_misses_nothing() {
    with_view(|view| {
        let names = numbered(1500);
        names.iter().for_each(|name| fs::write(view.join(name), "").unwrap());
        view.remount();
        let mut deleted = Vec::new();
        for entry in fs::read_dir(&view).unwrap().map(Result::unwrap) {
            fs::remove_file(entry.path()).unwrap();
            deleted.push(entry.file_name());
        }
        deleted.sort();
        assert!(deleted == names, "{} of {} were listed", deleted.len(), names.len());
        now_and_after_remount(view, |view| assert_empty(view));
    });
}

#[test]
fn a_listing_can_be_resumed_and_rewound() {
    with_view(|view| {
        numbered(600).iter().for_each(|name| fs::write(view.join(name), "").unwrap());
        view.remount();
        let rest = |folder: &mut Dir| -> Vec<_> {
            folder.map(Result::unwrap).map(|entry| (entry.file_name().to_owned(), entry.offset())).collect()
        };
        let mut folder = Dir::new(File::open(&view).unwrap()).unwrap();
        let all = rest(&mut folder);
        assert_eq!(all.len(), 602);
        for seen in [400, 1, 601, 77] {
            folder.seek(all[seen - 1].1).unwrap();
            assert!(rest(&mut folder) == all[seen..], "resuming after {seen} entries");
        }
        fs::write(view.join("later"), "").unwrap();
        folder.rewind();
        assert_eq!(rest(&mut folder).len(), 603);
    });
}

#[test]
fn programs_that_list_by_turns_each_see_all_that_was_there_when_they_began() {
    with_view(|view| {
        let mut names = numbered(400);
        names.iter().for_each(|name| fs::write(view.join(name), "").unwrap());
        view.remount();
        let mut finished = Dir::new(File::open(&view).unwrap()).unwrap();
        assert_eq!(finished.by_ref().count(), 402);
        let mut readers = Vec::new();
        for number in 0..6 {
            // Its end says nothing about how far the others are. As on ext4, it may still get entries that came later.
            assert!(
                finished.by_ref().all(|entry| entry.unwrap().file_name().to_bytes().starts_with(b"late"))
            );
            names.push(format!("late {number}").into());
            fs::write(view.join(names.last().unwrap()), "").unwrap();
            readers.push((fs::read_dir(&view).unwrap(), names.clone(), Vec::new()));
            for (reader, _, seen) in &mut readers {
                seen.extend(reader.take(50).map(|entry| entry.unwrap().file_name()));
            }
        }
        for (reader, expected, mut seen) in readers {
            seen.extend(reader.map(|entry| entry.unwrap().file_name()));
            seen.retain(|name| expected.contains(name));
            seen.sort();
            assert!(seen == expected, "{} of {} were listed", seen.len(), expected.len());
        }
    });
}

/// The daemon is not told when a program closes a folder.
#[test]
fn unfinished_listings_hold_few_descriptors_and_all_go_on() {
    with_view(|view| {
        let folders = Vec::from_iter((0..100).map(|number| view.join(number.to_string())));
        for folder in &folders {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join("file"), "").unwrap();
        }
        view.remount();
        let readers = folders.iter().map(|folder| Dir::new(File::open(folder).unwrap()).unwrap());
        let begun = Vec::from_iter(readers.map(|mut reader| (reader.next().unwrap().unwrap(), reader)));
        // One for each folder, and some of its own.
        assert!(fs::read_dir(view.daemon().proc("fd")).unwrap().count() < 100 + 64 + 30);
        assert!(begun.into_iter().all(|(_, rest)| rest.map(Result::unwrap).count() == 2));
    });
}

#[test]
fn threads_can_fill_one_new_folder_at_once() {
    with_view(|view| {
        let (folder, names) = (view.join("folder"), numbered(800));
        fs::create_dir(&folder).unwrap();
        thread::scope(|scope| {
            for share in names.chunks(200) {
                let folder = &folder;
                scope.spawn(move || {
                    for name in share {
                        let draft = folder.join(name).with_added_extension("draft");
                        fs::write(&draft, name.as_encoded_bytes()).unwrap();
                        fs::rename(draft, folder.join(name)).unwrap();
                    }
                });
            }
        });
        now_and_after_remount(view, |_| {
            names.iter().for_each(|name| assert_holds(folder.join(name), name.as_encoded_bytes()));
            assert!(list(&folder) == names);
        });
    });
}

#[test]
fn known_litter_does_not_keep_a_folder_but_anything_else_does() {
    with_view(|view| {
        let [littered, shared] =
            ["littered", "shared"].map(|name| stored_by(view, || fs::create_dir(view.join(name)).unwrap()));
        for litter in [".DS_Store", "._resource", "desktop.ini", "Thumbs.db"] {
            fs::write(littered.join(litter), "").unwrap();
        }
        fs::write(shared.join("someone else's"), "kept").unwrap();
        assert_empty(view.join("littered"));
        assert_empty(view.join("shared"));
        fs::remove_dir(view.join("littered")).unwrap();
        assert_fails(fs::remove_dir(view.join("shared")), Errno::NOTEMPTY);
        assert!(!littered.exists());
        assert_holds(shared.join("someone else's"), "kept");
    });
}
