//! Files and pipes that bring a secret late, or never.

use std::io::Write;
use std::process::Stdio;
use std::thread;

use test_support::{Outcome, Shell, as_root};

use crate::{DAEMON, SMALL, inflate, limited};

const PASSPHRASE: &str = "mount lower view";
const RECOVERY_KEY: &str = "mount lower view --recovery-key";

/// Repeats `text` on standard input for as long as the command runs.
fn flooded(shell: &Shell, line: &str, text: &str) -> Outcome {
    let mut child = limited(shell, SMALL, line).stdin(Stdio::piped()).spawn().unwrap();
    let (mut pipe, text) = (child.stdin.take().unwrap(), text.repeat(100));
    thread::scope(|scope| {
        scope.spawn(move || while pipe.write_all(text.as_bytes()).is_ok() {});
        child.wait_with_output().unwrap().into()
    })
}

/// Sends each piece once the one before has been read, and keeps the pipe open.
fn dripped(shell: &Shell, line: &str, pieces: &mut dyn Iterator<Item = &[u8]>) -> Outcome {
    Outcome::fed_slowly(&mut limited(shell, DAEMON, line), pieces)
}

#[test]
fn a_huge_or_endless_secret_is_refused() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        inflate(shell, "huge");
        for file in ["huge", "/dev/zero"] {
            let from_file = |line| Outcome::of(limited(shell, SMALL, line).args(["--passphrase-file", file]));
            from_file(PASSPHRASE).fails(1, &[file, "control character"]);
            from_file(RECOVERY_KEY).fails(12, &["not a recovery key"]);
        }
        for (line, text, code, words) in [
            (PASSPHRASE, "x", 1, "longer than"),
            (PASSPHRASE, "\u{301}\u{323}", 1, "longer than"),
            (PASSPHRASE, "\n", 1, "empty"),
            (RECOVERY_KEY, "\n", 12, "not a recovery key"),
            (RECOVERY_KEY, "CRYPTFS1Q", 12, "mistyped"),
            (RECOVERY_KEY, "CRYPTFS1Q\n", 12, "mistyped"),
        ] {
            flooded(shell, line, text).fails(code, &[words]);
        }
    });
}

#[test]
fn a_passphrase_is_not_cut_where_a_piece_ends_in_the_byte_of_a_line_end() {
    as_root(|shell| {
        // In UTF-16BE, 上 ends in the byte of LF.
        let passphrase = "more than sixteen characters 上 and then some\n";
        let bytes: Vec<_> =
            format!("\u{feff}{passphrase}").encode_utf16().flat_map(u16::to_be_bytes).collect();
        let mut pieces = bytes.split_inclusive(|&byte| byte == b'\n');
        dripped(shell, "init lower --kdf-cost low", &mut pieces).quiet_success();
        shell.run_with(PASSPHRASE, passphrase).quiet_success();
        shell.ok("unmount view");
    });
}

#[test]
fn the_saved_output_of_init_may_come_line_by_line_and_in_utf16() {
    as_root(|shell| {
        let saved = shell.ok("init lower --kdf-cost low");
        let utf16 = format!("\u{feff}{saved}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [saved.into_bytes(), utf16] {
            dripped(shell, RECOVERY_KEY, &mut bytes.split_inclusive(|&byte| byte == b'\n')).quiet_success();
            shell.ok("unmount view");
        }
    });
}

#[test]
fn a_bad_line_is_refused_although_the_pipe_stays_open() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        dripped(shell, RECOVERY_KEY, &mut [&b"CRYPTFS1Q\n"[..]].into_iter()).fails(12, &["mistyped"]);
    });
}
