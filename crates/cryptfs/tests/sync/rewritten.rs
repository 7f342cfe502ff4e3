//! Files that a sync tool rewrites in place, or gives a new time, while they are open for writing in the view.

use std::fs::{self, File, FileTimes};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use test_support::*;

use crate::machine::*;

/// The stored bytes of a file that holds `contents`.
fn stored_form(machine: &Machine, contents: impl AsRef<[u8]>) -> Vec<u8> {
    machine.put("incoming", contents);
    let stored = fs::read(machine.stored("incoming")).unwrap();
    fs::remove_file(machine.view.join("incoming")).unwrap();
    stored
}

fn appending(machine: &Machine, path: &str, old: impl AsRef<[u8]>) -> File {
    machine.put(path, old);
    File::options().read(true).append(true).open(machine.view.join(path)).unwrap()
}

fn the_copy(machine: &Machine) -> Vec<u8> {
    let copies = list(&machine.view).into_iter().filter(|it| it.to_str().unwrap().contains(".conflict-"));
    let [copy] = &Vec::from_iter(copies)[..] else { panic!("{:?}", list(&machine.view)) };
    fs::read(machine.view.join(copy)).unwrap()
}

fn a_writer_goes_on_and_its_version_is_kept(sandbox: &Sandbox) {
    let mut machine = Machine::new(sandbox, "machine");
    let mut expected = Files::new();
    // One has the size of the file that it overwrites, as a touch would leave it.
    for theirs in ["short", "same size", "a longer version"] {
        for (next, ours) in [("close", "old, ours"), ("write", "old, ours+"), ("wait", "old, ours+")] {
            let (path, incoming) = (format!("{theirs} {next}"), stored_form(&machine, theirs));
            let mut file = appending(&machine, &path, "old");
            file.write_all(b", ours").unwrap();
            let stored = machine.stored(&path);
            // Within one tick of the clock only fanotify can tell, and its event may be too late for the next write.
            std::thread::sleep(Duration::from_millis(12));
            fs::write(stored, incoming).unwrap();
            if next == "wait" {
                eventually_eq(|| fs::read_to_string(machine.view.join(&path)).ok(), Some(theirs.into()));
            }
            if next != "close" {
                file.write_all(b"+").and_then(|()| file.sync_all()).unwrap();
                assert_eq!(file.read_at(&mut [0; 20], 0).unwrap(), ours.len());
            }
            expected.extend([(format!("{path}.conflict"), ours.into()), (path, theirs.into())]);
        }
    }
    machine.await_files(&expected);
    machine.remount();
    assert_eq!(machine.files(), Some(expected));
    assert_eq!(machine.findings().len(), 9);
}

fn a_new_modification_time_alone_disturbs_no_writer(sandbox: &Sandbox) {
    let mut machine = Machine::new(sandbox, "machine");
    let mut expected = Files::new();
    for (path, old) in [("small", "old".into()), ("large", "old".repeat(MIB))] {
        let mut file = appending(&machine, path, &old);
        let stored = File::open(machine.stored(path)).unwrap();
        for round in 0..6 {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(round);
            stored.set_times(FileTimes::new().set_modified(time)).unwrap();
            // Every other write comes before the daemon has read the fanotify event.
            std::thread::sleep(Duration::from_millis(round % 2 * 40));
            file.write_all(b"+").unwrap();
        }
        file.sync_all().unwrap();
        expected.insert(path.into(), old + "++++++");
    }
    machine.remount();
    assert!(machine.files() == Some(expected));
    machine.assert_quiet();
}

test_as_root_and_user!(
    a_writer_goes_on_and_its_version_is_kept,
    a_new_modification_time_alone_disturbs_no_writer
);

#[test]
fn what_was_synced_is_kept_at_once() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let (incoming, mut file) = (stored_form(&machine, "theirs"), appending(&machine, "log", "old"));
        file.write_all(b", ours").and_then(|()| file.sync_all()).unwrap();
        fs::write(machine.stored("log"), incoming).unwrap();
        let expected = files([("log", "theirs"), ("log.conflict", "old, ours")]);
        machine.await_files(&expected);
        machine.kill();
        drop(file);
        let mut copy = machine.twin("copy");
        assert_eq!(copy.files(), Some(expected));
        copy.unmount();
    });
}

#[test]
fn the_pages_of_a_mapping_are_kept() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let incoming = stored_form(&machine, "theirs");
        machine.put("file", "old");
        let mut mapping = map_shared(&open_rw(machine.view.join("file")));
        mapping.copy_from_slice(b"new");
        fs::write(machine.stored("file"), incoming).unwrap();
        eventually_eq(|| fs::read_to_string(machine.view.join("file")).ok(), Some("theirs".into()));
        drop(mapping);
        machine.await_files(&files([("file", "theirs"), ("file.conflict", "new")]));
        machine.unmount();
    });
}

#[test]
fn of_a_large_file_the_written_bytes_are_kept_and_the_rest_cannot_be_read() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let (incoming, old) = (stored_form(&machine, "theirs"), noise(1, MIB));
        machine.put("log", &old);
        machine.remount();
        let mut file = File::options().read(true).append(true).open(machine.view.join("log")).unwrap();
        file.write_all(b"ours").unwrap();
        fs::write(machine.stored("log"), incoming).unwrap();
        file.write_all(b", later").unwrap();
        assert_fails(file.read_at(&mut [0; 10], MIB as u64 / 2), Errno::STALE);
        drop(file);
        machine.remount();
        assert_holds(machine.view.join("log"), "theirs");
        assert_same(
            &the_copy(&machine),
            &[&old[..4096], &vec![0; MIB - 4096], b"ours, later"].concat(),
            "copy",
        );
        assert!(list(&machine.view)[1].to_str().unwrap().ends_with(".incomplete"));
    });
}

#[test]
fn more_than_can_be_kept_is_reported_as_lost() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let stored = stored_by(&view, || drop(File::create(view.join("file")).unwrap()));
        let mut file = open_rw(view.join("file"));
        file.write_all(&noise(1, 3 * MIB)).unwrap();
        File::create(stored).unwrap();
        assert_fails(file.sync_all(), Errno::STALE);
        eventually("status tells", || sandbox.cryptfs().arg("status").succeeds().contains("has rewritten"));
        drop(file);
        view.unmount_after_a_loss();
    });
}

#[test]
fn a_writer_that_has_written_nothing_leaves_no_copy() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let incoming = stored_form(&machine, "theirs");
        machine.put("file", "old");
        machine.remount();
        let file = open_rw(machine.view.join("file"));
        fs::write(machine.stored("file"), incoming).unwrap();
        machine.await_files(&files([("file", "theirs")]));
        drop(file);
        machine.remount();
        assert_eq!(machine.files(), Some(files([("file", "theirs")])));
        machine.assert_quiet();
    });
}

#[test]
fn a_touch_during_a_lock_is_no_loss() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let mut file = appending(&machine, "log", "old");
        file.write_all(b", ours").unwrap();
        let stored = File::open(machine.stored("log")).unwrap();
        machine.cryptfs("lock --force view").succeeds();
        stored.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        std::thread::sleep(Duration::from_millis(60));
        machine.cryptfs("unlock view").succeeds();
        drop(file);
        machine.remount();
        assert_eq!(machine.files(), Some(files([("log", "old, ours")])));
    });
}
