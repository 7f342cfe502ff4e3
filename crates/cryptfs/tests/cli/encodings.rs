//! Byte order marks and line ends, in every kind of file and in input that brings several secrets.

use std::fs::{self, File};

use test_support::{Outcome, PASSPHRASE, Run, Shell, as_root};

use crate::keys::{age_key, ssh_key};

const ENDS: [&str; 3] = ["\n", "\r\n", "\r"];
const UNMARKED: [&str; 2] = ["UTF-16 without a byte order mark", "as UTF-8"];
const CHANGE: &str = "key change --kdf-cost low lower";

fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// In UTF-8, and in each encoding with a mark.
fn encodings(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{feff}{text}");
    let big_endian = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    [text.into(), utf16le(&marked), big_endian, marked.into()]
}

/// Sends each piece once the one before has been read, so that no LF is there when its CR is.
fn dripped(shell: &Shell, line: &str, input: &[u8]) -> Outcome {
    Outcome::fed_slowly(&mut shell.command(line), input.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')))
}

#[test]
fn the_new_passphrase_follows_the_old_one_in_any_encoding_and_after_any_line_end() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        let mut old = PASSPHRASE.to_owned();
        for (number, (end, form)) in
            ENDS.iter().flat_map(|end| (0..4).map(move |form| (end, form))).enumerate()
        {
            let new = format!("the passphrase 上 number {number}");
            let input = &encodings(&format!("{old}{end}{new}{end}"))[form];
            // From one kind of line end to the next, each encoding comes by another way.
            match number % 3 {
                0 => shell.run_with(CHANGE, input),
                1 => dripped(shell, CHANGE, input),
                _ => {
                    shell.write("input", input);
                    Outcome::of(shell.command(CHANGE).stdin(File::open(shell.path("input")).unwrap()))
                }
            }
            .quiet_success();
            old = new;
        }
        shell.run_with("ls lower", old).quiet_success();
    });
}

#[test]
fn the_new_passphrase_follows_a_recovery_key_that_has_lines_before_it() {
    as_root(|shell| {
        let created = shell.run("init lower --kdf-cost low");
        for end in ENDS {
            let input = format!("My key:{end}{}{end}{PASSPHRASE}!{end}", created.recovery_key());
            let outcome = shell.run_with("key recover --kdf-cost low lower", input);
            assert_eq!(outcome.code, Some(0), "{outcome:#?}");
            shell.run_with("ls lower", format!("{PASSPHRASE}!")).quiet_success();
        }
    });
}

#[test]
fn input_that_changes_its_encoding_without_a_mark_changes_nothing() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        let first = utf16le(&format!("\u{feff}{PASSPHRASE}\r\n"));
        let input = [&first, &b"a new passphrase in UTF-8, of an even length.\n"[..]].concat();
        shell.unchanged_by(|| shell.run_with(CHANGE, input)).fails(1, &["begins as UTF-16"]);
    });
}

#[test]
fn what_follows_the_line_end_is_left_for_the_next_program() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        for end in ENDS {
            shell.write("input", format!("{PASSPHRASE}{end}the rest"));
            for script in [r#"{ "$0" ls lower && cat; } <input"#, r#"cat input | { "$0" ls lower && cat; }"#]
            {
                assert_eq!(
                    shell.program("sh -c").arg(script).arg(shell.sandbox.binary()).succeeds(),
                    "the rest"
                );
            }
        }
    });
}

#[test]
fn key_files_go_by_their_mark_and_utf16_without_one_is_named() {
    as_root(|shell| {
        let created = shell.run("init lower --kdf-cost low");
        shell.write("age.pub", age_key(shell, "age"));
        ssh_key(shell, "ssh", "-t ed25519 -a 1", "its own passphrase");
        for key in ["age", "ssh"] {
            let public = format!("# a comment\n{}", shell.read(&format!("{key}.pub")));
            shell.write("saved", utf16le(&public));
            shell.run("key add lower --recipient saved").fails(1, &UNMARKED);
            shell.write("saved", &encodings(&public.replace('\n', "\r"))[1]);
            shell.ok("key add lower --recipient saved");

            shell.write("saved", utf16le(&shell.read(key)));
            shell.run("ls lower --identity saved").fails(1, &UNMARKED);
            for (form, end) in [(0, "\r"), (1, "\r\n"), (2, "\n"), (3, "\r\n")] {
                shell.write("saved", &encodings(&shell.read(key).replace('\n', end))[form]);
                let input = &encodings(&format!("its own passphrase{end}"))[form];
                shell.run_with("ls lower --identity saved", input).quiet_success();
            }
        }
        let input = format!("its own passphrase\r{PASSPHRASE}!\r");
        shell.run_with("key add lower --identity ssh --new-passphrase --kdf-cost low", input).quiet_success();
        shell.run_with("ls lower", format!("{PASSPHRASE}!")).quiet_success();

        shell.run_with("ls lower", utf16le(&format!("{PASSPHRASE}\r\n"))).fails(1, &UNMARKED);
        shell.run_with("ls lower", utf16le("上 looks like an empty line")).fails(1, &UNMARKED);
        shell.run_with("ls lower --recovery-key", utf16le(created.recovery_key())).fails(1, &UNMARKED);
        let header = shell.read("lower/cryptfs.toml");
        fs::remove_file(shell.path("lower/cryptfs.toml.spare")).unwrap();
        shell.write("lower/cryptfs.toml", utf16le(&header));
        assert!(UNMARKED.iter().all(|words| shell.run("ls lower").stderr.contains(words)));
    });
}
