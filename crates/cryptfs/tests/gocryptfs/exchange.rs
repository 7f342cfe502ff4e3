//! Each program reads what the other made and changed.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;
use test_support::*;

use crate::snapshot::assert_same_tree;
use crate::{BLOCK, work};

/// One tree goes from gocryptfs to Cryptfs and back, and another the opposite way.
fn exchange(sandbox: &Sandbox, options: &str) {
    let (made, changed) = (sandbox.folder("made"), sandbox.folder("changed"));
    work::make(sandbox, &made);
    work::make(sandbox, &changed);
    work::change(&changed);
    let volume = sandbox.gocryptfs_volume("lower", options);
    let make = |root: &Path| {
        fs::create_dir(root).unwrap();
        work::make(sandbox, root);
    };
    let take_over = |root: &Path| {
        assert_same_tree(root, &made);
        work::change(root);
    };

    make(&volume.mount_with_gocryptfs().join("theirs"));
    let mut ours = volume.for_cryptfs().mount("");
    assert_eq!(list(&ours), ["theirs"]);
    take_over(&ours.join("theirs"));
    make(&ours.join("ours"));
    ours.unmount();

    volume.assert_fsck_is_clean();
    let theirs = volume.mount_with_gocryptfs();
    assert_same_tree(&theirs.join("theirs"), &changed);
    take_over(&theirs.join("ours"));
    drop(theirs);

    ours.mount();
    assert_same_tree(&ours.join("ours"), &changed);
    for tree in ["ours", "theirs"] {
        fs::remove_dir_all(ours.join(tree)).unwrap();
    }
    let left: Vec<_> = list(volume.lower()).into_iter().filter(|name| name != "gocryptfs.diriv").collect();
    assert_eq!(left, ["gocryptfs.conf"]);
}

macro_rules! variants {
    ($($name:ident: $options:literal,)+) => {
        $(#[test]
        fn $name() {
            run(|sandbox| exchange(sandbox, $options));
        })+
    };
}

variants! {
    default: "",
    xchacha: "-xchacha",
    aes_siv: "-aessiv",
    deterministic_names: "-deterministic-names",
    plain_names: "-plaintextnames",
    long_name_max_62: "-longnamemax 62",
    xchacha_with_deterministic_names_and_long_name_max_100: "-xchacha -deterministic-names -longnamemax 100",
    aes_siv_with_plain_names: "-aessiv -plaintextnames",
}

#[test]
fn default_under_daemons_that_are_not_root() {
    run(|sandbox| User::nobody().run(|| exchange(sandbox, "")));
}

#[test]
fn folders_that_their_owner_cannot_write_or_list_get_their_iv() {
    run(|sandbox| {
        User::nobody().run(|| {
            let volume = sandbox.gocryptfs_volume("lower", "");
            let mut view = volume.for_cryptfs().mount("");
            for bits in [0o555, 0o300, 0o000] {
                for purpose in ["kept", "moved", "replaced", "removed"] {
                    DirBuilder::new().mode(bits).create(view.join(format!("{purpose}-{bits:o}"))).unwrap();
                }
            }
            let long = format!("kept-300/{}", "n".repeat(255));
            fs::write(view.join(&long), "unlisted").unwrap();
            view.remount();
            assert_holds(view.join(&long), "unlisted");
            for bits in ["555", "300", "0"] {
                let path = |purpose| view.join(format!("{purpose}-{bits}"));
                fs::remove_dir(path("removed")).unwrap();
                fs::rename(path("moved"), path("replaced")).unwrap();
                for folder in ["kept", "replaced"].map(path) {
                    assert_eq!(mode(&folder), bits);
                    chmod(folder, 0o700);
                }
            }
            view.unmount();
            volume.assert_fsck_is_clean();
            assert_holds(volume.mount_with_gocryptfs().join(long), "unlisted");
        });
    });
}

#[test]
fn holes_take_no_space_and_seeking_skips_only_zeros() {
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume(sandbox.tmpfs("disk", 16).join("lower"), "-xchacha");
        let (mut view, size) = (volume.for_cryptfs().mount(""), 32 * MIB + 5);
        let mut expected = vec![0; size];
        let file = open_rw(view.join("file"));
        for (at, len) in [(MIB - 1, 2), (8 * MIB, 2 * MIB), (size - 3 * BLOCK, 1)] {
            expected[at..][..len].copy_from_slice(&noise(1, len));
            file.write_all_at(&expected[at..][..len], at as u64).unwrap();
        }
        file.set_len(size as u64).unwrap();
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&file, punch, 8 * MIB as u64 + 9, 2 * MIB as u64 - 99).unwrap();
        expected[8 * MIB + 9..][..2 * MIB - 99].fill(0);
        drop(file);
        view.remount();

        let file = open_rw(view.join("file"));
        assert!(file.metadata().unwrap().blocks() * 512 < 32 * BLOCK as u64);
        let (mut copy, mut at, mut copied) = (vec![0; size], 0, 0);
        while let Ok(start) =
            seek(&file, SeekFrom::Data(at)).inspect_err(|&error| assert_eq!(error, Errno::NXIO))
        {
            at = seek(&file, SeekFrom::Hole(start)).unwrap();
            file.read_exact_at(&mut copy[start as usize..at as usize], start).unwrap();
            copied += at - start;
        }
        assert_same(&copy, &expected, "a copy of the data alone");
        assert!(copied < 32 * BLOCK as u64, "{copied} bytes were called data");
        drop((file, view));
        assert_holds(volume.mount_with_gocryptfs().join("file"), expected);
    });
}
