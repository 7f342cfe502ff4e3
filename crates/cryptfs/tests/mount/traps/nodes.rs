//! Which node stands for which lower inode, and for how long.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};

use rustix::fs::{FlockOperation, OFlags, flock, statvfs};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_remount};
use test_support::*;

#[test]
fn lookup_counts_keep_a_node_as_long_as_the_kernel_does() {
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", 64);
        let view = sandbox.volume(&disk).mount("");
        // Remounting a file system makes the kernel forget every node of it that is not in use.
        let forget = || mount_remount(&*view, MountFlags::NOSUID | MountFlags::NODEV, "").unwrap();
        // The first write makes the intent log, which takes an inode.
        fs::write(view.join("first"), "text").unwrap();
        let free_inodes = statvfs(&disk).unwrap().f_ffree;

        let folder = view.join("folder");
        let name = |kind: &str, number: usize| folder.join(format!("{kind}{number}{}", "x".repeat(100)));
        fs::create_dir(&folder).unwrap();
        for number in 0..300 {
            fs::write(name("file", number), number.to_string()).unwrap();
            fs::hard_link(name("file", number), name("hard", number)).unwrap();
            symlink("target", name("soft", number)).unwrap();
        }
        let held = open(name("hard", 7), OFlags::PATH).unwrap();
        for _ in 0..3 {
            forget();
            // A listing that is abandoned, and one that needs many replies.
            assert_eq!(fs::read_dir(&folder).unwrap().take(5).count(), 5);
            assert_eq!(list(&folder).len(), 900);
            (0..300).for_each(|number| assert_holds(name("file", number), number.to_string()));
            forget();
            assert_eq!(fs::read(path_of(&held)).unwrap(), b"7");
        }

        drop(held);
        fs::remove_dir_all(&folder).unwrap();
        // A node whose lookup count is one too high would keep its deleted file.
        eventually_eq(|| statvfs(&disk).unwrap().f_ffree, free_inodes);
    });
}

#[test]
fn a_reused_inode_number_is_a_new_file() {
    run(|sandbox| {
        // ext4 hands out the number that was freed last, and nothing else uses this disk.
        let mut view = sandbox.volume(sandbox.ext4("disk", 16).join("lower")).mount("");
        for round in 1..50 {
            fs::write(view.join("old"), noise(1, 3 * PAGE)).unwrap();
            let old = open(view.join("old"), OFlags::PATH).unwrap();
            fs::remove_file(view.join("old")).unwrap();
            fs::write(view.join("new"), noise(2, round)).unwrap();
            assert_holds(view.join("new"), noise(2, round));
            assert_ne!(fs::read(path_of(&old)).ok(), Some(noise(2, round)));
            fs::remove_file(view.join("new")).unwrap();
            fs::create_dir(view.join("new")).unwrap();
            assert_empty(view.join("new"));
            fs::remove_dir(view.join("new")).unwrap();
        }

        // The same from outside, with nothing but the name to tell the two files apart.
        let new = stored_by(&view, || write_synced(view.join("new"), "new"));
        let old = stored_by(&view, || write_synced(view.join("old"), "old"));
        view.unmount();
        let (new_bytes, old_time) = (fs::read(&new).unwrap(), stat(&old).modified().unwrap());
        fs::rename(&new, view.lower().with_file_name("aside")).unwrap();
        view.mount();
        assert_holds(view.join("old"), "old");
        let paused = view.daemon().pause();
        fs::remove_file(old).unwrap();
        fs::write(&new, new_bytes).unwrap();
        open_rw(&new).set_modified(old_time).unwrap();
        drop(paused);
        assert_holds(view.join("new"), "new");
        eventually("the old file has gone", || !view.join("old").exists());
    });
}

#[test]
fn equal_inode_numbers_on_two_devices_are_two_files() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let folders = ["a", "b"].map(|name| stored_by(&view, || fs::create_dir(view.join(name)).unwrap()));
        view.unmount();
        for folder in folders {
            sandbox.tmpfs(folder, 4);
        }
        view.mount();
        let stored =
            ["a/file", "b/file"].map(|name| stored_by(&view, || write_synced(view.join(name), name)));
        assert_eq!(stat(&stored[0]).ino(), stat(&stored[1]).ino(), "each tmpfs counts from the same number");
        assert_fails(fs::hard_link(view.join("a/file"), view.join("b/link")), Errno::XDEV);
        now_and_after_remount(&mut view, |view| {
            for pair in [["a", "b"], ["a/file", "b/file"]] {
                let [a, b] = pair.map(|name| stat(view.join(name)));
                assert_ne!((a.dev(), a.ino()), (b.dev(), b.ino()), "{pair:?}");
            }
            ["a/file", "b/file"].into_iter().for_each(|name| assert_holds(view.join(name), name));
        });
    });
}

fn hard_links_share_one_node(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let (first, second) = (view.join("folder/first"), view.join("second"));
    fs::create_dir(view.join("folder")).unwrap();
    fs::write(&first, "stored").unwrap();
    fs::hard_link(&first, &second).unwrap();
    view.remount();

    let (reader, writer) = (File::open(&second).unwrap(), open_rw(&first));
    writer.write_all_at(b"not flushed", 0).unwrap();
    assert_eq!(stat(&second).len(), 11);
    assert_eq!(std::io::read_to_string(&reader).unwrap(), "not flushed");
    assert_eq!(stat(&first).ino(), stat(&second).ino());
    chmod(&first, 0o600);
    assert_eq!(mode(&second), "600");
    flock(&writer, FlockOperation::NonBlockingLockExclusive).unwrap();
    assert_fails(flock(&reader, FlockOperation::NonBlockingLockExclusive), Errno::WOULDBLOCK);
    drop((reader, writer));

    // Whichever name the daemon reaches the node by, it must outlive that name.
    fs::hard_link(&first, view.join("third")).unwrap();
    fs::remove_file(view.join("third")).unwrap();
    assert_holds(&first, "not flushed");
    fs::remove_dir_all(view.join("folder")).unwrap();
    now_and_after_remount(&mut view, |_| {
        assert_holds(&second, "not flushed");
        assert_eq!(stat(&second).nlink(), 1);
    });
}

fn a_file_unlinked_while_open_works_until_closed(sandbox: &Sandbox) {
    let view = sandbox.volume("lower").mount("");
    let (at_first, bytes) = (walk(view.lower()), noise(1, 3 * PAGE));
    for replace in [false, true] {
        let path = view.join("folder/file");
        fs::create_dir(view.join("folder")).unwrap();
        let mut file = open_rw(&path);
        file.write_all(&bytes[..PAGE]).unwrap();
        if replace {
            fs::write(view.join("other"), "other").unwrap();
            fs::rename(view.join("other"), &path).unwrap();
        } else {
            fs::remove_file(&path).unwrap();
            fs::write(&path, "other").unwrap();
        }

        file.write_all(&bytes[PAGE..]).unwrap();
        file.set_len(2 * PAGE as u64).unwrap();
        chmod(path_of(&file), 0o600);
        set_attribute(path_of(&file), "user.a", "value").unwrap();
        file.sync_all().unwrap();
        assert_holds(&path, "other");
        assert_eq!((mode(&path), attribute_names(&path)), ("644".into(), vec![]));

        fs::remove_dir_all(view.join("folder")).unwrap();
        assert_eq!(walk(view.lower()), at_first);
        let found = file.metadata().unwrap();
        assert_eq!((found.nlink(), found.len(), found.mode() & 0o777), (0, 2 * PAGE as u64, 0o600));
        assert_eq!(attribute(path_of(&file), "user.a").unwrap(), b"value");
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        assert_same(&fs::read(path_of(&file)).unwrap(), &bytes[..2 * PAGE], "the file opened again");
    }
}

fn a_folder_removed_while_open_stays_empty(sandbox: &Sandbox) {
    let view = sandbox.volume("lower").mount("");
    fs::create_dir(view.join("folder")).unwrap();
    let removed = File::open(view.join("folder")).unwrap();
    fs::remove_dir(view.join("folder")).unwrap();
    fs::create_dir_all(view.join("folder/inside")).unwrap();
    assert!(removed.metadata().unwrap().is_dir());
    assert_fails(fs::write(path_of(&removed).join("file"), ""), Errno::NOENT);
    assert_empty(path_of(&removed));
    assert_eq!(list(view.join("folder")), ["inside"]);
}

test_as_root_and_user!(
    hard_links_share_one_node,
    a_file_unlinked_while_open_works_until_closed,
    a_folder_removed_while_open_stays_empty,
);
