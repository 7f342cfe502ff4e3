//! `cryptfs check` on the file system inside the image.

use std::fs;
use std::os::unix::fs::FileExt;

use rustix::io::Errno;
use serde_json::{Value, json};
use test_support::{Shell, as_root, assert_fails, assert_holds, flip, names_in, noise, open_rw};

use super::{MOUNT_NEW, debugfs, stored_image};

const NAME: &str = "holiday photos/\x1b[31mred.jpg";

fn fill(shell: &Shell) {
    shell.ok(MOUNT_NEW);
    shell.write(format!("view/{NAME}"), noise(1, 40_000));
    shell.write("view/letter", "Dear Ann");
    shell.ok("unmount view");
}

/// The kinds of the findings, and the whole report.
fn check(shell: &Shell, flags: &str, code: i32) -> (Vec<String>, Value) {
    let outcome = shell.run(&format!("check lower --json {flags}"));
    assert_eq!(outcome.code, Some(code), "{outcome:#?}");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap();
    (findings.iter().map(|it| it["kind"].as_str().unwrap().into()).collect(), report)
}

fn damage_block(shell: &Shell, block: u64) {
    flip(&stored_image(shell, "lower"), (block * 4096 + 2048) / 4048 * 4096 + 100);
}

#[test]
fn a_damaged_page_fails_its_file_alone_and_the_check_names_that_file() {
    as_root(|shell| {
        fill(shell);
        damage_block(shell, debugfs(shell, &format!("bmap \"{NAME}\" 4")).trim().parse().unwrap());
        shell.ok("mount lower view");
        assert_fails(fs::read(shell.path("view").join(NAME)), Errno::IO);
        assert_eq!(shell.read("view/letter"), "Dear Ann");
        shell.ok("unmount view");

        let (kinds, report) = check(shell, "", 26);
        assert_eq!(kinds, ["damaged-page", "inner-files"]);
        assert_eq!(report["findings"][1]["files"], json!([{ "path": NAME }]));
        assert!(!shell.run("check lower").stdout.contains('\x1b'));
        assert_eq!(check(shell, "--repair", 0).0, kinds);
        assert!(check(shell, "", 0).0.is_empty());
    });
}

#[test]
fn a_fault_in_the_inner_file_system_is_found_and_mended_and_can_be_undone() {
    as_root(|shell| {
        fill(shell);
        debugfs(shell, "unlink letter");
        assert_eq!(check(shell, "", 26).0, ["inner-file-system"]);
        let (_, report) = check(shell, "--repair", 0);
        assert!(check(shell, "", 0).0.is_empty());
        shell.ok("mount lower view");
        let found = shell.path("view/lost+found");
        assert_holds(found.join(&names_in(&found)[0]), "Dear Ann");
        shell.ok("unmount view");

        shell.ok("mount lower image -o image");
        let undo = shell.path("image").join(report["repairs"][0]["to"].as_str().unwrap());
        test_support::Run::succeeds(shell.program("e2undo -f").arg(undo).arg("image/container.ext4"));
        shell.ok("unmount image");
        assert_eq!(check(shell, "", 26).0, ["inner-file-system"]);
    });
}

#[test]
fn a_lost_superblock_stops_the_mount_and_the_repair_brings_every_file_back() {
    as_root(|shell| {
        fill(shell);
        damage_block(shell, 0);
        shell.run("mount lower view").fails(1, &["container's file system", "cryptfs check"]);
        assert!(!shell.is_mounted("view"));
        check(shell, "--repair", 0);
        shell.ok("mount lower view");
        assert_holds(shell.path("view").join(NAME), noise(1, 40_000));
    });
}

#[test]
fn a_superblock_with_a_wrong_checksum_and_an_image_that_was_cut_short_are_repaired() {
    as_root(|shell| {
        fill(shell);
        let damages: [fn(&fs::File) -> std::io::Result<()>; 2] =
            [|image| image.write_all_at(b"x", 1024 + 0x78), |image| image.set_len(40 << 20)];
        for damage in damages {
            shell.ok("mount lower image -o image");
            damage(&open_rw(shell.path("image/container.ext4"))).unwrap();
            shell.ok("unmount image");
            assert!(check(shell, "", 26).0.contains(&"inner-file-system".into()));
            check(shell, "--repair", 0);
            shell.ok("mount lower view");
            assert_holds(shell.path("view").join(NAME), noise(1, 40_000));
            shell.ok("unmount view");
        }
    });
}

#[test]
fn one_that_is_open_or_has_crashed_is_not_called_sound_or_damaged() {
    as_root(|shell| {
        fill(shell);
        shell.ok("mount lower view");
        assert!(check(shell, "", 1).1.to_string().contains("is in use"));
        shell.ok("lock view");
        check(shell, "", 0);
        shell.ok("unlock view");
        shell.daemon("view").kill();
        assert_eq!(shell.run("unmount view").code, Some(0));
        assert!(check(shell, "", 1).1.to_string().contains("not closed properly"));
        check(shell, "--repair", 0);
        check(shell, "", 0);
    });
}
