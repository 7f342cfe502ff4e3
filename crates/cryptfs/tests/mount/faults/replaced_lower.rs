//! Another folder takes the place of the lower folder under a mounted view.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;

use rustix::io::Errno;
use test_support::*;

fn sh(sandbox: &Sandbox, script: &str) {
    sandbox.command("sh").args(["-ec", script]).succeeds();
}

fn status(sandbox: &Sandbox, view: &Path) -> String {
    sandbox.cryptfs().arg("status").arg(view).succeeds()
}

/// After the script `swap`, the very next call must fail, whichever it is. `old` is where the script leaves the old folder.
fn assert_stops(sandbox: &Sandbox, mut view: View, swap: &str, old: Option<&str>, warning: &str) {
    fs::create_dir(view.join("folder")).unwrap();
    write_synced(view.join("file"), "old");
    write_synced(view.join("log"), "old");
    let mut log = fs::File::options().append(true).open(view.join("log")).unwrap();
    sh(sandbox, swap);

    assert_fails(fs::write(view.join("folder/new"), "text").or_else(deleted_as_stale), Errno::STALE);
    assert_fails(log.write_all(b" and new").and_then(|()| log.sync_all()), Errno::STALE);
    let file = view.join("file");
    let changes = [
        fs::write(&file, "new"),
        fs::create_dir(view.join("new")),
        fs::rename(&file, view.join("new")),
        fs::hard_link(&file, view.join("new")),
        symlink("file", view.join("new")),
        fs::set_permissions(&file, stat(sandbox.root()).permissions()),
        fs::remove_file(&file),
        fs::read(&file).map(drop),
    ];
    for change in changes {
        assert_fails(change.or_else(deleted_as_stale), Errno::STALE);
    }
    drop(log);
    let text = status(sandbox, &view);
    assert!(text.contains(warning) && text.contains("hint:"), "{text}");

    // If the daemon has heard of the open file's deletion, it has tried to keep a copy in the folder that was going too.
    assert!(view.try_unmount().is_ok() || warning.contains("deleted"));
    view.mount();
    for view in [Some(view), old.map(|old| Volume::at(sandbox, old).mount(""))].into_iter().flatten() {
        assert_eq!(walk(&view), ["file", "folder", "log"].map(Path::new));
        assert_holds(view.join("file"), "old");
        assert_holds(view.join("log"), "old");
    }
}

/// The kernel finds no name in a deleted folder, and so never asks for the change.
fn deleted_as_stale(error: std::io::Error) -> std::io::Result<()> {
    Err(if error.kind() == std::io::ErrorKind::NotFound { Errno::STALE.into() } else { error })
}

const RESTORE: &str = "cp -a lower copy; mv lower old; mv copy lower";

#[test]
fn a_restored_folder_stops_the_view() {
    run(|sandbox| {
        User::nobody().run(|| {
            let warning = format!("what it saved is in {}", sandbox.join("old").display());
            assert_stops(sandbox, sandbox.volume("lower").mount(""), RESTORE, Some("old"), &warning);
        });
    });
}

#[test]
fn a_restored_folder_stops_a_view_in_shared_mode() {
    run(|sandbox| {
        assert_stops(sandbox, sandbox.volume("lower").mount("shared"), RESTORE, Some("old"), "has stopped")
    });
}

#[test]
fn a_restored_folder_stops_a_view_of_a_gocryptfs_volume() {
    run(|sandbox| {
        let view = sandbox.gocryptfs_volume("lower", "").for_cryptfs().mount("");
        assert_stops(sandbox, view, RESTORE, Some("old"), "has stopped");
    });
}

#[test]
fn a_restored_folder_on_fuse_storage_stops_the_view() {
    run(|sandbox| {
        let storage = sandbox.volume("lowest").mount_at(sandbox.folder("storage"), "");
        let view = sandbox.volume(storage.join("lower")).mount("");
        assert_stops(sandbox, view, &format!("cd storage; {RESTORE}"), Some("storage/old"), "has stopped");
    });
}

#[test]
fn a_parent_that_is_restored_stops_the_view() {
    run(|sandbox| {
        User::nobody().run(|| {
            let view = sandbox.volume("home/in/lower").mount("");
            assert_stops(sandbox, view, "mv home old; cp -a old home", Some("old/in/lower"), "has stopped");
        });
    });
}

#[test]
fn a_folder_that_is_deleted_and_restored_stops_the_view() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        assert_stops(
            sandbox,
            view,
            "cp -a lower copy; rm -r lower; cp -a copy lower",
            None,
            "has been deleted",
        );
    });
}

#[test]
fn a_disk_that_is_mounted_over_the_folder_stops_the_view() {
    run(|sandbox| {
        let swap = "cp -a lower copy; mount -t tmpfs tmpfs lower; cp -aT copy lower";
        assert_stops(sandbox, sandbox.volume("lower").mount(""), swap, None, "a file system was mounted");
    });
}

#[test]
fn a_mapping_saves_nothing_into_the_old_folder() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        write_synced(view.join("file"), "old");
        let mut mapping = map_shared(&open_rw(view.join("file")));
        sh(sandbox, RESTORE);
        mapping.copy_from_slice(b"new");
        assert!(mapping.flush().is_err());
        drop(mapping);
        sandbox.cryptfs().arg("unmount").arg(&*view).output().unwrap();
        assert!(!is_mounted(&view));
        assert_holds(Volume::at(sandbox, "old").mount("").join("file"), "old");
    });
}

#[test]
fn the_log_says_why_and_the_view_goes_on_once_its_folder_is_back() {
    run(|sandbox| {
        let (volume, view) = (sandbox.volume("lower"), sandbox.folder("view"));
        let mut daemon = sandbox.cryptfs();
        daemon
            .args(["mount", "--foreground", "lower", "view", "--passphrase-file"])
            .arg(sandbox.passphrase_file());
        let daemon = daemon.stderr(Stdio::piped()).spawn().unwrap();
        eventually("the view is mounted", || is_mounted(&view));
        // The daemon has noted its folder's path by the time that it answers a request.
        assert!(list(&view).is_empty());
        // An empty folder counts from its first entry on.
        sh(sandbox, "mv lower old; mkdir lower; echo one >view/first; cp -aT old lower");
        assert_fails(fs::write(view.join("second"), "two"), Errno::STALE);
        sh(sandbox, "rm -r lower; mv old lower; echo two >view/second");
        assert!(!status(sandbox, &view).contains("warning"));
        sandbox.cryptfs().args(["unmount", "view"]).succeeds();

        let log = String::from_utf8(daemon.wait_with_output().unwrap().stderr).unwrap();
        assert!(log.contains("has stopped, because another folder") && log.contains("works again"), "{log}");
        let view = volume.mount("");
        assert_eq!(list(&view), ["first", "second"]);
    });
}

/// In each case the path leads to the same folder, to nothing, or into a view of that folder.
#[test]
fn moves_links_and_mounts_that_replace_nothing_leave_the_view_working() {
    run(|sandbox| {
        let mut view = sandbox.volume("my home/lower").mount_at(sandbox.folder("view"), "");
        let steps = [
            ("mv 'my home' moved", "mv moved 'my home'"),
            ("mv 'my home' moved; ln -s moved 'my home'", "rm 'my home'; mv moved 'my home'"),
            ("mount --bind 'my home/lower' 'my home/lower'", "umount 'my home/lower'"),
            ("mount --bind view 'my home/lower'", "umount 'my home/lower'"),
            // A lookup of the path would now wait for the request that made it.
            ("mount --bind view 'my home'", "umount 'my home'"),
        ];
        for (n, (step, undo)) in steps.into_iter().enumerate() {
            sh(sandbox, step);
            write_synced(view.join(n.to_string()), step);
            assert!(!status(sandbox, &view).contains("warning"), "{step}");
            sh(sandbox, undo);
        }
        view.unmount();

        // The mount of the ciphertext finds the main view at the path.
        let mut mount = sandbox.cryptfs();
        mount.args([
            "mount",
            "my home/lower",
            "my home/lower",
            "--ciphertext",
            "stored",
            "--passphrase-file",
        ]);
        mount.arg(sandbox.passphrase_file()).succeeds();
        sh(sandbox, "cp -a stored backup; mv 'my home' moved; mkdir 'my home'; cp -a backup 'my home/lower'");
        write_synced(sandbox.join("moved/lower/covered"), "text");
        assert_eq!(list(sandbox.join("moved/lower")).len(), steps.len() + 1);
        let backup = Volume::at(sandbox, "backup").mount("");
        assert_eq!(list(&backup).len(), steps.len());
    });
}
