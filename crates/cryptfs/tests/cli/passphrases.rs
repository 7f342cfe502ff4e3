//! Passphrases from files and pipes.

use std::io::Write;
use std::process::Stdio;

use test_support::{Outcome, PASSPHRASE, as_both, as_root};

/// In UTF-16, one byte of 上 is that of a line end.
const COMPOSED: &str = "cr\u{e8}me br\u{fb}l\u{e9}e 上 for two";
const DECOMPOSED: &str = "cre\u{300}me bru\u{302}le\u{301}e 上 for two";

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn every_way_of_saving_a_passphrase_opens_the_same_volume() {
    as_root(|shell| {
        shell.run_with("init lower --kdf-cost low", COMPOSED).quiet_success();
        for saved in [
            format!("{COMPOSED}\n").into_bytes(),
            format!("{COMPOSED}\r\nsecond line\r\n").into_bytes(),
            format!("{COMPOSED}\r").into_bytes(),
            format!("\u{feff}{COMPOSED}").into_bytes(),
            DECOMPOSED.into(),
            utf16(&format!("\u{feff}{COMPOSED}\r\n"), u16::to_le_bytes),
            utf16(&format!("\u{feff}{DECOMPOSED}"), u16::to_be_bytes),
        ] {
            shell.write("saved", &saved);
            shell.ok("mount lower view --passphrase-file saved");
            shell.ok("unmount view");
            shell.run_with("mount lower view", &saved).quiet_success();
            shell.ok("unmount view");
        }
    });
}

#[test]
fn a_pipe_may_stay_open_and_bring_its_line_in_pieces() {
    as_root(|shell| {
        shell.run_with("init lower --kdf-cost low", COMPOSED).quiet_success();
        for line in
            [format!("{COMPOSED}\n").into_bytes(), utf16(&format!("\u{feff}{COMPOSED}\n"), u16::to_le_bytes)]
        {
            let mut mount = shell.command("mount lower view").stdin(Stdio::piped()).spawn().unwrap();
            let mut pipe = mount.stdin.take().unwrap();
            for byte in line {
                pipe.write_all(&[byte]).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            Outcome::from(mount.wait_with_output().unwrap()).quiet_success();
            shell.ok("unmount view");
        }
    });
}

#[test]
fn a_wrong_passphrase_exits_with_12() {
    as_both(|shell| {
        shell.ok("init lower --kdf-cost low");
        for wrong in ["short".into(), format!("{PASSPHRASE} ")] {
            shell
                .unchanged_by(|| shell.run_with("mount lower new/view", wrong))
                .fails(12, &["wrong passphrase"]);
        }
    });
}

#[test]
fn a_short_passphrase_needs_the_flag() {
    as_both(|shell| {
        // Fifteen characters, in thirty bytes.
        let short = "\u{e9}".repeat(15);
        for line in ["init lower", "mount --init lower view"] {
            shell.unchanged_by(|| shell.run_with(line, &short)).fails(1, &["16", "--allow-short-passphrase"]);
        }
        shell.run_with("init lower --kdf-cost low --allow-short-passphrase", &short).quiet_success();
        shell.run_with("mount lower view", &short).quiet_success();
        shell.run_with("init other --kdf-cost low", "x".repeat(16)).quiet_success();
    });
}

#[test]
fn input_that_is_no_passphrase_is_named() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        shell.write("latin1", b"cr\xe8me br\xfbl\xe9e\n");
        shell.write("long", "x".repeat(100_000));
        shell.refuses("mount lower view", &["empty", "standard input"]);
        shell.refuses("init other --allow-short-passphrase", &["empty"]);
        shell.refuses("mount lower view --passphrase-file absent", &["cannot read absent"]);
        shell.refuses("mount lower view --passphrase-file latin1", &["latin1", "UTF-8"]);
        shell.refuses("mount lower view --passphrase-file long", &["longer than"]);
        shell.refuses("mount lower view --passphrase-file /dev/zero", &["/dev/zero"]);
    });
}
