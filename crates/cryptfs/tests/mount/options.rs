//! Mount options, and special places for the lower folder.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::Path;

use rustix::fs::{OFlags, StatVfsMountFlags, statvfs};
use rustix::io::Errno;
use test_support::*;

use crate::twin::Twins;

fn fill(view: &Path) {
    fs::create_dir(view.join("folder")).unwrap();
    fs::write(view.join("folder").join("l".repeat(255)), "long").unwrap();
    fs::write(view.join("file"), noise(1, 3 * PAGE)).unwrap();
    set_attribute(view.join("file"), "user.a", "value").unwrap();
    symlink("file", view.join("link")).unwrap();
}

fn assert_filled(view: &Path) {
    assert_eq!(list(view), ["file", "folder", "link"]);
    assert_holds(view.join("folder").join("l".repeat(255)), "long");
    assert_holds(view.join("file"), noise(1, 3 * PAGE));
    assert_eq!(attribute(view.join("file"), "user.a").unwrap(), b"value");
    assert_eq!(fs::read_link(view.join("link")).unwrap(), Path::new("file"));
}

fn filled_volume(sandbox: &Sandbox, lower: &Path) -> Volume {
    let volume = sandbox.volume(lower);
    fill(&volume.mount(""));
    volume
}

fn assert_read_only(view: &View) {
    assert_filled(view);
    assert_fails(open(view.join("file"), OFlags::WRONLY), Errno::ROFS);
    assert_fails(fs::create_dir(view.join("new")), Errno::ROFS);
    assert_fails(fs::remove_file(view.join("file")), Errno::ROFS);
    assert_fails(set_attribute(view.join("file"), "user.a", ""), Errno::ROFS);
}

#[test]
fn ro_works_on_read_only_storage() {
    run(|sandbox| {
        let disk = sandbox.ext4("disk", 16);
        chmod(&disk, 0o777);
        let users = [User::current(), User::nobody()];
        let volumes = users
            .each_ref()
            .map(|user| user.run(|| filled_volume(sandbox, &disk.join(user.uid.to_string()))));
        sandbox.command("mount").args(["-o", "remount,ro"]).arg(&disk).succeeds();
        for (user, volume) in users.iter().zip(volumes) {
            user.run(|| assert_read_only(&volume.mount("ro")));
        }
    });
}

fn ro_changes_nothing_below(sandbox: &Sandbox) {
    let volume = filled_volume(sandbox, Path::new("lower"));
    let changes = || {
        let paths = walk(volume.lower()).into_iter().chain([".".into()]);
        let changed = |path| stat(volume.lower().join(path));
        paths.map(changed).map(|found| (found.ino(), found.ctime(), found.ctime_nsec())).collect::<Vec<_>>()
    };
    let before = changes();
    assert_read_only(&volume.mount("ro"));
    assert_eq!(changes(), before);
}

#[test]
fn setuid_and_devices_are_off_unless_asked_for() {
    run(|sandbox| {
        let (volume, user) = (sandbox.volume("lower"), User::nobody());
        let off = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV;
        let view = volume.mount("");
        fs::copy("/usr/bin/id", view.join("id")).unwrap();
        chown(view.join("id"), Some(user.uid), None).unwrap();
        chmod(view.join("id"), 0o4755);
        assert_eq!(sandbox.command(view.join("id")).arg("-un").succeeds(), "root\n");
        assert_eq!(statvfs(&*view).unwrap().f_flag & off, off);
        drop(view);

        let view = volume.mount("allow_other,suid,dev");
        assert_eq!(sandbox.command(view.join("id")).arg("-un").succeeds(), "nobody\n");
        assert!(!statvfs(&*view).unwrap().f_flag.intersects(off));
    });
}

fn a_covering_mount_shows_clear_text_in_place(sandbox: &Sandbox) {
    let volume = filled_volume(sandbox, Path::new("lower"));
    let stored = walk(volume.lower());
    let mut view = volume.cover("");
    assert_filled(volume.lower());
    view.unmount();
    assert_eq!(walk(volume.lower()), stored);
}

fn shared_mode_stores_the_same_things(sandbox: &Sandbox) {
    let volume = sandbox.volume("lower");
    let mut view = volume.mount("shared");
    fill(&view);
    map_shared(&open_rw(view.join("file"))).copy_from_slice(&noise(1, 3 * PAGE));
    now_and_after_remount(&mut view, assert_filled);
    drop(view);
    assert_filled(&volume.mount(""));
}

fn shared_mode_does_not_hold_writes_back(sandbox: &Sandbox) {
    let view = sandbox.volume("lower").mount("shared");
    let stored = stored_by(&view, || fs::write(view.join("file"), "").unwrap());
    let mut file = open(view.join("file"), OFlags::WRONLY | OFlags::APPEND).unwrap();
    for pages in 1..4 {
        file.write_all(&noise(1, PAGE)).unwrap();
        assert!(stat(&stored).len() >= pages * PAGE as u64);
    }
}

fn shared_mode_shows_a_change_at_the_next_open(sandbox: &Sandbox) {
    let twins = Twins::with_file(sandbox, "shared");
    for (seed, len) in [(2, Twins::LEN), (3, 2 * Twins::LEN), (4, 10)] {
        write_synced(twins.far.join(Twins::FILE), noise(seed, len));
        twins.copy_in_place();
        assert_holds(twins.near.join(Twins::FILE), noise(seed, len));
    }
    assert!(!twins.near.join("new").exists());
    twins.add(|far| write_synced(far.join("new"), "new"));
    eventually_eq(|| fs::read(twins.near.join("new")).ok(), Some(b"new".into()));
}

/// Also after so few requests that some of the daemon's threads have not served one yet.
fn an_unmount_by_the_system_ends_the_daemon(sandbox: &Sandbox) {
    let volume = sandbox.volume("lower");
    for requests in (0..10).chain([100]) {
        let view = volume.mount("");
        let daemon = view.daemon();
        println!("unmounting after {requests} lookups");
        (0..requests).for_each(|number| assert!(!view.join(number.to_string()).exists()));
        sandbox.command("fusermount3").arg("-u").arg(&*view).succeeds();
        daemon.wait_for_exit();
    }
}

#[test]
fn a_volume_works_inside_another_view() {
    run(|sandbox| {
        let outer = sandbox.volume("lower").mount("");
        let mut inner = sandbox.volume(outer.join("inner")).mount("");
        fill(&inner);
        now_and_after_remount(&mut inner, assert_filled);
    });
}

test_as_root_and_user!(
    ro_changes_nothing_below,
    an_unmount_by_the_system_ends_the_daemon,
    a_covering_mount_shows_clear_text_in_place,
    shared_mode_stores_the_same_things,
    shared_mode_does_not_hold_writes_back,
    shared_mode_shows_a_change_at_the_next_open,
);
