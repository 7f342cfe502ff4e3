//! Configs and secrets of gocryptfs volumes that would take too much memory.

use test_support::{Outcome, as_root};

use crate::{SMALL, inflate, limited};

const CONFIG: &str = "lower/gocryptfs.conf";

#[test]
fn a_costly_or_huge_config_and_an_endless_secret_are_refused() {
    as_root(|shell| {
        shell.sandbox.gocryptfs_volume(shell.path("lower"), "");
        let run = |line: &str| Outcome::of(&mut limited(shell, SMALL, line));
        run("mount lower view --passphrase-file /dev/zero").fails(1, &["longer than 2048 bytes"]);
        run("mount lower view --passphrase-file /dev/zero --recovery-key")
            .fails(12, &["no gocryptfs master key"]);

        // Reading the secret would fail with other words.
        let refuses = |words| run("mount lower view --passphrase-file absent").fails(1, &[words]);
        let config = shell.read(CONFIG);
        for (log, words) in [(16, "needs 65 MiB"), (28, "needs 262145 MiB"), (29, "cap"), (63, "cap")] {
            shell.write(CONFIG, config.replace(r#""N": 1024"#, &format!(r#""N": {}"#, 1u64 << log)));
            refuses(words);
        }
        shell.write(CONFIG, r#"{"a":"#.repeat(10_000));
        refuses("does not parse");
        inflate(shell, CONFIG);
        refuses("too large");
    });
}
