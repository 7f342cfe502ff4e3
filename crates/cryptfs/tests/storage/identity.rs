//! Views on storage whose inode numbers repeat or change.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::read_to_string;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use test_support::{Quirks, Run, names_in, run};

use crate::cryptfs;

fn one_number(number: u64) -> Quirks {
    Quirks { one_number: Some(number), ..Quirks::default() }
}

#[test]
fn open_files_with_one_number_stay_apart_through_renames() {
    run(|sandbox| {
        // 1 is also the root's node in FUSE.
        for number in [0, 1, 7] {
            let storage = one_number(number).mount(sandbox, &format!("odd-{number}"));
            let mut view = sandbox.volume(storage.join("lower")).mount("");
            fs::create_dir_all(view.join("folder/inner")).unwrap();
            let files = ["a", "b", "folder/a"].map(|name| File::create_new(view.join(name)).unwrap());
            fs::rename(view.join("b"), view.join("a")).unwrap();
            fs::rename(view.join("folder"), view.join("b")).unwrap();
            for (file, text) in files.iter().zip(["replaced", "second", "third"]) {
                file.write_all_at(text.as_bytes(), 0).unwrap();
            }
            assert_eq!(read_to_string(&files[0]).unwrap(), "replaced");
            drop(files);
            for _ in 0..2 {
                assert_eq!(
                    ["a", "b/a"].map(|name| fs::read_to_string(view.join(name)).unwrap()),
                    ["second", "third"]
                );
                let numbers =
                    ["", "a", "b", "b/a", "b/inner"].map(|name| view.join(name).metadata().unwrap().ino());
                assert_eq!(HashSet::from(numbers).len(), numbers.len(), "{numbers:?}");
                view.remount();
            }
        }
    });
}

#[test]
fn hard_links_share_a_cache_and_their_namesakes_do_not() {
    run(|sandbox| {
        let storage = one_number(7).mount(sandbox, "odd");
        let mut view = sandbox.volume(storage.join("lower")).mount("");
        for name in ["a", "b"] {
            fs::write(view.join(name), name).unwrap();
            fs::hard_link(view.join(name), view.join(format!("{name}2"))).unwrap();
        }
        view.remount();
        let [a, b, a2, b2] = ["a", "b", "a2", "b2"]
            .map(|name| File::options().read(true).write(true).open(view.join(name)).unwrap());
        let byte_of = |file: &File| {
            let mut byte = [0];
            file.read_exact_at(&mut byte, 0).map(|()| byte[0]).unwrap()
        };
        assert_eq!([&a, &b, &a2, &b2].map(byte_of), *b"abab");
        a.write_all_at(b"A", 0).unwrap();
        assert_eq!([&a, &b, &a2, &b2].map(byte_of), *b"AbAb");
    });
}

#[test]
fn a_new_file_is_not_the_open_one_that_another_machine_deleted() {
    run(|sandbox| {
        let storage = one_number(7).mount(sandbox, "odd");
        let mut view = sandbox.volume(storage.join("lower")).mount("");
        let old = File::create_new(view.join("file")).unwrap();
        let lower = storage.backing.join("lower");
        let stored = names_in(&lower).into_iter().find(|name| !name.starts_with("cryptfs.toml"));
        fs::remove_file(lower.join(stored.unwrap())).unwrap();
        test_support::eventually_eq(|| view.join("file").exists(), false);
        fs::write(view.join("file"), "new").unwrap();
        old.write_all_at(b"old", 0).unwrap();
        drop(old);
        view.remount();
        assert_eq!(fs::read(view.join("file")).unwrap(), b"new");
    });
}

#[test]
fn a_program_stays_in_a_folder_that_gets_another_number() {
    run(|sandbox| {
        let storage = Quirks::default().mount(sandbox, "odd");
        let (lower, view) = (storage.join("lower"), sandbox.folder("view"));
        sandbox.volume(&lower);
        // With so few descriptors, the daemon holds 8 folders.
        let mut mount = sandbox.command("prlimit");
        mount.arg("--nofile=64").arg(sandbox.binary()).args(cryptfs(sandbox, "mount", &lower).get_args());
        mount.arg(&view).succeeds();
        fs::create_dir(view.join("work")).unwrap();
        fs::write(view.join("work/file"), "text").unwrap();
        let work = File::open(view.join("work")).unwrap();
        (0..10).for_each(|number| fs::create_dir_all(view.join(format!("{number}/inner"))).unwrap());
        let number = work.metadata().unwrap().ino();

        storage.renumber();
        let file = rustix::fs::openat(&work, "file", OFlags::RDONLY, Mode::empty()).unwrap();
        assert_eq!(read_to_string(File::from(file)).unwrap(), "text");
        // Until the kernel looks the name up again.
        sleep(Duration::from_millis(1100));
        assert_eq!(view.join("work").metadata().unwrap().ino(), number);
    });
}

#[test]
fn two_volumes_whose_folders_have_one_number_are_two() {
    run(|sandbox| {
        let storage = one_number(7).mount(sandbox, "odd");
        let (one, other) = (sandbox.volume(storage.join("one")), sandbox.volume(storage.join("other")));
        let view = one.mount_at(sandbox.folder(storage.join("view")), "");
        fs::write(view.join("file"), "text").unwrap();
        cryptfs(sandbox, "rekey", other.lower()).succeeds();
        let seen = cryptfs(sandbox, "run", other.lower()).args(["--", "ls"]).arg(other.lower()).succeeds();
        assert_eq!(seen, "");
    });
}
