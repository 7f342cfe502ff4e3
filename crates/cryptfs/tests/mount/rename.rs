//! Renaming, with each of its flags.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use test_support::*;

fn rename(view: &Path, from: &str, to: &str, flags: RenameFlags) -> Result<(), Errno> {
    renameat_with(CWD, view.join(from), CWD, view.join(to), flags)
}

#[test]
fn a_file_moves_between_folders_and_between_short_and_long_names() {
    with_view(|view| {
        fs::create_dir(view.join("folder")).unwrap();
        let (long, longer) = ("l".repeat(200), format!("folder/{}", "m".repeat(255)));
        let mut file = open_rw(view.join("start"));
        let inode = file.metadata().unwrap().ino();
        let stored = walk(view.lower());
        for step in ["start", &long, &longer, "folder/short", "start"].windows(2) {
            file.write_all(b"step ").unwrap();
            fs::rename(view.join(step[0]), view.join(step[1])).unwrap();
            assert_fails(fs::metadata(view.join(step[0])), Errno::NOENT);
            assert_eq!(stat(view.join(step[1])).ino(), inode);
        }
        drop(file);
        now_and_after_remount(view, |view| assert_holds(view.join("start"), "step ".repeat(4)));
        assert_eq!(walk(view.lower()), stored);
    });
}

#[test]
fn a_moved_folder_keeps_its_contents_and_takes_new_ones() {
    with_view(|view| {
        fs::create_dir_all(view.join("old/deep")).unwrap();
        fs::create_dir_all(view.join("parent/new")).unwrap();
        fs::write(view.join("old/deep/before"), "before").unwrap();
        fs::rename(view.join("old"), view.join("parent/new")).unwrap();
        fs::create_dir(view.join("old")).unwrap();
        view.remount();
        fs::write(view.join("parent/new/after"), "after").unwrap();
        assert_fails(fs::create_dir(view.join("parent/new/deep")), Errno::EXIST);
        now_and_after_remount(view, |view| {
            assert_holds(view.join("parent/new/deep/before"), "before");
            assert_eq!(list(view.join("parent/new")), ["after", "deep"]);
            assert_empty(view.join("old"));
        });
    });
}

#[test]
fn only_an_empty_folder_is_replaced() {
    with_view(|view| {
        let long = "l".repeat(255);
        fs::create_dir(view.join(&long)).unwrap();
        fs::create_dir_all(view.join("full/inside")).unwrap();
        assert_fails(fs::rename(view.join(&long), view.join("full")), Errno::NOTEMPTY);
        now_and_after_remount(view, |view| {
            assert_eq!(list(view), ["full", &long]);
            assert_eq!(list(view.join("full")), ["inside"]);
        });
    });
}

#[test]
fn noreplace_moves_only_to_a_free_name() {
    with_view(|view| {
        fs::write(view.join("a"), "a").unwrap();
        fs::write(view.join("b"), "b").unwrap();
        assert_fails(rename(view, "a", "b", RenameFlags::NOREPLACE), Errno::EXIST);
        rename(view, "a", "c", RenameFlags::NOREPLACE).unwrap();
        now_and_after_remount(view, |view| {
            assert_eq!(list(view), ["b", "c"]);
            assert_holds(view.join("b"), "b");
            assert_holds(view.join("c"), "a");
        });
    });
}

#[test]
fn exchange_swaps_a_file_and_a_folder() {
    with_view(|view| {
        let name = "l".repeat(255);
        let long = format!("parent/{name}");
        fs::create_dir_all(view.join(&long)).unwrap();
        fs::write(view.join(&long).join("inside"), "inside").unwrap();
        fs::write(view.join("short"), "file").unwrap();
        rename(view, "short", &long, RenameFlags::EXCHANGE).unwrap();
        assert_fails(rename(view, "short", "absent", RenameFlags::EXCHANGE), Errno::NOENT);
        now_and_after_remount(view, |view| {
            assert_holds(view.join(&long), "file");
            assert_holds(view.join("short/inside"), "inside");
            assert_eq!(list(view.join("parent")), [&*name]);
        });
    });
}

#[test]
fn whiteout_leaves_a_device_under_the_old_name() {
    with_view(|view| {
        let long = "l".repeat(255);
        fs::write(view.join(&long), "text").unwrap();
        rename(view, &long, "new", RenameFlags::WHITEOUT).unwrap();
        now_and_after_remount(view, |view| {
            assert_eq!(list(view), [&long, "new"]);
            assert_holds(view.join("new"), "text");
            let whiteout = stat(view.join(&long));
            assert!(whiteout.file_type().is_char_device() && whiteout.rdev() == 0, "{whiteout:?}");
        });
    });
}

#[test]
fn renaming_onto_another_link_to_the_same_file_keeps_both_names() {
    with_view(|view| {
        let (a, b) = ("a".repeat(255), "b".repeat(255));
        fs::write(view.join(&a), "text").unwrap();
        fs::hard_link(view.join(&a), view.join(&b)).unwrap();
        fs::rename(view.join(&a), view.join(&b)).unwrap();
        now_and_after_remount(view, |view| assert_eq!(list(view), [&*a, &*b]));
    });
}

#[test]
fn readers_always_find_a_whole_file_while_it_is_replaced() {
    with_view(|view| {
        let (file, next) = (view.join("file"), view.join("next"));
        fs::write(&file, [0; 5000]).unwrap();
        std::thread::scope(|scope| {
            let saver = scope.spawn(|| {
                for version in 1..=255 {
                    fs::write(&next, [version; 5000]).unwrap();
                    fs::rename(&next, &file).unwrap();
                }
            });
            while !saver.is_finished() {
                let found = fs::read(&file).unwrap();
                assert_same(&found, &[found[0]; 5000], &file);
            }
        });
        now_and_after_remount(view, |_| assert_holds(&file, [255; 5000]));
    });
}
