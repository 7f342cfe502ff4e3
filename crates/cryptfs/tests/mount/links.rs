//! Symbolic and hard links.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::io::Errno;
use test_support::*;

/// The longest target whose sealed form fits a link below.
const LONGEST_TARGET: usize = 3039;

#[test]
fn link_targets_are_arbitrary_bytes() {
    with_view(|view| {
        let lengths = [1, 2, 3, 15, 16, 17, 255, 1024, LONGEST_TARGET];
        let target = |len: usize| OsString::from_vec(noise(len as u64, len));
        for len in lengths {
            symlink(target(len), view.join(len.to_string())).unwrap();
        }
        now_and_after_remount(view, |view| {
            for len in lengths {
                let link = view.join(len.to_string());
                assert_eq!(stat(&link).len(), len as u64);
                assert_eq!(fs::read_link(link).unwrap().into_os_string(), target(len));
            }
        });
    });
}

#[test]
fn a_target_over_the_limit_is_refused_and_leaves_nothing() {
    with_view(|view| {
        let added = added_by(view.lower(), || {
            let refused = symlink("t".repeat(LONGEST_TARGET + 1), view.join("n".repeat(255)));
            assert_fails(refused, Errno::NAMETOOLONG);
        });
        assert!(added.is_empty(), "{added:?}");
    });
}

#[test]
fn symbolic_links_are_followed_after_being_moved_and_linked() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        fs::create_dir(view.join("folder")).unwrap();
        fs::write(view.join("file"), "inside").unwrap();
        fs::write(sandbox.join("file"), "outside").unwrap();
        symlink("../file", view.join("relative")).unwrap();
        symlink(sandbox.join("file"), view.join("absolute")).unwrap();
        symlink("loop", view.join("loop")).unwrap();
        fs::rename(view.join("relative"), view.join("folder/moved")).unwrap();
        fs::hard_link(view.join("absolute"), view.join("folder/linked")).unwrap();
        now_and_after_remount(&mut view, |view| {
            assert_eq!(fs::read(view.join("folder/moved")).unwrap(), b"inside");
            assert_eq!(fs::read(view.join("folder/linked")).unwrap(), b"outside");
            assert_fails(fs::read(view.join("loop")), Errno::LOOP);
        });
    });
}

#[test]
fn link_counts_follow_links_and_subfolders() {
    with_view(|view| {
        fs::create_dir_all(view.join("folder/a")).unwrap();
        fs::write(view.join("file"), "text").unwrap();
        for name in ["second", "third", "folder/fourth"] {
            fs::hard_link(view.join("file"), view.join(name)).unwrap();
        }
        assert_eq!(stat(view.join("file")).nlink(), 4);
        fs::remove_file(view.join("second")).unwrap();
        fs::write(view.join("other"), "").unwrap();
        fs::rename(view.join("other"), view.join("third")).unwrap();
        fs::create_dir(view.join("folder/b")).unwrap();
        let below = stat(stored_by(view, || fs::write(view.join("folder/c"), "").unwrap()).parent().unwrap());
        now_and_after_remount(view, |view| {
            assert_eq!(stat(view.join("file")).nlink(), 2);
            assert_eq!(stat(view.join("folder")).nlink(), below.nlink());
        });
    });
}
