//! `lock`, `unlock` and `sync`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use memmap2::MmapMut;
use rustix::io::Errno;
use test_support::{MOUNT_NEW, Outcome, Run, Shell, User, as_both, as_root, eventually, map_shared};

use super::terminal::{NO_KEY, Terminal};
use super::{NOTE, assert_no_key, owner_with_view, read_start};

/// Has the kernel copy the bytes, so that a page that cannot be had is an error and no signal.
fn peek(bytes: &[u8]) -> Result<Vec<u8>, Errno> {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut copy = vec![0; rustix::io::write(writer, bytes)?];
    rustix::io::read(reader, &mut copy)?;
    Ok(copy)
}

#[test]
fn caches_and_descriptors_give_nothing_until_the_unlock() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/folder/note", NOTE);
        symlink("note", shell.path("view/folder/link")).unwrap();
        let [note, link, folder] = ["note", "link", ""].map(|name| shell.path("view/folder").join(name));
        let (file, listing) = (File::open(&link).unwrap(), fs::read_dir(&folder).unwrap());
        assert_eq!(read_start(&file).unwrap(), NOTE);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

        for _ in 0..2 {
            shell.ok("lock view");
            assert_eq!(shell.status("view")["state"], "locked");
        }
        assert_no_key(read_start(&file));
        assert_no_key(listing.collect::<Result<Vec<_>, _>>());
        assert_no_key(fs::metadata(&note));
        assert_no_key(fs::read_link(&link));
        assert_no_key(fs::read_dir(shell.path("view")));

        shell.run_with("unlock view", "wrong").fails(12, &["wrong passphrase"]);
        assert_no_key(fs::read(&note));
        shell.ok("unlock view");
        assert_eq!(read_start(&file).unwrap(), NOTE);
        assert_eq!(shell.read("view/folder/link"), NOTE);
    });
}

/// Mounts a new volume, whose file `note` has a change that is only in a mapping.
fn changed_mapping(shell: &Shell) -> MmapMut {
    shell.ok(MOUNT_NEW);
    shell.write("view/note", "old text");
    let file = File::options().read(true).write(true).open(shell.path("view/note")).unwrap();
    let mut mapping = map_shared(&file);
    drop(file);
    mapping[..3].copy_from_slice(b"new");
    mapping
}

#[test]
fn a_forced_lock_stores_a_mapping_and_empties_it() {
    as_both(|shell| {
        let mapping = changed_mapping(shell);
        shell.run("lock view").fails(1, &["open for writing", "--force"]);
        assert_eq!(peek(&mapping).unwrap(), b"new text");

        shell.ok("lock --force view");
        assert_eq!(peek(&mapping), Err(Errno::FAULT));
        shell.ok("unlock view");
        assert_eq!(peek(&mapping).unwrap(), b"new text");
    });
}

#[test]
fn writers_are_named_and_a_late_save_lands_nowhere() {
    as_root(|root| {
        let mut editor = Terminal::of(root, &User::nobody());
        editor.ok("cryptfs mount --init --kdf-cost low vault < $PASS");
        editor.ok("mkdir vault/folder; cd vault/folder; exec 3> draft; echo first >&3");
        root.run("lock vault").fails(1, &[&format!("bash (pid {})", editor.pid()), "--force"]);
        root.ok("lock --force vault");
        for save in ["echo second >&3", "echo second > other", "echo second > $PWD/../other", "mv draft new"]
        {
            editor.fails(save, NO_KEY);
        }
        editor.ok("cryptfs unlock ${PWD%/*} < $PASS; echo third >&3; exec 3>&-");
        assert_eq!(editor.ok("ls; cat draft"), "draft\nfirst\nthird\n");
        editor.ok("cd ../..; cryptfs unmount vault");
        assert_eq!(editor.run("grep -r -e first -e second -e third vault"), (1, String::new()));
    });
}

#[test]
fn every_write_that_was_accepted_survives_a_lock_and_a_kill() {
    as_both(|shell| {
        const RECORD: usize = 1000;
        shell.ok("init --kdf-cost low lower");
        for _ in 0..5 {
            shell.ok("mount lower view");
            let (mut file, count) = (File::create(shell.path("view/log")).unwrap(), AtomicU64::new(0));
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while file.write_all(&[count.load(SeqCst) as u8; RECORD]).is_ok() {
                        count.fetch_add(1, SeqCst);
                    }
                });
                eventually("it writes", || count.load(SeqCst) > 10);
                shell.ok("lock --force view");
            });
            shell.daemon("view").kill();
            drop(file);
            assert_eq!(shell.run("mount lower view").code, Some(0));
            let stored = fs::read(shell.path("view/log")).unwrap();
            let expected = Vec::from_iter((0..count.into_inner()).flat_map(|number| [number as u8; RECORD]));
            assert!(stored.starts_with(&expected), "{} bytes of {}", stored.len(), expected.len());
            shell.ok("unmount view");
        }
    });
}

#[test]
fn no_page_stays_in_the_kernels_cache() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/large", vec![7; 1 << 20]);
        let cached = || shell.program("fincore --noheadings --raw --output PAGES view/large").succeeds();
        assert_ne!(cached(), "0\n");
        let _held = File::open(shell.path("view/large")).unwrap();
        shell.ok("lock view");
        shell.ok("unlock view");
        assert_eq!(cached(), "0\n");
    });
}

#[test]
fn changes_from_outside_during_a_lock_show_after_it() {
    as_root(|root| {
        let mut owner = owner_with_view(root, "");
        owner
            .ok("cp -a lower copy; test ! -e view/new; cryptfs lock view; cryptfs mount copy theirs < $PASS");
        owner.ok("echo new > theirs/new; echo longer than the note was before > theirs/note");
        owner.ok("cryptfs unmount theirs; cp -ru copy/. lower; cryptfs unlock view < $PASS");
        eventually("they show", || {
            owner.run("cat view/new view/note").1 == "new\nlonger than the note was before\n"
        });
    });
}

#[test]
fn all_means_the_callers_views_and_for_root_everyones() {
    as_root(|root| {
        root.ok(MOUNT_NEW);
        let states = || ["view", "../user/view"].map(|view| root.status(view)["state"].clone());
        root.as_user(|shell| [MOUNT_NEW, "lock --all"].map(|line| shell.ok(line)));
        assert_eq!(states(), ["mounted", "locked"]);
        root.as_user(|shell| shell.ok("unlock view"));

        let writer = File::create(root.path("view/draft")).unwrap();
        assert_eq!(root.run("lock --all").code, Some(1));
        assert_eq!(states(), ["mounted", "locked"]);
        root.ok("lock --all --force");
        assert_eq!(states(), ["locked", "locked"]);
        drop(writer);
        root.ok("unmount view");
    });
}

#[test]
fn unlock_takes_the_recovery_key_and_no_other_volumes_key() {
    as_both(|shell| {
        let made = shell.run("mount --init --kdf-cost low --header header lower view");
        shell.ok("init --kdf-cost low --header foreign elsewhere");
        shell.ok("lock view");
        // No stored name shows yet that the key is wrong, so it is the daemon that refuses.
        shell.run("unlock --header foreign view").fails(12, &["not the key"]);
        shell.ok("unlock view");
        shell.write("view/note", NOTE);
        shell.ok("lock view");
        shell.run("unlock --header foreign view").fails(1, &["does not belong"]);
        shell.run_with("unlock --recovery-key view", made.recovery_key()).quiet_success();
        assert_eq!(shell.read("view/note"), NOTE);
    });
}

#[test]
fn sync_stores_what_is_still_in_the_kernels_cache() {
    as_both(|shell| {
        let mapping = changed_mapping(shell);
        shell.ok("sync view");
        shell.daemon("view").kill();
        drop(mapping);
        assert_eq!(shell.run("mount lower view").code, Some(0));
        let mut start = [0; 3];
        File::open(shell.path("view/note")).unwrap().read_exact_at(&mut start, 0).unwrap();
        assert_eq!(&start, b"new");
    });
}

#[test]
fn locking_all_fails_if_a_daemon_is_out_of_reach() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let mut lock = shell.program("unshare --net");
        let said = Outcome::of(lock.arg(shell.sandbox.binary()).args(["lock", "--all"]));
        assert!(said.code == Some(1) && said.stderr.contains("network namespace"), "{said:#?}");
    });
}
