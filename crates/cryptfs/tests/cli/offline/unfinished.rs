//! Reading a volume in the midst of a move.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use test_support::{Outcome, Run, Shell, as_root};

use super::moves::traced;
use super::sample::*;
use super::start;
use crate::check::fixture::tree;

/// Kills `line` at every third rename, and reads what is then in `dir`, a copy of `start`.
fn all_is_read_midway(line: &str, prepare: fn(&Shell)) {
    as_root(|shell| {
        small(shell, "clear");
        shell.write("clear/IMG_20260101_0123456789_more.jpg", "its name begins like base64");
        prepare(shell);
        let (expected, mut unfinished) = (tree(&shell.path("clear")), 0);
        for when in (3..).step_by(3) {
            shell.program("rm -rf dir out").succeeds();
            shell.program("find -mindepth 1 -delete").current_dir(shell.sandbox.home()).succeeds();
            shell.program("cp -a start dir").succeeds();
            let options =
                format!("-o /dev/null -e trace=renameat2 -e inject=renameat2:signal=KILL:when={when}");
            if traced(shell, &options, line).output().unwrap().status.signal().is_none() {
                break;
            }
            unfinished += 1;
            let read = |line: &str| {
                let outcome = shell.run(line);
                assert!(
                    outcome.code == Some(0) && outcome.stderr.contains("unfinished move"),
                    "{outcome:#?}"
                );
                outcome.stdout
            };
            read("export dir out");
            assert_eq!(tree(&shell.path("out")), expected);
            assert!(BTreeSet::from_iter(read("ls -R dir").lines()).into_iter().eq(expected.keys()));
            assert_eq!(read("cat dir twin folder/secret"), SECRET.repeat(2));
            assert_eq!(shell.run("cat dir cryptfs.moving").code, Some(1));

            // Without the marker, one half would pass for the whole.
            let options = "-o /dev/null -P dir/cryptfs.moving -e trace=pread64 -e inject=pread64:error=EIO";
            let outcome = Outcome::of(&mut traced(shell, options, "ls dir"));
            assert!(outcome.code == Some(1) && outcome.stderr.contains("Input/output error"), "{outcome:#?}");
        }
        assert!(unfinished > 1);
    });
}

#[test]
fn an_unfinished_encrypt_is_read_whole() {
    all_is_read_midway("encrypt dir --kdf-cost low", start::clear);
}

#[test]
fn an_unfinished_decrypt_is_read_whole() {
    all_is_read_midway("decrypt dir", start::native);
}

#[test]
fn an_unfinished_decrypt_of_gocryptfs_is_read_whole() {
    all_is_read_midway("decrypt dir", start::gocryptfs);
}

#[test]
fn an_unfinished_migration_is_read_whole() {
    all_is_read_midway("encrypt dir --kdf-cost low", start::gocryptfs);
}
