//! What backups see of changes, and what a careless copy keeps.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::time::{ClockId, clock_gettime};
use test_support::*;

use crate::machine::*;

const STORED_PAGE: usize = 4096;

type Change<'a> = &'a dyn Fn(&File);

#[test]
fn writing_one_byte_changes_one_stored_page() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        // The kernel's page 84 lies in three stored ones.
        let three = 84 * 4096;
        assert_eq!((three + 4095) / PAGE - three / PAGE, 2);
        let mut expected = noise(1, MIB);
        machine.put("file", &expected);
        let (path, stored) = (machine.view.join("file"), machine.stored("file"));
        // Read in one go, so that the kernel may use large folios.
        machine.remount();
        assert_holds(&path, &expected);
        let changed_by = |what: &str, most: usize, change: &dyn Fn(&File)| {
            let (before, file) = (fs::read(&stored).unwrap(), open_rw(&path));
            change(&file);
            file.sync_all().unwrap();
            let after = fs::read(&stored).unwrap();
            let mut old = before.chunks_exact(STORED_PAGE);
            let changed = after.chunks_exact(STORED_PAGE).filter(|&page| old.next() != Some(page)).count();
            assert!((1..=most).contains(&changed), "{what} changed {changed} pages");
        };
        for at in [0, PAGE - 1, PAGE, 4096, three, three + 2000, three + 4095, MIB / 2, MIB - 1] {
            changed_by(&format!("a write at {at}"), 1, &|file| file.write_all_at(&[0], at as u64).unwrap());
            changed_by(&format!("a mapping at {at}"), 3, &|file| map_shared(file)[at] = 7);
            expected[at] = 7;
        }
        machine.remount();
        assert_holds(&path, &expected);

        expected.truncate(86 * PAGE);
        open_rw(&path).set_len(expected.len() as u64).unwrap();
        changed_by("an append", 2, &|file| file.write_all_at(&[7], 86 * PAGE as u64).unwrap());
        expected.push(7);
        machine.remount();
        assert_holds(&path, &expected);
    });
}

#[test]
fn renaming_a_folder_changes_nothing_in_it() {
    run(|sandbox| {
        let machine = Machine::new(sandbox, "machine");
        for path in ["old/file", "old/deep/file", &format!("old/{}", longest("l")), "other/file"] {
            machine.put(path, "text");
        }
        let state = |folder: &str| {
            let top = machine.stored(folder);
            let of = |path: &Path| {
                (stat(path).ino(), stat(path).ctime(), stat(path).ctime_nsec(), fs::read(path).ok())
            };
            Vec::from_iter(walk(&top).into_iter().map(|path| (of(&top.join(&path)), path)))
        };
        machine.cryptfs("sync view").succeeds();
        let (before, new) = (state("old"), format!("other/{}", longest("n")));
        fs::rename(machine.view.join("old"), machine.view.join(&new)).unwrap();
        assert_holds(machine.view.join(&new).join("deep/file"), "text");
        assert!(before.len() == 5 && before == state(&new));
    });
}

#[test]
fn size_and_time_show_every_change_that_they_show_in_clear_files() {
    run(|sandbox| {
        let machine = Machine::new(sandbox, "machine");
        let paths = [sandbox.join("clear"), machine.view.join("file")];
        paths.iter().for_each(|path| fs::write(path, noise(1, 3 * PAGE)).unwrap());
        let backed_up = [paths[0].clone(), machine.stored("file")];
        let look = || backed_up.each_ref().map(|path| (stat(path).len(), stat(path).modified().unwrap()));
        let resize_in_no_time = |file: &File, size: usize| {
            let time = file.metadata().unwrap().modified().unwrap();
            file.set_len(size as u64).and_then(|()| file.set_modified(time)).unwrap();
        };
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let changes: [(&str, Change); 9] = [
            ("a write", &|file| file.write_all_at(b"x", 5).unwrap()),
            ("another", &|file| file.write_all_at(b"y", 5).unwrap()),
            ("a mapping", &|file| map_shared(file)[7] ^= 1),
            ("a hole", &|file| fallocate(file, punch, 100, 2 * PAGE as u64).unwrap()),
            ("a rewrite", &|file| {
                file.set_len(0).and_then(|()| file.write_all_at(&noise(2, 3 * PAGE), 0)).unwrap()
            }),
            ("one byte more", &|file| resize_in_no_time(file, 3 * PAGE + 1)),
            ("and one more", &|file| resize_in_no_time(file, 3 * PAGE + 2)),
            ("one page less", &|file| resize_in_no_time(file, 2 * PAGE + 2)),
            ("back", &|file| resize_in_no_time(file, 3 * PAGE)),
        ];
        let mut seen = 0;
        for (what, change) in changes.iter().cycle().take(5 * changes.len()) {
            // The kernel stamps a view's files by its coarse clock.
            let tick = || UNIX_EPOCH + Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap();
            let before = look();
            while tick() <= before[1].1 {
                std::thread::sleep(Duration::from_millis(1));
            }
            paths.iter().for_each(|path| change(&open_rw(path)));
            let after = look();
            seen += usize::from(before[0] != after[0]);
            assert!(before[0] == after[0] || before[1] != after[1], "a backup misses {what}: {after:?}");
        }
        assert!(seen >= 30);
        let time = stat(&paths[1]).modified().unwrap();
        assert_eq!(look()[1].1, time);
    });
}

#[test]
fn the_stored_time_is_never_ahead_of_the_stored_contents() {
    run(|sandbox| {
        let machine = Machine::new(sandbox, "machine");
        machine.put("file", "old");
        let (path, stored) = (machine.view.join("file"), machine.stored("file"));
        let look = || (stat(&stored).modified().unwrap(), fs::read(&stored).unwrap());
        let (before, file) = (look(), open_rw(&path));
        std::thread::sleep(Duration::from_millis(20));
        file.write_all_at(b"new", 0).unwrap();
        // Each of these makes the kernel send the file's times.
        set_attribute(&path, "user.colour", "red").unwrap();
        let during = look();
        assert_eq!(during.0 == before.0, during.1 == before.1);
        drop(file);
        fs::hard_link(&path, machine.view.join("link")).unwrap();
        assert_eq!(look().0, stat(&path).modified().unwrap());
        assert!(look().0 > before.0);
    });
}

#[test]
fn a_copy_that_fills_holes_and_drops_attributes_and_hard_links_opens() {
    run(|sandbox| {
        require_tool("rsync");
        let machine = Machine::new(sandbox, "machine");
        let at = |name| machine.view.join(name);
        machine.put("file", "text");
        set_attribute(at("file"), "user.colour", "red").unwrap();
        fs::hard_link(at("file"), at("link")).unwrap();
        symlink("file", at("symlink")).unwrap();
        open_rw(at("sparse")).write_all_at(b"end", MIB as u64).unwrap();
        for (name, command) in [("cp", "cp -RT --sparse=never --reflink=never"), ("rsync", "rsync -rl")] {
            let mut copy = machine.copied_by(command, name);
            assert_eq!(copy.findings(), ["allocated-zeros sparse"]);
            copy.mount("");
            let at = |name| copy.view.join(name);
            assert_holds(at("sparse"), [&vec![0; MIB][..], b"end"].concat());
            assert_eq!(attribute_names(at("file")), [""; 0]);
            open_rw(at("link")).write_all_at(b"n", 0).unwrap();
            assert_eq!(["symlink", "link"].map(|it| fs::read_to_string(at(it)).unwrap()), ["text", "next"]);
            open_rw(at("sparse")).write_all_at(b"middle", MIB as u64 / 2).unwrap();
            copy.unmount();
            assert_eq!((copy.findings(), copy.log()), (vec!["allocated-zeros sparse".into()], vec![]));
        }
    });
}
