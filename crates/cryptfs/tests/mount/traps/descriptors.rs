//! The daemon's descriptors are few, and given back.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::{Resource, Rlimit, setrlimit};
use test_support::*;

/// As `ulimit -n 1024` does, for the test's own process and every daemon that it starts.
fn limit_descriptors() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();
}

#[test]
fn a_large_tree_works_with_1024_descriptors() {
    let (count, files_each) = short_or_full((1200, 2), (2000, 50));
    run_within(LONG, |sandbox| {
        limit_descriptors();
        // An ordinary user cannot raise the limit again.
        User::nobody().run(|| {
            let mut view = sandbox.volume("lower").mount("");
            let root = view.to_path_buf();
            let folders = || (0..count).map(|number| root.join(format!("{}/{number}", number % 40)));
            for folder in folders() {
                fs::create_dir_all(&folder).unwrap();
                fs::write(folder.join("0"), folder.as_os_str().as_encoded_bytes()).unwrap();
                (1..files_each).for_each(|file| drop(File::create(folder.join(file.to_string())).unwrap()));
            }
            now_and_after_remount(&mut view, |view| {
                assert_eq!(walk(view).len(), 40 + count + count * files_each);
                for folder in folders() {
                    assert_holds(folder.join("0"), folder.as_os_str().as_encoded_bytes());
                }
            });
            list(&view).iter().for_each(|name| fs::remove_dir_all(view.join(name)).unwrap());
            assert_empty(&view);
        });
    });
}

#[test]
fn a_tree_deeper_than_any_path_or_descriptor_limit_works() {
    const DEPTH: usize = 1200;
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", 16);
        limit_descriptors();
        let mut view = sandbox.volume(disk).mount("");
        let descend = |view: &Path, make: bool| {
            (0..DEPTH).fold(File::open(view).unwrap(), |parent, _| {
                let child = path_of(&parent).join("folder");
                if make {
                    fs::create_dir(&child).unwrap();
                }
                File::open(child).unwrap()
            })
        };
        fs::write(path_of(&descend(&view, true)).join("file"), "deep").unwrap();
        now_and_after_remount(&mut view, |view| {
            assert_holds(path_of(&descend(view, false)).join("file"), "deep");
        });
    });
}

#[test]
fn a_node_is_found_again_after_its_folders_moved_and_left_the_cache() {
    run(|sandbox| {
        limit_descriptors();
        let view = sandbox.volume("lower").mount("");
        fs::create_dir_all(view.join("a/b")).unwrap();
        fs::write(view.join("a/b/file"), "text").unwrap();
        let [folder, file] = ["a/b", "a/b/file"].map(|path| open(view.join(path), OFlags::PATH).unwrap());
        fs::rename(view.join("a/b"), view.join("a/c")).unwrap();
        fs::rename(view.join("a"), view.join("moved")).unwrap();
        fs::create_dir_all(view.join("a/b")).unwrap();
        (0..1100).for_each(|number| fs::create_dir_all(view.join(format!("{number}/inside"))).unwrap());

        assert_eq!(fs::read(path_of(&file)).unwrap(), b"text");
        fs::write(path_of(&folder).join("new"), "").unwrap();
        assert_eq!(list(view.join("moved/c")), ["file", "new"]);
        assert_empty(view.join("a/b"));
    });
}

#[test]
fn a_file_unlinked_while_open_takes_one_descriptor() {
    run(|sandbox| {
        limit_descriptors();
        User::nobody().run(|| {
            let view = sandbox.volume("lower").mount("");
            let path = view.join("temporary");
            let unlinked = |_| {
                let file = open_rw(&path);
                fs::remove_file(&path).unwrap();
                file
            };
            let files: Vec<File> = (0..900).map(unlinked).collect();

            // It stays within reach once it is closed.
            fs::write(path_of(&files[0]), "text").unwrap();
            let first = open(path_of(&files[0]), OFlags::PATH).unwrap();
            drop(files);
            assert_eq!(fs::read(path_of(&first)).unwrap(), b"text");
        });
    });
}

fn work_and_clear_up(view: &Path) {
    let folder = view.join("work");
    for number in 0..100 {
        let inside = folder.join(number.to_string());
        let (file, long) = (inside.join("file"), inside.join("l".repeat(255)));
        fs::create_dir_all(&inside).unwrap();
        write_synced(&file, "text");
        set_attribute(&file, "user.a", "value").unwrap();
        fs::hard_link(&file, &long).unwrap();
        symlink("file", inside.join("link")).unwrap();
        assert_holds(&long, "text");
        fs::remove_dir(&inside).unwrap_err();
        assert_eq!(list(&inside).len(), 3);
        let _replaced_while_open = File::open(&file).unwrap();
        fs::rename(inside.join("link"), &file).unwrap();
    }
    fs::remove_dir_all(folder).unwrap();
}

#[test]
fn descriptors_return_to_their_level_after_work() {
    run(|sandbox| {
        for user in [User::current(), User::nobody()] {
            let view = user.run(|| sandbox.volume(format!("lower-{}", user.uid)).mount(""));
            let daemon = view.daemon();
            // Sockets come and go with `cryptfs status`.
            let files = || -> Vec<PathBuf> {
                let mut open = daemon.descriptors();
                open.retain(|target| target.is_absolute() && !is_intent_log(target));
                open.sort();
                open
            };
            let level = files();
            assert!(level.iter().any(|target| target == view.lower()), "{level:?}");
            user.run(|| work_and_clear_up(&view));
            eventually_eq(files, level);
        }
    });
}
