//! Entries that come, go and move in the lower folder while the kernel's caches are warm.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use rustix::io::Errno;
use test_support::*;

use crate::twin::Twins;

#[track_caller]
fn await_listing(folder: &Path, expected: &[&str]) {
    eventually_eq(|| list(folder), expected.iter().map(Into::into).collect());
}

#[track_caller]
fn await_absence(path: &Path) {
    eventually_eq(|| errno(fs::symlink_metadata(path)), Some(Errno::NOENT));
}

/// Without this, the other tests would pass on a mount that merely caches nothing.
fn the_kernel_answers_from_its_cache(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    let look = || [Twins::FILE, "absent"].map(|name| errno(fs::metadata(twins.near.join(name))));
    look();
    // Longer than anything is cached in shared mode.
    thread::sleep(Duration::from_millis(1500));
    thread::scope(|scope| {
        let _paused = twins.near.daemon().pause();
        let looker = scope.spawn(look);
        eventually("the kernel answers without the daemon", || looker.is_finished());
        assert_eq!(looker.join().unwrap(), [None, Some(Errno::NOENT)]);
    });
}

fn a_new_file_replaces_a_cached_absence(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    for name in ["new", "folder/new"] {
        assert!(!twins.near.join(name).exists());
        twins.add(|far| write_synced(far.join(name), noise(2, 3 * PAGE)));
        twins.await_contents(name, &noise(2, 3 * PAGE));
    }
    await_listing(&twins.near, &["folder", "new"]);
    await_listing(&twins.near.join("folder"), &["file", "new"]);
}

fn a_long_name_shows_whichever_of_its_parts_comes_first(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    let names = ["l".repeat(255), "m".repeat(255)];
    for (index, name) in names.iter().enumerate() {
        let mut parts = added_by(twins.far.lower(), || write_synced(twins.far.join(name), "long"));
        parts.rotate_left(index);
        for part in parts {
            // Caches whatever the view makes of the parts so far.
            let _ = (twins.near.join(name).exists(), list(&twins.near));
            twins.copy(&[part]);
            thread::sleep(Duration::from_millis(100));
        }
        twins.await_contents(name, b"long");
    }
    await_listing(&twins.near, &["folder", &names[0], &names[1]]);
}

fn a_new_folder_shows_and_is_watched_in_turn(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    assert!(!twins.near.join("new").exists());
    twins.add(|far| fs::create_dir_all(far.join("new/deep")).unwrap());
    eventually("the folders show", || twins.near.join("new/deep").is_dir());
    assert_empty(twins.near.join("new/deep"));
    assert!(!twins.near.join("new/deep/file").exists());
    twins.add(|far| write_synced(far.join("new/deep/file"), "text"));
    twins.await_contents("new/deep/file", b"text");
    await_listing(&twins.near.join("new/deep"), &["file"]);
}

fn a_file_from_a_folder_with_another_id_shows(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    // A folder that was filled under another name gives its entries another folder ID.
    let made = added_by(twins.far.lower(), || {
        fs::create_dir(twins.far.join("elsewhere")).unwrap();
        write_synced(twins.far.join("elsewhere/merged"), "text");
    });
    assert!(!twins.near.join("folder/merged").exists());
    let target = twins.near_stored().with_file_name(made[1].file_name().unwrap());
    fs::copy(twins.far.lower().join(&made[1]), target).unwrap();
    twins.await_contents("folder/merged", b"text");
    await_listing(&twins.near.join("folder"), &["file", "merged"]);
}

fn a_file_replaced_by_rename_shows_while_old_readers_keep_the_old_one(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    let old = fs::File::open(twins.near.join(Twins::FILE)).unwrap();
    write_synced(twins.far.join(Twins::FILE), noise(2, 777));
    twins.copy_by_rename();
    twins.await_contents(Twins::FILE, &noise(2, 777));
    let mut found = Vec::new();
    std::io::Read::read_to_end(&mut &old, &mut found).unwrap();
    assert_same(&found, &Twins::original(), "the replaced file");
}

fn a_renamed_folder_moves(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    assert!(!twins.near.join("moved").exists());
    let moved = added_by(twins.far.lower(), || {
        fs::rename(twins.far.join("folder"), twins.far.join("moved")).unwrap();
    });
    fs::rename(twins.near_stored().parent().unwrap(), twins.near.lower().join(&moved[0])).unwrap();
    await_absence(&twins.near.join("folder"));
    twins.await_contents("moved/file", &Twins::original());
    await_listing(&twins.near, &["moved"]);
}

fn deleted_files_and_folders_go(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    fs::remove_file(twins.near_stored()).unwrap();
    await_absence(&twins.near.join(Twins::FILE));
    await_listing(&twins.near.join("folder"), &[]);
    fs::remove_dir(twins.near_stored().parent().unwrap()).unwrap();
    await_absence(&twins.near.join("folder"));
    await_listing(&twins.near, &[]);
}

fn changes_show_after_the_event_queue_overflowed(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "");
    let doomed = twins.add(|far| write_synced(far.join("doomed"), "doomed"));
    twins.await_contents("doomed", b"doomed");
    await_listing(&twins.near, &["doomed", "folder"]);
    assert!(!twins.near.join("folder/new").exists());
    write_synced(twins.far.join(Twins::FILE), noise(2, 777));

    let limit = fs::read_to_string("/proc/sys/fs/fanotify/max_queued_events");
    let limit: usize = limit.map_or(16_384, |text| text.trim().parse().unwrap());
    let paused = twins.near.daemon().pause();
    // Each under a new name, since the kernel merges events for the same one.
    let litter = |number: usize| twins.near.lower().join(format!("._{number}"));
    fs::write(litter(0), "").unwrap();
    (0..limit + 1000).for_each(|number| fs::rename(litter(number), litter(number + 1)).unwrap());
    // The queue is full by now, so the daemon is told of none of these.
    twins.add(|far| write_synced(far.join("folder/new"), "new"));
    twins.copy_in_place();
    fs::remove_file(twins.near.lower().join(&doomed[0])).unwrap();
    drop(paused);

    await_absence(&twins.near.join("doomed"));
    twins.await_contents("folder/new", b"new");
    twins.await_contents(Twins::FILE, &noise(2, 777));
    await_listing(&twins.near, &["folder"]);
    await_listing(&twins.near.join("folder"), &["file", "new"]);

    fs::remove_file(twins.near_stored()).unwrap();
    await_absence(&twins.near.join(Twins::FILE));
}

test_as_root_and_user!(
    the_kernel_answers_from_its_cache,
    a_new_file_replaces_a_cached_absence,
    a_long_name_shows_whichever_of_its_parts_comes_first,
    a_new_folder_shows_and_is_watched_in_turn,
    a_file_from_a_folder_with_another_id_shows,
    a_file_replaced_by_rename_shows_while_old_readers_keep_the_old_one,
    a_renamed_folder_moves,
    deleted_files_and_folders_go,
    changes_show_after_the_event_queue_overflowed,
);
