//! Stored files that change in place while the kernel's caches are warm.

use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use rustix::io::Errno;
use test_support::*;

use crate::twin::Twins;

/// Changes `FILE` in the far copy, which keeps its file ID, and brings that over in place.
fn change_shows(sandbox: &Sandbox, change: impl FnOnce(&fs::File)) {
    let twins = Twins::with_file(sandbox, "");
    let file = open_rw(twins.far.join(Twins::FILE));
    change(&file);
    file.sync_all().unwrap();
    twins.copy_in_place();
    twins.await_contents(Twins::FILE, &fs::read(twins.far.join(Twins::FILE)).unwrap());
}

fn an_overwritten_file_shows(sandbox: &Sandbox) {
    change_shows(sandbox, |file| file.write_all_at(b"changed", 2 * PAGE as u64).unwrap());
}

fn a_grown_file_shows(sandbox: &Sandbox) {
    change_shows(sandbox, |file| file.write_all_at(&noise(2, 3 * PAGE), Twins::LEN as u64).unwrap());
}

fn a_shrunk_file_shows(sandbox: &Sandbox) {
    change_shows(sandbox, |file| file.set_len(PAGE as u64 + 1).unwrap());
}

fn a_rewritten_file_shows_and_takes_writes_under_its_new_id(sandbox: &Sandbox) {
    let mut twins = Twins::with_file(sandbox, "");
    let mut expected = noise(2, Twins::LEN);
    write_synced(twins.far.join(Twins::FILE), &expected);
    twins.copy_in_place();
    twins.await_contents(Twins::FILE, &expected);
    open_rw(twins.near.join(Twins::FILE)).write_all_at(b"ours", 2 * PAGE as u64).unwrap();
    expected[2 * PAGE..][..4].copy_from_slice(b"ours");
    now_and_after_remount(&mut twins.near, |view| assert_holds(view.join(Twins::FILE), &expected));
}

fn new_modes_and_times_show(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    let stored = twins.near_stored();
    let pairs = [(&*stored, Twins::FILE), (stored.parent().unwrap(), "folder"), (twins.near.lower(), "")];
    for (stored, clear) in pairs {
        let clear = twins.near.join(clear);
        assert_ne!(mode(&clear), "710");
        chmod(stored, 0o710);
        eventually_eq(|| mode(&clear), "710".into());
        let time = SystemTime::UNIX_EPOCH + Duration::new(1_000_000_000, 7);
        fs::File::open(stored).unwrap().set_modified(time).unwrap();
        eventually_eq(|| stat(&clear).modified().unwrap(), time);
    }
}

/// Lets the clock that stamps files move on, so that the next change gets a later time.
fn next_tick() {
    thread::sleep(Duration::from_millis(30));
}

fn a_change_through_mmap_shows_at_the_next_open(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    write_synced(twins.far.join(Twins::FILE), noise(2, Twins::LEN));
    // It stays mapped, so not even a close is reported.
    let mut mapping = map_shared(&open_rw(twins.near_stored()));
    next_tick();
    mapping.copy_from_slice(&fs::read(twins.far_stored()).unwrap());
    assert_holds(twins.near.join(Twins::FILE), noise(2, Twins::LEN));
}

fn a_change_through_a_link_elsewhere_shows_at_the_next_open(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    write_synced(twins.far.join(Twins::FILE), noise(2, 2 * Twins::LEN));
    fs::hard_link(twins.near_stored(), sandbox.join("unwatched")).unwrap();
    next_tick();
    assert_holds(twins.near.join(Twins::FILE), Twins::original());
    fs::write(sandbox.join("unwatched"), fs::read(twins.far_stored()).unwrap()).unwrap();
    assert_holds(twins.near.join(Twins::FILE), noise(2, 2 * Twins::LEN));
}

fn an_earlier_reader_goes_stale(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    let earlier = fs::File::open(twins.near.join(Twins::FILE)).unwrap();
    write_synced(twins.far.join(Twins::FILE), noise(2, 777));
    twins.copy_in_place();
    twins.await_contents(Twins::FILE, &noise(2, 777));
    eventually_eq(|| errno(earlier.read_at(&mut [0; 10], 0)), Some(Errno::STALE));
}

fn a_backup_that_only_reads_disturbs_no_writer(sandbox: &Sandbox) {
    let mut twins = Twins::with_file(sandbox, "");
    let expected = noise(2, 2 * Twins::LEN);
    let writer = open_rw(twins.near.join(Twins::FILE));
    writer.write_all_at(&expected, 0).unwrap();
    fs::read(twins.near_stored()).unwrap();
    // Events come in order: once this shows, the daemon has seen all that the read caused.
    assert!(!twins.near.join("new").exists());
    twins.add(|far| write_synced(far.join("new"), "new"));
    twins.await_contents("new", b"new");
    assert_holds(twins.near.join(Twins::FILE), &expected);
    writer.sync_all().unwrap();
    drop(writer);
    now_and_after_remount(&mut twins.near, |view| assert_holds(view.join(Twins::FILE), &expected));
}

test_as_root_and_user!(
    an_overwritten_file_shows,
    a_grown_file_shows,
    a_shrunk_file_shows,
    a_rewritten_file_shows_and_takes_writes_under_its_new_id,
    new_modes_and_times_show,
    a_change_through_mmap_shows_at_the_next_open,
    a_change_through_a_link_elsewhere_shows_at_the_next_open,
    an_earlier_reader_goes_stale,
    a_backup_that_only_reads_disturbs_no_writer,
);
