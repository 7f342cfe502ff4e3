//! Views that a sync tool would upload.

use std::fs;
use std::os::unix::fs::symlink;

use test_support::{MOUNT_NEW, as_both, as_root};

#[test]
fn each_tool_is_known_by_its_marker() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        for (marker, tool) in [
            (".stfolder/id", "Syncthing"),
            (".dropbox", "Dropbox"),
            (".dropbox.cache/x", "Dropbox"),
            (".maestral-root", "Maestral"),
            (".sync_0a1b2c3d4e5f.db", "Nextcloud"),
            ("._sync_0a1b2c3d4e5f.db", "ownCloud"),
            (".849C9593-D756-4E56-8D6E-42412F2A707B", "OneDrive"),
            (".tmp.driveupload/x", "Google Drive"),
            (".grive_state", "Grive"),
            (".insync-trash/x", "Insync"),
            (".sync/ID", "Resilio"),
            (".seafile-data/x", "Seafile"),
            (".debris/x", "MEGA"),
        ] {
            shell.write(format!("synced/{marker}"), "");
            shell.refuses("mount lower synced/deep/view", &[tool, "would upload", "VIEW outside"]);
            fs::remove_dir_all(shell.path("synced")).unwrap();
        }
    });
}

#[test]
fn only_the_view_must_be_outside_and_force_overrides() {
    as_both(|shell| {
        shell.write("synced/.stfolder/id", "");
        shell.write("synced/deep/file", "");
        symlink("synced/deep", shell.path("link")).unwrap();
        shell.refuses("mount --init synced/lower", &["Syncthing"]);
        shell.refuses("mount --init synced", &["Syncthing"]);
        shell.refuses("mount --init lower link/view", &["Syncthing"]);

        shell.ok("mount --init --kdf-cost low synced/lower view");
        shell.ok("unmount view");
        shell.ok("mount synced/lower synced/lower --force");
        assert!(shell.is_mounted("synced/lower"));
    });
}

#[test]
fn settings_folders_do_not_make_the_home_synced() {
    as_root(|shell| {
        let home = shell.sandbox.home();
        for settings in [".dropbox", ".sync", ".seafile-data", ".insync-trash", ".config/onedrive"] {
            shell.write(home.join(settings).join("settings"), "");
        }
        symlink(home.join("view"), shell.path("view")).unwrap();
        shell.ok(MOUNT_NEW);
        assert!(test_support::is_mounted(home.join("view")));
    });
}

#[test]
fn onedrive_is_known_by_its_settings() {
    as_both(|shell| {
        symlink(shell.sandbox.home(), shell.path("home")).unwrap();
        shell.write("home/OneDrive/file", "");
        shell.write("home/My Cloud/file", "");
        symlink("home/My Cloud", shell.path("cloud")).unwrap();
        shell.write("home/.config/onedrive/config", "# sync_dir = \"~/Other\"\n");
        shell.refuses("mount --init lower home/OneDrive/view", &["OneDrive syncs"]);

        shell.write("home/.config/onedrive/config", "sync_dir = \"~/My Cloud\"\n");
        shell.refuses("mount --init lower cloud/view", &["OneDrive syncs"]);
        shell.ok("mount --init --kdf-cost low lower home/OneDrive/view");
    });
}
