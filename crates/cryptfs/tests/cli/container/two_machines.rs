//! A container that a sync tool or a share brings to a second machine.

use std::fs;

use rustix::io::Errno;
use test_support::{Outcome, Run, Shell, as_root, assert_fails, eventually, names_in, write_synced};

use super::{MOUNT_NEW, stored_image};

/// Runs `cryptfs` under another host name.
fn on_laptop(shell: &Shell, line: &str) -> Outcome {
    let mut command = shell.program("unshare --uts sh -c");
    command.args([r#"hostname laptop && exec "$@""#, "sh"]).arg(shell.sandbox.binary()).args(line.split(' '));
    Outcome::of(command.arg("--passphrase-file").arg(shell.sandbox.passphrase_file()))
}

#[test]
fn a_second_machine_is_refused_by_name_while_the_first_has_it_open() {
    as_root(|shell| {
        on_laptop(shell, MOUNT_NEW).quiet_success();
        shell.write("view/letter", "Dear Ann");
        shell.ok("sync view");
        shell.program("cp -a lower synced").succeeds();
        for line in [
            "mount synced other",
            "mount synced other -o ro",
            "grow synced 1G",
            "check synced --repair",
            "rekey synced",
        ] {
            shell.run(line).fails(1, &["open on the machine laptop", "--take-over"]);
        }
        assert!(!shell.is_mounted("other"));
        shell.run("mount synced other --force").fails(1, &["open on the machine laptop"]);
        shell.ok("mount synced other --take-over");
        assert_eq!(shell.read("other/letter"), "Dear Ann");
        shell.ok("unmount other");
        shell.ok("mount synced other");

        shell.ok("unmount view");
        shell.ok("mount lower view");
    });
}

#[test]
fn a_second_path_on_the_same_machine_is_refused_and_a_reader_locks_when_the_image_changes() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        // Hard links show the same image in another folder, as a second file system over the storage does.
        shell.program("cp -al lower linked").succeeds();
        shell.run("mount linked other").fails(1, &["open on this machine already"]);
        shell.ok("unmount view");

        shell.ok("mount lower other -o ro");
        shell.program("touch").arg(stored_image(shell, "lower")).succeeds();
        eventually("the reader has locked", || shell.status("other")["state"] == "locked");
    });
}

#[test]
fn a_conflict_copy_of_the_image_is_reported_and_can_be_read() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/letter", "the other version");
        shell.ok("lock view");
        let image = stored_image(shell, "lower");
        let copy = image.with_added_extension("sync-conflict-20260101-120000-ABCDEFG");
        shell.program("cp -a").args([&image, &copy]).succeeds();
        let words = ["1 conflicting version of its image", "-o image"];
        shell.run("unlock view").warns(&words);
        shell.write("view/letter", "this version");
        assert!(shell.status("view")["warnings"][0].as_str().unwrap().contains(words[0]));
        shell.ok("unmount view");
        shell.run("mount lower view").warns(&words);
        shell.ok("unmount view");
        assert!(shell.ok("check lower").contains("a conflict copy"));

        shell.ok("mount lower image -o image");
        let shown = shell.path("image").join(&names_in(&shell.path("image"))[1]);
        assert_eq!(shell.program("debugfs -R").arg("cat letter").arg(&shown).succeeds(), "the other version");
        fs::remove_file(shown).unwrap();
        shell.write("image/note", "saved beside the image");
        shell.ok("unmount image");
        shell.run("mount lower view").warns(&["1 file beside its image"]);
    });
}

#[test]
fn an_image_that_is_replaced_while_it_is_open_locks_the_view_and_both_versions_stay() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/letter", "the other version");
        shell.ok("lock view");
        let image = stored_image(shell, "lower");
        shell.program("cp -a").arg(&image).arg("incoming").succeeds();
        shell.ok("unlock view");
        write_synced(shell.path("view/letter"), "this version");
        shell.write("view/draft", "unsynced");
        fs::rename(shell.path("incoming"), &image).unwrap();

        eventually("it has locked", || shell.status("view")["state"] == "locked");
        assert_fails(fs::read(shell.path("view/letter")), Errno::NOKEY);
        shell.run("unlock view").warns(&["1 conflicting version"]);
        assert_eq!(shell.read("view/letter"), "the other version");
        shell.ok("unmount view");
        shell.ok("mount lower image -o image");
        let copy = shell.path("image").join(&names_in(&shell.path("image"))[1]);
        let read = |name| shell.program("debugfs -R").arg(format!("cat {name}")).arg(&copy).succeeds();
        assert_eq!(["letter", "draft"].map(read), ["this version", "unsynced"]);
    });
}
