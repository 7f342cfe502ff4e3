//! What lies in a lower folder and no view shows: unencrypted files, and files under a retired key.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use test_support::{MOUNT_NEW, Run, Shell, as_root, noise};

use crate::check::fixture::Report;

/// Makes the volume `lower` with the file `a/b/kept`, and gives the stored path of `a/b` from the shell's folder.
pub fn volume(shell: &Shell, is_native: bool) -> PathBuf {
    if is_native {
        shell.ok("init --kdf-cost low lower");
    } else {
        shell.sandbox.gocryptfs_volume(shell.path("lower"), "");
    }
    shell.write("in/a/b/kept", "kept");
    shell.ok("import lower in");
    stored(shell, "lower", "a/b")
}

fn stored(shell: &Shell, dir: &str, clear: &str) -> PathBuf {
    PathBuf::from(dir).join(shell.run(&format!("locate {dir} {clear}")).stdout.trim())
}

fn findings(shell: &Shell, flags: &str, code: i32) -> Vec<String> {
    Report::of(shell.run(&format!("check lower --json {flags}")), code).findings()
}

#[test]
fn check_and_status_name_unencrypted_entries_at_any_depth_in_both_formats() {
    as_root(|shell| {
        for is_native in [true, false] {
            let deep = volume(shell, is_native);
            shell.write("lower/folder/inner", "clear");
            // Compressed data is as random as ciphertext.
            shell.write(deep.join("photo.jpg"), noise(1, 9000));
            symlink("/etc/passwd", shell.path(deep.join("link"))).unwrap();
            let expected = ["a/b/link unencrypted", "a/b/photo.jpg unencrypted", "folder unencrypted"];
            assert_eq!(findings(shell, "", 1), expected);
            shell.run("check lower").fails(1, &["3 unencrypted files", "cryptfs adopt"]);
            if is_native {
                assert_eq!(shell.unchanged_by(|| findings(shell, "--repair", 1)), expected);
            }
            shell.run("mount lower -o ro").warns(&["unencrypted files: folder\n"]);
            let status = shell.status("lower");
            let warning = status["warnings"][0].as_str().unwrap();
            assert!(["/link", "/photo.jpg", "folder"].iter().all(|it| warning.contains(it)), "{warning}");
            assert!(status["search_cut_short"].is_null());
            shell.ok("unmount lower");
            fs::remove_dir_all(shell.path("lower")).unwrap();
        }
    });
}

#[test]
fn ciphertext_under_any_name_and_other_programs_entries_are_not_called_unencrypted() {
    as_root(|shell| {
        let deep = volume(shell, true);
        let file = stored(shell, "lower", "a/b/kept");
        for copy in ["lower/renamed".into(), deep.join("renamed too")] {
            fs::copy(shell.path(&file), shell.path(copy)).unwrap();
        }
        fs::copy(shell.path("lower/cryptfs.toml"), shell.path("lower/key.bak")).unwrap();
        fs::rename(shell.path(&deep), shell.path(deep.with_file_name("by hand"))).unwrap();
        for name in ["lost+found/#12", ".stversions/old", "@eaDir/index", ".syncthing.x.tmp"] {
            shell.write(format!("lower/{name}"), "clear");
        }
        assert!(findings(shell, "", 26).iter().all(|it| !it.contains("unencrypted")));
        assert!(shell.ok("adopt lower --yes").contains("no unencrypted files"));
    });
}

#[test]
fn a_move_refuses_a_clear_file_in_a_stored_folder_and_its_hint_leads_on() {
    as_root(|shell| {
        let deep = volume(shell, true);
        shell.write(deep.join("stray"), "clear");
        for line in ["rekey lower", "rekey lower --force", "decrypt lower", "encrypt lower"] {
            shell.unchanged_by(|| shell.run(line)).fails(1, &["stray", "cryptfs adopt"]);
        }
        let exported = shell.run("export lower out");
        assert!(exported.code == Some(1) && exported.stderr.contains("cryptfs adopt"), "{exported:#?}");
        shell.ok("adopt lower --yes");
        shell.write("lower/top", "clear");
        shell.run("rekey lower").warns(&["unencrypted files: top\n"]);
        assert_eq!(shell.ok("cat lower a/b/stray"), "clear");
    });
}

#[test]
fn run_names_what_was_saved_past_its_view_meanwhile() {
    as_root(|shell| {
        let deep = volume(shell, true);
        // This test's process is outside the namespace, as tmux would be.
        let outside = format!("/proc/{}/root{}", std::process::id(), shell.path(deep.join("note")).display());
        shell.run(&format!("run lower -- touch {outside}")).warns(&["unencrypted files", "/note\n"]);
    });
}

#[test]
fn status_says_when_its_search_has_reached_the_limit_and_still_sees_the_top() {
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("lower"), 1024);
        shell.ok(MOUNT_NEW);
        shell.write("view/folder/file", "");
        let folder = shell.path(stored(shell, "lower", "folder"));
        (0..100_000).for_each(|number| fs::write(folder.join(format!("._{number}")), "").unwrap());
        // It comes after every stored name.
        shell.write("lower/{last}", "clear");
        let status = shell.ok("status view");
        assert!(status.contains("limit of 100,000 entries") && status.contains("files: {last}"), "{status}");
        assert_eq!(shell.status("view")["search_cut_short"], true);
    });
}

#[test]
fn files_under_a_retired_key_are_named_with_the_command_that_brings_them_back() {
    as_root(|shell| {
        volume(shell, true);
        shell.program("cp -a lower laptop").succeeds();
        shell.write("late/a/b/late", "late");
        shell.ok("import laptop late");
        let late = stored(shell, "laptop", "a/b/late");
        // A further key's files look the same to whoever lacks the retired key.
        shell.ok("init --kdf-cost low lower --name other");
        shell.ok("import lower in --name other");
        shell.ok("rekey lower");
        shell.ok("mount lower view");
        assert_eq!(shell.status("view")["warnings"], serde_json::json!([]));

        let arrived = PathBuf::from("lower").join(late.strip_prefix("laptop").unwrap());
        shell.write(&arrived, fs::read(shell.path(&late)).unwrap());
        shell.write(arrived.with_file_name("stray"), "clear");
        assert!(shell.ok("status view").contains("lower --retired"));
        shell.ok("unmount view");
        shell.run("import lower --retired").fails(1, &["stray", "cryptfs adopt"]);
        shell.ok("adopt lower --yes");

        let words = ["retired key", "a/b/late", "lower --retired"];
        shell.run("mount lower view").warns(&words);
        shell.ok("unmount view");
        shell.run("ls lower").warns(&words);
        shell.run("export lower some a/b").warns(&words);
        shell.run("export lower all").fails(1, &words);
        assert_eq!(shell.read("all/a/b/stray"), "clear");
        assert_eq!(findings(shell, "", 1), ["a/b/late retired-key"]);

        shell.ok("import lower --retired");
        shell.ok("check lower");
        assert_eq!(shell.ok("cat lower a/b/late"), "late");
    });
}

#[test]
fn a_repository_that_tracks_the_ciphertext_is_no_clear_text_and_any_other_is() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low lower");
        shell.write("lower/.gitignore", "*.tmp");
        shell.program("git -C lower init -q").succeeds();
        assert_eq!(shell.run("check lower").code, Some(1));
        shell.program("git -C lower add .").succeeds();
        assert_eq!(shell.run("check lower").code, Some(0));
    });
}
