//! A container's size, and the room that it takes on the storage.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;
use test_support::{Shell, as_root, assert_holds, errno, eventually, noise, stat, write_synced};

use super::{MOUNT_NEW, debugfs, stored_image};

const MIB: usize = 1 << 20;

fn size_in_mib(shell: &Shell) -> u64 {
    let space = statvfs(shell.path("view")).unwrap();
    (space.f_blocks * space.f_frsize) >> 20
}

/// Takes all the room that is left, for a new file.
fn fill(path: &Path) {
    let filler = File::create(path).unwrap();
    filler.sync_all().unwrap();
    for step in [MIB as u64, 4096] {
        while fallocate(&filler, FallocateFlags::empty(), filler.metadata().unwrap().len(), step).is_ok() {}
    }
}

#[test]
fn it_grows_whether_it_is_mounted_or_not_and_never_shrinks() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/letter", "Dear Ann");
        shell.run_with("grow lower 200M", "").quiet_success();
        assert!((180..200).contains(&size_in_mib(shell)));
        shell.run("grow lower 100M").fails(1, &["has 200.00 MiB", "cannot shrink"]);
        assert_eq!(shell.read("view/letter"), "Dear Ann");
        shell.ok("unmount view");

        shell.ok("grow lower 10G");
        shell.ok("check lower");
        shell.ok("mount lower view");
        assert!((9800..10240).contains(&size_in_mib(shell)));
        assert_eq!(shell.read("view/letter"), "Dear Ann");
    });
}

#[test]
fn deleted_files_give_their_room_back_at_once_or_at_the_unmount() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let allocated = || stat(stored_image(shell, "lower")).blocks() as usize * 512 / MIB;
        let empty = allocated();
        for last_step in ["sync view", "unmount view"] {
            write_synced(shell.path("view/large"), noise(1, 8 * MIB));
            assert!(allocated() >= empty + 8);
            fs::remove_file(shell.path("view/large")).unwrap();
            shell.ok(last_step);
            eventually("the room is back", || allocated() <= empty + 1);
        }
    });
}

/// A power cut could otherwise leave it half old, and its checksum wrong.
#[test]
fn the_journals_superblock_lies_within_one_stored_page() {
    as_root(|shell| {
        for size in ["32M", "129M", "700M", "40G"] {
            shell.ok(&format!("init --kdf-cost low lower --container {size}"));
            let block: u64 = debugfs(shell, "bmap <8> 0").trim().parse().unwrap();
            assert!(block * 4096 % 4048 + 1024 <= 4048, "{size}: block {block}");
            fs::remove_dir_all(shell.path("lower")).unwrap();
        }
    });
}

#[test]
fn a_write_that_the_storage_has_no_room_for_fails_and_every_other_is_stored() {
    as_root(|shell| {
        shell.sandbox.ext4("root/disk", 48);
        shell.ok("mount --init --kdf-cost low --container 1G disk/lower view");
        let file = |number| shell.path(format!("view/{number}"));
        let write =
            |number: u64| errno(fs::write(file(number), noise(1, MIB / 2))).map(|error| (number, error));
        let (written, error) = (0..100).find_map(write).unwrap();
        assert!(error == Errno::NOSPC && written > 20, "{written}: {error}");
        shell.ok("unmount view");
        shell.ok("mount disk/lower view");
        (0..written).for_each(|number| assert_holds(file(number), noise(1, MIB / 2)));
    });
}

#[test]
fn on_storage_that_others_have_filled_it_mounts_and_files_can_be_deleted() {
    as_root(|shell| {
        let disk = shell.sandbox.ext4("root/disk", 64);
        shell.ok("mount --init --kdf-cost low --container 1G disk/lower view");
        (0..100).for_each(|number| shell.write(format!("view/old/{number}/file"), "text"));
        shell.write("view/letter", "Dear Ann");
        shell.ok("unmount view");
        fill(&disk.join("filler"));

        shell.ok("mount disk/lower view");
        assert_eq!(errno(fs::write(shell.path("view/new"), noise(1, MIB))), Some(Errno::NOSPC));
        fs::remove_dir_all(shell.path("view/old")).unwrap();
        assert_eq!(shell.read("view/letter"), "Dear Ann");
        shell.ok("unmount view");
        shell.ok("check disk/lower");
    });
}

#[test]
fn a_write_whose_room_another_program_takes_is_reported_and_nothing_works_on_the_image_without_room() {
    as_root(|shell| {
        let disk = shell.sandbox.ext4("root/disk", 64);
        shell.ok("mount --init --kdf-cost low --container 1G disk/lower view --expire 3s");
        write_synced(shell.path("view/letter"), "Dear Ann");
        // This is more than the ballast, and stays in the cache until the lock.
        shell.write("view/large", noise(1, 16 * MIB));
        fill(&disk.join("filler"));
        eventually("it has locked", || shell.status("view")["state"] == "locked");
        assert!(shell.status("view")["warnings"].to_string().contains("has run full"));
        shell.run("unmount view").fails(1, &["has run full"]);

        fill(&disk.join("more"));
        shell.run("grow disk/lower 2G").fails(1, &["is full", "nothing is lost"]);
        fs::remove_file(disk.join("filler")).unwrap();
        assert_eq!(shell.run("mount disk/lower view").code, Some(0));
        assert_eq!(shell.read("view/letter"), "Dear Ann");
    });
}
