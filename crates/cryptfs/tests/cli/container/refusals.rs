//! What a container cannot do is refused by name, before any secret is read.

use test_support::{as_root, names_in};

use super::MOUNT_NEW;

#[test]
fn what_needs_an_ordinary_volume_is_refused_by_name() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low --container 32M lower");
        shell.write("clear/letter", "Dear Ann");
        for (line, what) in [
            ("mount lower view --scope session", "--scope session"),
            ("mount lower view -o allow_granted", "allow_granted"),
            ("mount lower view -o shared", "one machine"),
            ("mount lower view -o strict", "strict"),
            ("mount lower view -o suid", "suid"),
            ("mount lower view -o dev", "-o dev"),
            ("run lower -- true", "cryptfs run"),
            ("check lower --strict", "strict"),
            ("import lower clear", "cryptfs import"),
            ("import lower clear --mirror --force", "cryptfs import"),
            ("adopt lower clear --yes", "cryptfs adopt"),
        ] {
            shell.run_with(line, "").fails(1, &["is a container", what]);
        }
        shell.ok("mount lower view");
        shell.run("grant view --user nobody").fails(1, &["is a container", "cryptfs grant"]);
        shell.run("run lower -- true").fails(1, &["is a container", "cryptfs run"]);
    });
}

#[test]
fn an_ordinary_volume_has_no_image_and_no_size() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low lower");
        shell.refuses("mount lower view -o image", &["not a container"]);
        shell.refuses("grow lower 1G", &["not a container"]);
        shell.refuses("grow absent 1G", &["no volume"]);
    });
}

#[test]
fn a_size_that_cannot_be_had_leaves_no_volume() {
    as_root(|shell| {
        for size in ["20", "31M", "16T", "+5G", "large"] {
            let refused = shell.unchanged_by(|| shell.run(&format!("init lower --container {size}")));
            assert!(refused.code == Some(2) && refused.stderr.contains("from 32M to 15T"), "{refused:#?}");
        }
        let mut limited = shell.program("prlimit --fsize=10000000 env --ignore-signal=XFSZ");
        limited.arg(shell.sandbox.binary()).args(MOUNT_NEW.split(' '));
        limited.arg("--passphrase-file").arg(shell.sandbox.passphrase_file());
        test_support::Outcome::of(&mut limited).fails(1, &["cannot hold an image of 64.00 MiB"]);
        assert!(names_in(&shell.path("lower")).is_empty());
        shell.ok(MOUNT_NEW);
    });
}
