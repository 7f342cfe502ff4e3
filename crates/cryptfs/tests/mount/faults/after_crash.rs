//! The intent log: what a crash has left is mended where it happened, and nothing else is.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::io::Errno;
use test_support::*;

use super::incomplete::outcome;
use super::{STORED_PAGE, failing_pages, put_page};

/// Leaves the view unmounted, and its log behind.
fn crash(view: &mut View) {
    view.daemon().kill();
    let _ = rustix::mount::unmount(&**view, rustix::mount::UnmountFlags::DETACH);
}

/// As if these pages had not reached the disk.
fn lose(stored: &Path, pages: std::ops::Range<usize>) {
    let time = stat(stored).modified().unwrap();
    pages.for_each(|index| put_page(stored, index, &[0; STORED_PAGE]));
    open_rw(stored).set_modified(time).unwrap();
}

#[test]
fn a_log_stands_from_the_first_write_to_the_last_sync_and_nothing_shows_it() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        fs::create_dir(view.join("folder")).unwrap();
        let time = UNIX_EPOCH + Duration::from_secs(1 << 30);
        File::open(&*view).unwrap().set_times(FileTimes::new().set_modified(time)).unwrap();
        assert_eq!(intent_logs(view.lower()).len(), 0);
        write_synced(view.join("folder/file"), "text");
        assert_eq!(intent_logs(view.lower()).len(), 1);
        assert_eq!(list(&*view), ["folder"]);
        assert_eq!(outcome(sandbox, &["check", "lower"]).0, 0);

        sandbox.cryptfs().arg("lock").arg(&*view).succeeds();
        assert_eq!(intent_logs(view.lower()).len(), 0);
        assert_eq!(outcome(sandbox, &["unlock", view.to_str().unwrap()]).0, 0);
        assert_holds(view.join("folder/file"), "text");
        assert_eq!(intent_logs(view.lower()).len(), 0);
        write_synced(view.join("folder/file"), "more");
        assert_eq!(intent_logs(view.lower()).len(), 1);
        view.unmount();
        assert_eq!(intent_logs(view.lower()).len(), 0);
        assert_eq!(stat(view.lower()).modified().unwrap(), time);
    });
}

#[test]
fn after_a_power_cut_files_are_short_and_rsync_copies_them_again() {
    run(|sandbox| {
        let disk = sandbox.ext4("disk", 32);
        let view = sandbox.volume(disk.join("lower")).mount("");
        rustix::fs::syncfs(File::open(&disk).unwrap()).unwrap();
        let source = sandbox.folder("source");
        for number in 1..=20 {
            fs::write(source.join(number.to_string()), noise(number, number as usize * 3000)).unwrap();
            chmod(source.join(number.to_string()), 0o444);
        }
        let copy = |to: &Path| sandbox.command("rsync").arg("-a").arg(&source).arg(to).succeeds();
        copy(&view);
        // This commits the journal, and with it the names and sizes.
        write_synced(disk.join("commit"), "x");
        let device = sandbox.command("findmnt").args(["-no", "SOURCE"]).arg(&disk).succeeds();
        let image = sandbox.command("losetup").args(["-nO", "BACK-FILE", device.trim()]).succeeds();
        let (cut, after) = (sandbox.join("cut.img"), sandbox.folder("after"));
        sandbox.command("cp").arg(image.trim()).arg(&cut).succeeds();
        sandbox.command("mount").arg("-oloop").arg(&cut).arg(&after).succeeds();

        let volume = Volume::at(sandbox, after.join("lower"));
        assert_eq!(intent_logs(volume.lower()).len(), 1);
        let mut view = volume.mount_at(sandbox.folder("view after"), "");
        assert_eq!(intent_logs(volume.lower()).len(), 0);
        for name in list(view.join("source")).iter().filter(|name| source.join(name).exists()) {
            let found = fs::read(view.join("source").join(name)).unwrap();
            assert!(fs::read(source.join(name)).unwrap().starts_with(&found), "{name:?}");
        }
        copy(&view);
        for name in list(&source) {
            assert_holds(view.join("source").join(&name), fs::read(source.join(&name)).unwrap());
        }
        view.unmount();
        assert_eq!(outcome(sandbox, &["check", "after/lower"]).0, 0);
    });
}

#[test]
fn lost_pages_read_without_a_change_until_a_writable_mount_mends_them() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let bytes = noise(1, 9 * PAGE);
        let [end, inner] =
            ["end", "inner"].map(|it| stored_by(&view, || write_synced(view.join(it), &bytes)));
        crash(&mut view);
        lose(&end, 4..9);
        lose(&inner, 2..4);
        let (time, mut holed) = (stat(&inner).modified().unwrap(), bytes.clone());
        holed[2 * PAGE..4 * PAGE].fill(0);

        let mut reading = view.volume().mount_at(sandbox.folder("reading"), "ro");
        assert_holds(reading.join("inner"), &holed);
        sandbox.command("cp").arg(reading.join("end")).arg("copied").succeeds();
        assert_holds(sandbox.join("copied"), &bytes[..4 * PAGE]);
        assert_same(&fs::read(reading.join("end")).unwrap(), &bytes[..4 * PAGE], "end");
        reading.unmount();
        let mut strict = view.volume().mount_at(sandbox.folder("strict"), "strict");
        assert_fails(fs::read(strict.join("end")), Errno::IO);
        strict.unmount();
        assert_eq!((stat(&inner).modified().unwrap(), intent_logs(view.lower()).len()), (time, 1));

        let mut view = view.volume().mount_at(sandbox.folder("writing"), "");
        assert_holds(view.join("end"), &bytes[..4 * PAGE]);
        assert_holds(view.join("inner"), &holed);
        assert!(stat(view.join("inner")).modified().unwrap() + Duration::from_secs(1) < time);
        view.unmount();
        assert_eq!(outcome(sandbox, &["check", "lower"]).0, 0);
    });
}

#[test]
fn a_copy_of_a_log_excuses_nothing() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        let stored = stored_by(&view, || write_synced(view.join("file"), noise(1, 9 * PAGE)));
        let copy = view.volume().copy_to("copy");
        let arriving = copy.lower().join(stored.file_name().unwrap());
        lose(&arriving, 4..9);
        let before = fs::read(&arriving).unwrap();
        let mut other = copy.mount_at(sandbox.folder("other"), "");
        assert_fails(fs::read(other.join("file")), Errno::IO);
        other.unmount();
        assert!(fs::read(&arriving).unwrap() == before && intent_logs(copy.lower()).len() == 1);
    });
}

#[test]
fn a_file_that_arrived_in_part_is_not_taken_for_the_crash_of_a_mount_that_never_wrote_it() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let stored = stored_by(&view, || write_synced(view.join("arriving"), noise(1, 9 * PAGE)));
        view.remount();
        write_synced(view.join("other"), "text");
        open_rw(&stored).set_len(4 * STORED_PAGE as u64 + 10).unwrap();
        crash(&mut view);
        let view = view.volume().mount_at(sandbox.folder("after"), "");
        assert_fails(fs::read(view.join("arriving")), Errno::IO);
        assert_eq!((stat(&stored).len(), intent_logs(view.lower()).len()), (4 * STORED_PAGE as u64 + 10, 0));
    });
}

#[test]
fn a_crash_does_not_seal_the_older_damage_of_files_that_were_written_to() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let bytes = noise(1, 9 * PAGE);
        let [cut, zeroed] =
            ["cut", "zeroed"].map(|it| stored_by(&view, || write_synced(view.join(it), &bytes)));
        view.unmount();
        open_rw(&cut).set_len(4 * STORED_PAGE as u64).unwrap();
        lose(&zeroed, 2..4);
        view.mount();
        assert_fails(open_rw(view.join("cut")).write_all_at(b"x", 4 * PAGE as u64), Errno::IO);
        open_rw(view.join("cut")).write_all_at(b"x", 0).unwrap();
        assert_fails(open_rw(view.join("zeroed")).write_all_at(b"x", 2 * PAGE as u64), Errno::IO);
        open_rw(view.join("zeroed")).write_all_at(&bytes, bytes.len() as u64).unwrap();
        crash(&mut view);
        lose(&zeroed, 12..18);

        let view = view.volume().mount_at(sandbox.folder("after"), "");
        assert_fails(fs::read(view.join("cut")), Errno::IO);
        assert_eq!(stat(view.join("zeroed")).len(), 12 * PAGE as u64);
        assert_eq!(failing_pages(&view.join("zeroed"), &bytes.repeat(2)[..12 * PAGE]), [2, 3]);
    });
}

#[test]
fn a_users_mount_mends_files_that_their_own_or_their_folders_mode_closes() {
    run(|sandbox| {
        let (user, bytes) = (User::nobody(), noise(1, 9 * PAGE));
        let mut view = user.run(|| sandbox.volume("lower").mount(""));
        user.run(|| fs::create_dir(view.join("folder")).unwrap());
        let stored = user.run(|| stored_by(&view, || write_synced(view.join("folder/file"), &bytes)));
        // However slow the machine is, this keeps the daemon from removing its intent log as idle.
        let _writer = user.run(|| open_rw(view.join("folder/file")));
        crash(&mut view);
        lose(&stored, 4..9);
        chmod(&stored, 0);
        chmod(stored.parent().unwrap(), 0o300);
        user.run(|| {
            let view = view.volume().mount_at(sandbox.folder("after"), "");
            assert_eq!(
                (stat(view.join("folder/file")).len(), mode(view.join("folder/file"))),
                (4 * PAGE as u64, "0".into())
            );
        });
    });
}

#[test]
fn an_older_file_whose_page_landed_before_its_size_is_mended_among_few_files_or_many() {
    run(|sandbox| {
        for count in [1, 300] {
            let mut view =
                sandbox.volume(sandbox.tmpfs(format!("{count} files"), 16).join("lower")).mount("");
            let stored = stored_by(&view, || write_synced(view.join("0"), "old"));
            (1..count).for_each(|number| write_synced(view.join(number.to_string()), "old"));
            view.remount();
            let size = stat(&stored).len();
            for number in (0..count).rev() {
                open_rw(view.join(number.to_string())).write_all_at(b", new", 3).unwrap();
            }
            crash(&mut view);
            assert!(stat(&intent_logs(view.lower())[0]).len() < 260 * 64);
            open_rw(&stored).set_len(size).unwrap();
            let view = view.volume().mount_at(sandbox.folder(format!("after {count}")), "");
            assert!(fs::read(view.join("0")).unwrap().starts_with(b"old"));
        }
    });
}

#[test]
fn a_full_disk_with_no_room_for_a_log_can_be_mounted_emptied_and_written() {
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", 1);
        let mut view = sandbox.volume(disk.join("lower")).mount("");
        write_synced(view.join("large"), noise(1, 50 * PAGE));
        write_synced(view.join("small"), "old");
        view.unmount();
        assert_fails(fs::write(disk.join("filler"), noise(1, MIB)), Errno::NOSPC);
        view.mount();
        let small = open_rw(view.join("small"));
        small.write_all_at(b"new", 0).and_then(|()| small.sync_all()).unwrap();
        assert_eq!(intent_logs(view.lower()).len(), 0);
        open_rw(view.join("large")).set_len(5).unwrap();
        write_synced(view.join("new"), "text");
        assert_eq!(intent_logs(view.lower()).len(), 1);
    });
}

#[test]
fn the_tools_name_a_crash_and_a_repair_mends_it_as_a_mount_does() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let stored = stored_by(&view, || write_synced(view.join("file"), noise(1, 9 * PAGE)));
        crash(&mut view);
        lose(&stored, 4..9);
        for line in [&["check", "lower"][..], &["export", "lower", "out"]] {
            let (code, _, text) = outcome(sandbox, line);
            assert!(code == 26 && text.contains("mount the volume for writing once"), "{text}");
        }
        assert_eq!(outcome(sandbox, &["check", "--repair", "lower"]).0, 0);
        let view = view.volume().mount_at(sandbox.folder("after"), "");
        assert_holds(view.join("file"), &noise(1, 9 * PAGE)[..4 * PAGE]);
    });
}

#[test]
fn a_crash_excuses_nothing_that_was_at_rest_or_synced_before_it() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let written = |name| stored_by(&view, || write_synced(view.join(name), noise(1, 9 * PAGE)));
        let rested = written("rested");
        eventually("the log has gone", || intent_logs(view.lower()).is_empty());
        let (open, synced) = (open_rw(view.join("rested")), written("synced"));
        let sync = || sandbox.cryptfs().arg("sync").arg(&*view).succeeds();
        sync();
        assert_eq!(intent_logs(view.lower()).len(), 1, "a change may be under way");
        drop(open);
        eventually("the log has gone", || sync().is_empty() && intent_logs(view.lower()).is_empty());
        written("last");
        crash(&mut view);
        [rested, synced].iter().for_each(|stored| lose(stored, 4..9));
        let view = view.volume().mount_at(sandbox.folder("after"), "");
        ["rested", "synced"].iter().for_each(|name| assert_fails(fs::read(view.join(name)), Errno::IO));
    });
}

#[test]
fn a_log_that_a_sync_tool_has_deleted_is_made_again() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let stored = stored_by(&view, || write_synced(view.join("file"), noise(1, PAGE)));
        fs::remove_file(&intent_logs(view.lower())[0]).unwrap();
        std::thread::sleep(Duration::from_millis(20));
        open_rw(view.join("file")).write_all_at(&noise(2, 3 * PAGE), PAGE as u64).unwrap();
        crash(&mut view);
        lose(&stored, 1..4);
        let view = view.volume().mount_at(sandbox.folder("after"), "");
        assert_holds(view.join("file"), noise(1, PAGE));
    });
}
