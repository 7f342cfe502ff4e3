//! The daemon works from descriptors, and never follows a link in the lower folder.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::thread;

use rustix::fs::OFlags;
use test_support::*;

fn the_lower_folder_can_move_while_mounted(sandbox: &Sandbox) {
    let mut view = sandbox.volume("before/lower").mount("");
    fs::create_dir(view.join("folder")).unwrap();
    fs::write(view.join("folder/old"), "old").unwrap();
    view.remount();
    fs::rename(sandbox.join("before"), sandbox.join("after")).unwrap();
    let decoy = sandbox.folder("before/lower");

    assert_holds(view.join("folder/old"), "old");
    fs::write(view.join("new"), "new").unwrap();
    drop(view);
    assert_empty(decoy);
    assert_holds(Volume::at(sandbox, "after/lower").mount("").join("new"), "new");
}

fn a_lower_symlink_is_never_followed(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let stored_file = stored_by(&view, || write_synced(view.join("file"), "text"));
    let stored_folder = stored_by(&view, || fs::create_dir(view.join("folder")).unwrap());
    view.remount();
    // These keep the kernel sending requests for the nodes after their entries are replaced.
    let [file, folder] = ["file", "folder"].map(|name| open(view.join(name), OFlags::PATH).unwrap());

    let (other_file, other_folder) = (sandbox.join("other-file"), sandbox.folder("other-folder"));
    fs::write(&other_file, "not the volume's").unwrap();
    let changed = || [&other_file, &other_folder].map(stat).map(|found| (found.ctime(), found.ctime_nsec()));
    let before = changed();
    fs::remove_file(&stored_file).unwrap();
    fs::remove_dir(&stored_folder).unwrap();
    symlink(&other_file, stored_file).unwrap();
    symlink(&other_folder, stored_folder).unwrap();

    // Each of these may fail or not, as long as it stays inside the volume.
    for path in [path_of(&file), path_of(&folder), view.join("file"), view.join("folder")] {
        let _ = fs::write(&path, "overwritten");
        let _ = fs::write(path.join("new"), "");
        let _ = fs::create_dir(path.join("subfolder"));
        let _ = rustix::fs::chmod(&path, 0o777.into());
        let _ = set_attribute(&path, "user.a", "value");
    }
    assert_holds(&other_file, "not the volume's");
    assert_empty(&other_folder);
    assert_eq!(changed(), before);
}

/// Once the view covers the lower folder, any path to that folder leads back into the daemon. With
/// more callers than the daemon has threads, one such call would hang the mount.
fn a_covering_mount_never_calls_into_itself(sandbox: &Sandbox) {
    let volume = sandbox.volume("lower");
    let mut view = volume.cover("");
    let name = |caller: usize| format!("{caller:02}{}", "x".repeat(250));
    thread::scope(|scope| {
        for caller in 0..32 {
            let root = &*view;
            scope.spawn(move || {
                let (folder, moved) = (root.join(format!("new-{caller}")), root.join(name(caller)));
                fs::create_dir(&folder).unwrap();
                write_synced(folder.join("file"), noise(1, 3 * PAGE));
                set_attribute(folder.join("file"), "user.a", "value").unwrap();
                symlink("file", folder.join("soft")).unwrap();
                fs::hard_link(folder.join("file"), folder.join("hard")).unwrap();
                chmod(&folder, 0o700);
                fs::rename(folder, moved).unwrap();
                rustix::fs::statvfs(root).unwrap();
                chmod(root, 0o750);
                set_attribute(root, "user.a", "value").unwrap();
                fs::File::open(root).unwrap().sync_all().unwrap();
                assert!(list(root).contains(&name(caller).into()));
            });
        }
    });
    now_and_after_remount(&mut view, |view| {
        assert_eq!(walk(view).len(), 32 * 4);
        assert_same(&fs::read(view.join(name(31)).join("soft")).unwrap(), &noise(1, 3 * PAGE), "the file");
    });
}

test_as_root_and_user!(
    the_lower_folder_can_move_while_mounted,
    a_lower_symlink_is_never_followed,
    a_covering_mount_never_calls_into_itself,
);
