//! Files that are opened by handle after the kernel has forgotten them, as an NFS server does.

use std::fs::{self, File};
use std::io::read_to_string;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{OFlags, inotify};
use rustix::io::Errno;
use test_support::*;

use crate::twin::Twins;

fn read_afresh(view: &Path, handle: &FileHandle) -> Result<String, Errno> {
    evict_unused(view);
    Ok(read_to_string(handle.open(&File::open(view).unwrap(), OFlags::RDONLY)?).unwrap())
}

fn file(view: &Path, name: &str) -> FileHandle {
    fs::create_dir_all(view.join(name).parent().unwrap()).unwrap();
    fs::write(view.join(name), name).unwrap();
    FileHandle::of(view.join(name))
}

#[test]
fn a_handle_follows_its_file_until_that_is_deleted() {
    run(|sandbox| {
        sandbox.permit_allow_other();
        for (user, options) in [(User::current(), "shared"), (User::nobody(), "allow_other")] {
            let view = user.run(|| sandbox.volume(options).mount(options));
            let names = ["top", "a/b/c/deep", "a/other", &format!("{0}/{0}", "long".repeat(50))];
            let handles = names.map(|name| file(&view, name));
            for (name, handle) in names.iter().zip(&handles) {
                assert_eq!(read_afresh(&view, handle).as_deref(), Ok(*name));
            }
            fs::rename(view.join("a/b"), view.join("moved")).unwrap();
            fs::hard_link(view.join("top"), view.join("a/link")).unwrap();
            fs::remove_file(view.join("top")).unwrap();
            fs::remove_file(view.join("a/other")).unwrap();
            assert_eq!(read_afresh(&view, &handles[0]).as_deref(), Ok(names[0]));
            assert_eq!(read_afresh(&view, &handles[1]).as_deref(), Ok(names[1]));
            assert_eq!(read_afresh(&view, &handles[2]), Err(Errno::STALE));

            // The kernel asks for `..` up to the root, to give a folder its path.
            let folder = FileHandle::of(view.join("moved/c"));
            evict_unused(&view);
            let folder = folder.open(&File::open(&view).unwrap(), OFlags::DIRECTORY).unwrap();
            assert_eq!(fs::read_link(path_of(&folder)).unwrap(), view.join("moved/c"));
            assert_eq!(list(path_of(&folder)), ["deep"]);
        }
    });
}

#[test]
fn a_file_that_the_kernel_holds_without_its_folder_is_opened_again() {
    with_view(|view| {
        let (handle, root) = (file(view, "from/file"), File::open(&**view).unwrap());
        evict_unused(view);
        let _held = handle.open(&root, OFlags::PATH).unwrap();
        assert_eq!(read_afresh(view, &handle).as_deref(), Ok("from/file"));
        fs::create_dir(view.join("to")).unwrap();
        fs::rename(view.join("from/file"), view.join("to/file")).unwrap();
        evict_unused(view);
        handle.open(&root, OFlags::RDWR).unwrap().write_all_at(b"FROM", 0).unwrap();
        assert_holds(view.join("to/file"), "FROM/file");
    });
}

/// The kernel keeps a watched inode, and so never asks for it by its handle.
#[test]
fn a_watched_file_is_opened_after_its_folder_is_forgotten() {
    with_view(|view| {
        let (handle, watcher) =
            (file(view, "a/b/file"), inotify::init(inotify::CreateFlags::CLOEXEC).unwrap());
        inotify::add_watch(&watcher, view.join("a/b/file"), inotify::WatchFlags::MODIFY).unwrap();
        for _ in 0..3 {
            assert_eq!(read_afresh(view, &handle).as_deref(), Ok("a/b/file"));
        }
    });
}

/// ext4 gives the number out again at once, and often within the same tick of its clock.
#[test]
fn a_stale_handle_does_not_open_the_file_that_has_its_number() {
    run(|sandbox| {
        let disk = sandbox.ext4("disk", 16);
        for options in ["", "shared"] {
            let view = sandbox.volume(disk.join(format!("lower-{options}"))).mount(options);
            let (mut stale, mut numbers) = (Vec::new(), Vec::new());
            for _ in 0..100 {
                File::create(view.join("file")).unwrap();
                let (handle, number) = (FileHandle::of(view.join("file")), stat(view.join("file")).ino());
                assert!(!stale.contains(&handle));
                fs::remove_file(view.join("file")).unwrap();
                stale.push(handle);
                numbers.push(number);
            }
            let live = file(&view, "file");
            assert!(numbers.iter().enumerate().any(|(at, number)| numbers[..at].contains(number)));
            stale.iter().for_each(|handle| assert_eq!(read_afresh(&view, handle), Err(Errno::STALE)));
            assert_eq!(read_afresh(&view, &live).as_deref(), Ok("file"));
        }
    });
}

#[test]
fn a_handle_follows_a_file_that_is_moved_from_outside_but_not_out_of_sight() {
    run(|sandbox| {
        let twins = Twins::with_file(sandbox, "");
        let (view, folder) = (&twins.near, twins.near_stored().parent().unwrap().to_owned());
        let handle = file(view, "folder/note");
        assert_eq!(read_afresh(view, &handle).as_deref(), Ok("folder/note"));
        let moved = added_by(twins.far.lower(), || {
            fs::rename(twins.far.join("folder"), twins.far.join("moved")).unwrap();
        });
        let moved = view.lower().join(&moved[0]);
        fs::rename(folder, &moved).unwrap();
        assert_eq!(read_afresh(view, &handle).as_deref(), Ok("folder/note"));

        let versions = view.lower().join(".stversions");
        fs::create_dir(&versions).unwrap();
        fs::rename(&moved, versions.join(moved.file_name().unwrap())).unwrap();
        eventually("the folder has gone", || list(view).is_empty());
        assert_eq!(read_afresh(view, &handle), Err(Errno::STALE));
    });
}

#[test]
fn a_locked_view_opens_no_handle() {
    run(|sandbox| {
        let view = &sandbox.volume("lower").mount("");
        let (handle, root) = (file(view, "folder/file"), File::open(view).unwrap());
        sandbox.cryptfs().arg("lock").arg(&**view).succeeds();
        evict_unused(view);
        // Newer kernels report every failure as ESTALE.
        assert!(matches!(handle.open(&root, OFlags::PATH), Err(Errno::NOKEY | Errno::STALE)));
        let mut unlock = sandbox.cryptfs();
        unlock.arg("unlock").arg(&**view).arg("--passphrase-file").arg(sandbox.passphrase_file()).succeeds();
        assert_eq!(read_afresh(view, &handle).as_deref(), Ok("folder/file"));
    });
}
