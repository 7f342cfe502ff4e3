//! Headers that are absent, damaged, newer or kept elsewhere, and the recovery key.

use std::fs;

use test_support::{MOUNT_NEW, Outcome, Shell, as_both, as_root};

const HEADER: &str = "lower/cryptfs.toml";
const SPARE: &str = "lower/cryptfs.toml.spare";

/// Leaves an unmounted volume with one file.
fn volume_with_note(shell: &Shell) -> Outcome {
    let created = shell.run(MOUNT_NEW);
    shell.write("view/note", "kept");
    shell.ok("unmount view");
    created
}

#[test]
fn a_folder_without_a_volume_is_refused() {
    as_both(|shell| {
        shell.write("papers/letter", "clear");
        for line in ["mount absent view", "mount papers view", "mount papers", "mount absent --recovery-key"]
        {
            shell.refuses(line, &["no volume", "cryptfs init"]);
        }
    });
}

#[test]
fn a_damaged_header_falls_back_on_the_spare_and_then_is_refused() {
    as_both(|shell| {
        volume_with_note(shell);
        let half = shell.read(HEADER)[..200].to_owned();
        shell.write(HEADER, &half);
        shell.run("mount lower view").warns(&["spare", "cryptfs.toml"]);
        assert_eq!(shell.read("view/note"), "kept");
        shell.ok("unmount view");

        shell.write(SPARE, &half);
        shell.refuses("mount lower new", &["damaged", "--recovery-key"]);
        shell.refuses("mount --init lower new", &["damaged"]);
    });
}

#[test]
fn a_newer_header_is_refused() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        for copy in [HEADER, SPARE] {
            shell.write(copy, "format = 2\n");
        }
        shell.refuses("mount lower view", &["format 2", "newer version"]);
        shell.refuses("mount lower view --recovery-key", &["format 2"]);
    });
}

#[test]
fn changed_line_ends_do_a_header_no_harm() {
    as_root(|shell| {
        volume_with_note(shell);
        shell.write(HEADER, shell.read(HEADER).replace('\n', "\r\n"));
        shell.ok("mount lower view");
        assert_eq!(shell.read("view/note"), "kept");
    });
}

#[test]
fn an_outside_header_leaves_nothing_in_the_folder() {
    as_both(|shell| {
        let line = "mount --init --kdf-cost low lower view --header outside";
        shell.ok(line);
        assert_eq!(fs::read_dir(shell.path("lower")).unwrap().count(), 0);
        shell.write("view/note", "kept");
        shell.ok("unmount view");

        shell.refuses("mount lower view", &["missing", "--header"]);
        shell.refuses(MOUNT_NEW, &["missing", "--header"]);
        shell.refuses("mount --init lower view --header mistyped", &["already a volume"]);
        assert_eq!(shell.ok(line), "");
        assert_eq!(shell.read("view/note"), "kept");
    });
}

#[test]
fn the_recovery_key_opens_a_volume_whose_header_is_lost() {
    as_both(|shell| {
        let created = volume_with_note(shell);
        for copy in [HEADER, SPARE] {
            fs::remove_file(shell.path(copy)).unwrap();
        }
        shell.refuses("mount lower view", &["missing", "--recovery-key"]);

        let (front, back) = created.recovery_key().split_at(30);
        for saved in [
            format!("{front}{back}"),
            format!("{front}\r\n {back}\r\n").to_lowercase(),
            created.stdout.clone(),
        ] {
            shell.write("saved", saved);
            shell.ok("mount lower view --recovery-key --passphrase-file saved");
            assert_eq!(shell.read("view/note"), "kept");
            shell.ok("unmount view");
        }
    });
}

#[test]
fn a_wrong_recovery_key_exits_with_12() {
    as_root(|shell| {
        let (own, other) = (volume_with_note(shell), shell.run("init other --kdf-cost low"));
        for (key, words) in [
            (other.recovery_key(), "not the recovery key of"),
            (&own.recovery_key()[..69], "mistyped"),
            (test_support::PASSPHRASE, "not a recovery key"),
        ] {
            shell.unchanged_by(|| shell.run_with("mount lower new --recovery-key", key)).fails(12, &[words]);
        }
    });
}

#[test]
fn a_recovery_key_among_the_arguments_is_refused_and_not_repeated() {
    as_root(|shell| {
        let created = volume_with_note(shell);
        for separator in [' ', '='] {
            let line = format!("mount lower --recovery-key{separator}{}", created.recovery_key());
            let outcome = shell.unchanged_by(|| shell.run_with(&line, created.recovery_key()));
            outcome.fails(2, &["history"]);
            assert!(!outcome.stderr.contains(created.recovery_key()));
        }
    });
}
