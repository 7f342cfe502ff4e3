//! Files that a sync tool replaces, deletes, rewrites or touches while they are open in the view.

use std::fs::{self, File, FileTimes};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use test_support::*;

use crate::machine::*;

/// Replaces the stored file of `path` with one that holds `text`, through a temporary name.
fn replace(machine: &Machine, path: &str, text: &str, before: impl FnOnce(&std::path::Path)) {
    let (source, stored) = (format!("for-{path}"), machine.stored(path));
    machine.put(&source, text);
    fs::copy(machine.stored(&source), stored.with_file_name(".incoming")).unwrap();
    fs::remove_file(machine.view.join(source)).unwrap();
    before(&stored);
    fs::rename(stored.with_file_name(".incoming"), stored).unwrap();
}

fn written(machine: &Machine, path: &str) -> File {
    machine.put(path, "old");
    let mut file = File::options().append(true).open(machine.view.join(path)).unwrap();
    file.write_all(b", ours").unwrap();
    file
}

fn what_is_written_to_a_replaced_or_deleted_file_is_kept(sandbox: &Sandbox) {
    let mut machine = Machine::new(sandbox, "machine");
    let long = longest("l");
    let paths = ["replaced.txt", "versioned", "deleted", "gone/deep/orphan", &long, "moved"];
    let mut open = paths.map(|path| written(&machine, path));
    set_attribute(machine.view.join("replaced.txt"), "user.colour", "red").unwrap();
    chmod(machine.view.join("replaced.txt"), 0o640);
    replace(&machine, "replaced.txt", "theirs", |_| {});
    fs::create_dir(machine.lower.join(".stversions")).unwrap();
    replace(&machine, "versioned", "theirs", |old| {
        fs::rename(old, machine.lower.join(".stversions/old")).unwrap()
    });
    fs::remove_file(machine.stored("deleted")).unwrap();
    fs::remove_dir_all(machine.stored("gone")).unwrap();
    let stored = machine.stored(&long);
    [stored.with_extension("name"), stored].iter().for_each(|it| fs::remove_file(it).unwrap());
    // The tool has seen the conflict itself, so there is nothing to keep.
    replace(&machine, "moved", "theirs", |old| {
        fs::rename(old, crate::conflict_names::SYNCTHING.of(old)).unwrap()
    });
    eventually("the tool's copy shows", || {
        machine.files().is_some_and(|it| it.contains_key("moved.conflict"))
    });

    open.iter_mut().for_each(|file| file.write_all(b", later").unwrap());
    drop(open);
    let ours = "old, ours, later";
    let expected = files([
        ("replaced.txt", "theirs"),
        ("replaced.conflict.txt", ours),
        ("versioned", "theirs"),
        ("versioned.conflict", ours),
        ("deleted.conflict", ours),
        ("orphan.conflict", ours),
        (&longest_copy("l"), ours),
        ("moved", "theirs"),
        ("moved.conflict", ours),
    ]);
    machine.await_files(&expected);
    machine.remount();
    assert_eq!(machine.files(), Some(expected));
    let copy = |of: &str| {
        machine.view.join(list(&machine.view).iter().find(|it| it.to_str().unwrap().starts_with(of)).unwrap())
    };
    assert_eq!(attribute(copy("replaced.conflict"), "user.colour").unwrap(), b"red");
    assert_eq!([mode(copy("replaced.conflict")), mode(copy("orphan"))], ["640", "600"]);
    let log = machine.log();
    assert!(log.len() == 5 && log.iter().all(|line| line.contains("kept as a conflict copy")), "{log:#?}");
    assert!(!log.concat().contains("orphan"), "a clear name is in the log");
    assert_eq!(machine.findings().len(), 6);
}

fn a_synced_write_to_a_replaced_file_survives_a_killed_daemon(sandbox: &Sandbox) {
    for (name, flags) in [("watched", ""), ("shared", "-o shared")] {
        let mut machine = Machine::unmounted(sandbox, name);
        machine.mount(flags);
        let mut file = written(&machine, "log");
        replace(&machine, "log", "theirs", |_| {});
        for text in [", one", ", two"] {
            file.write_all(text.as_bytes()).unwrap();
            file.sync_all().unwrap();
        }
        machine.kill();
        drop(file);
        let mut copy = machine.twin(&format!("{name}-copy"));
        assert_eq!(copy.files(), Some(files([("log", "theirs"), ("log.conflict", "old, ours, one, two")])));
        copy.unmount();
    }
}

test_as_root_and_user!(
    what_is_written_to_a_replaced_or_deleted_file_is_kept,
    a_synced_write_to_a_replaced_file_survives_a_killed_daemon,
);

#[test]
fn a_replaced_file_is_kept_before_a_forced_lock_and_a_lack_of_room_fails_its_fsync() {
    run(|sandbox| {
        sandbox.tmpfs("machine", 4);
        let machine = Machine::new(sandbox, "machine");
        let large = open_rw(machine.view.join("large"));
        large.write_all_at(&noise(1, 5 * MIB / 2), 0).unwrap();
        fs::remove_file(machine.stored("large")).unwrap();
        assert_fails(large.sync_all(), Errno::NOSPC);
        // A hole costs the copy nothing.
        large.set_len(0).unwrap();
        large.write_all_at(b"end", 8 * MIB as u64).unwrap();
        machine.cryptfs("lock --force view").succeeds();
        drop(large);
        machine.cryptfs("unlock view").succeeds();
        let [copy] = &list(&machine.view)[..] else { panic!("{:?}", list(&machine.view)) };
        assert_holds(machine.view.join(copy), [&vec![0; 8 * MIB][..], b"end"].concat());
    });
}

#[test]
fn a_writer_whose_folder_goes_to_the_trash_is_kept_and_one_whose_folder_is_renamed_goes_on() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let mut open = ["trashed/deep/first", "renamed/deep/second"].map(|path| written(&machine, path));
        fs::create_dir(machine.view.join("new")).unwrap();
        let new = machine.stored("new");
        fs::rename(machine.stored("renamed"), &new).unwrap();
        fs::create_dir(machine.lower.join(".trash")).unwrap();
        fs::rename(machine.stored("trashed"), machine.lower.join(".trash/old")).unwrap();
        eventually("the watch has told", || !machine.view.join("trashed").exists());
        machine.await_files(&files([("new/deep/second", "old, ours")]));
        open.iter_mut().for_each(|file| file.write_all(b", later").unwrap());
        drop(open);
        machine.remount();
        let ours = "old, ours, later";
        assert_eq!(machine.files(), Some(files([("first.conflict", ours), ("new/deep/second", ours)])));
    });
}

#[test]
fn no_copy_is_made_of_what_was_not_written_or_was_removed_through_the_view() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        machine.put("idle", "old");
        machine.remount();
        let idle = open_rw(machine.view.join("idle"));
        replace(&machine, "idle", "theirs", |_| {});
        let open = ["unlinked", "overwritten", "renamed", "linked"].map(|path| written(&machine, path));
        let at = |name| machine.view.join(name);
        fs::remove_file(at("unlinked")).unwrap();
        fs::rename(at("renamed"), at("overwritten")).unwrap();
        fs::hard_link(at("linked"), at("link")).unwrap();
        fs::remove_file(at("linked")).unwrap();
        open.into_iter().chain([idle]).for_each(|file| file.sync_all().unwrap());
        machine.remount();
        let expected = files([("idle", "theirs"), ("overwritten", "old, ours"), ("link", "old, ours")]);
        assert_eq!(machine.files(), Some(expected));
        machine.assert_quiet();
    });
}

fn both_times(seconds: u64) -> FileTimes {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    FileTimes::new().set_accessed(time).set_modified(time)
}

#[test]
fn a_touch_disturbs_no_open_file() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        machine.put("read", "text");
        let (reader, mut writer) =
            (File::open(machine.view.join("read")).unwrap(), written(&machine, "file"));
        let stored = ["read", "file"].map(|path| File::open(machine.stored(path)).unwrap());
        for round in 1..=10 {
            stored.iter().for_each(|file| file.set_times(both_times(round)).unwrap());
            // Every other write comes before the daemon has read the fanotify event.
            std::thread::sleep(Duration::from_millis(round % 2 * 40));
            writer.write_all(b"+").and_then(|()| writer.sync_data()).unwrap();
            reader.read_exact_at(&mut [0; 4], 0).unwrap();
        }
        drop((reader, writer));
        let modified = || fs::metadata(machine.view.join("read")).and_then(|it| it.modified()).ok();
        eventually_eq(modified, Some(SystemTime::UNIX_EPOCH + Duration::from_secs(10)));
        machine.remount();
        assert_eq!(machine.files(), Some(files([("read", "text"), ("file", "old, ours++++++++++")])));
        machine.assert_quiet();
    });
}

#[test]
fn a_file_opens_by_its_path_right_after_a_write_in_place() {
    run(|sandbox| {
        let machine = Machine::new(sandbox, "machine");
        let versions = [1, 2].map(|length| {
            machine.put("file", "x".repeat(length));
            fs::read(machine.stored("file")).unwrap()
        });
        let stored = open_rw(machine.stored("file"));
        for round in 0..300 {
            stored.write_all_at(&versions[round % 2], 0).unwrap();
            stored.set_len(versions[round % 2].len() as u64).unwrap();
            assert_holds(machine.view.join("file"), "x".repeat(1 + round % 2));
        }
    });
}

#[test]
fn a_hard_link_in_a_folder_that_the_kernel_has_forgotten_gets_no_copy() {
    run(|sandbox| {
        let machine = Machine::new(sandbox, "machine");
        let mut file = written(&machine, "first/file");
        fs::create_dir(machine.view.join("second")).unwrap();
        fs::hard_link(machine.view.join("first/file"), machine.view.join("second/file")).unwrap();
        fs::remove_file(machine.view.join("first/file")).unwrap();
        sandbox.command("mount").args(["-i", "-o", "remount"]).arg(machine.view.join(".")).succeeds();
        file.write_all(b", later").unwrap();
        file.sync_all().unwrap();
        assert_eq!(list(&machine.view), ["first", "second"]);
    });
}

#[test]
fn work_that_races_with_itself_in_shared_mode_gets_no_copy() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("shared");
        std::thread::scope(|scope| {
            for seed in 0..5 {
                let (view, mut random) = (&view, fastrand::Rng::with_seed(seed));
                scope.spawn(move || {
                    for _ in 0..300 {
                        let [from, to] = [(); 2].map(|()| view.join(random.u8(..3).to_string()));
                        // Either may lose its race.
                        let _ = if random.bool() { fs::write(from, "text") } else { fs::rename(from, to) };
                    }
                });
            }
        });
        assert!((1..=3).contains(&list(&view).len()) && list(&view).iter().all(|name| name.len() == 1));
    });
}
