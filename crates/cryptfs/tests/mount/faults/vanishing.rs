//! A lower folder that goes away under a mounted view.

use std::fs;
use std::io::Write;

use test_support::*;

/// Every kind of request must be answered, by a daemon that can still be asked and unmounted.
fn lose_lower(sandbox: &Sandbox, view: &View, lose: impl FnOnce()) {
    fs::create_dir(view.join("folder")).unwrap();
    write_synced(view.join("folder/file"), noise(1, 10 * PAGE));
    let (daemon, mut held) = (view.daemon(), open_rw(view.join("held")));
    lose();

    eventually("the file is gone from the view", || fs::read(view.join("folder/file")).is_err());
    assert!(fs::write(view.join("new"), "text").is_err());
    assert!(fs::create_dir(view.join("folder/new")).is_err());
    assert!(fs::rename(view.join("folder"), view.join("other")).is_err());
    assert!(fs::remove_file(view.join("folder/file")).is_err());
    // The kernel goes on listing a dead FUSE file system from its cache, so this need only return.
    let _ = fs::read_dir(view).map(|entries| entries.take(100).count());
    // A deleted file can be written to its last close, so these need only return.
    let _ = held.write_all(b"text").and_then(|()| held.sync_all());
    drop(held);

    assert_eq!(view.daemon().pid(), daemon.pid());
    // This fails if the last sync does, and takes the view away all the same.
    sandbox.cryptfs().arg("unmount").arg(view.as_os_str()).output().unwrap();
    assert!(!is_mounted(view));
    daemon.wait_for_exit();
}

#[test]
fn a_deleted_lower_folder_gives_errors() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        lose_lower(sandbox, &view, || {
            sandbox.command("rm").args(["-r", "lower"]).succeeds();
            eventually("nothing is listed", || {
                fs::read_dir(&view).map_or(true, |entries| entries.flatten().count() == 0)
            });
        });
    });
}

/// As when a network file system loses its server for good.
#[test]
fn a_lower_file_system_that_dies_gives_errors() {
    run(|sandbox| {
        let below = sandbox.volume("lowest").mount("");
        let view = sandbox.volume(below.join("lower")).mount("");
        lose_lower(sandbox, &view, || below.daemon().kill());
    });
}
