//! The help and the JSON, compared with `tests/transcripts`. `CRYPTFS_RECORD=1` records them anew.
//!
//! A change there may add a command, a flag or a field, or reword help. It may not take away or rename one.
//! So recording only adds to `flags.txt`, which lists each command with its flags and their values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use test_support::{Run, Shell, as_root, chmod, flip};

use super::{AEGIS, unpack_volume};
use crate::offline::sample::stored;

fn transcript_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/transcripts").join(name)
}

#[track_caller]
fn assert_recorded(name: &str, found: &str) {
    let path = transcript_path(name);
    if env::var_os("CRYPTFS_RECORD").is_some() {
        assert!(env::var_os("CI").is_none(), "CRYPTFS_RECORD would leave nothing to compare");
        fs::write(&path, found).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    for (index, (found, expected)) in found.lines().zip(expected.lines()).enumerate() {
        assert_eq!(found, expected, "line {} of {name}", index + 1);
    }
    assert_eq!(found.len(), expected.len(), "the end of {name}");
}

/// The help of a command, and of all that it lists.
fn help_of(words: &[&str]) -> String {
    let line = [words, &["--help"]].concat();
    let help = Command::new(env!("CARGO_BIN_EXE_cryptfs")).args(&line).env_clear().succeeds();
    // Commands stand under headings of their own, before any arguments and options.
    let listed = help.lines().take_while(|line| !["Arguments:", "Options:"].contains(line));
    let listed = listed.filter_map(|line| line.strip_prefix("  ")?.split_whitespace().next());
    let listed = listed.filter(|name| *name != "help");
    let below = String::from_iter(listed.map(|name| help_of(&[words, &[name]].concat())));
    format!("$ cryptfs {}\n{}\n{below}", line.join(" "), trimmed(&help))
}

fn trimmed(text: &str) -> String {
    text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

fn all_help() -> String {
    let mut helper = Command::new(env!("CARGO_BIN_EXE_cryptfs"));
    let helper = trimmed(&helper.arg0("mount.cryptfs").arg("--help").env_clear().succeeds());
    format!("{}$ mount.cryptfs --help\n{helper}", help_of(&[]))
}

#[test]
fn the_help_is_as_recorded() {
    assert_recorded("help.txt", &all_help());
}

/// For each command in `help`: its flags, and `FLAG=VALUE` for each value that one of them lists.
fn flags_in(help: &str) -> BTreeMap<&str, BTreeSet<String>> {
    let mut commands = BTreeMap::<_, BTreeSet<_>>::new();
    let (mut command, mut flag) = ("", "");
    for line in help.lines().map(str::trim) {
        command = line.strip_prefix("$ ").and_then(|line| line.strip_suffix(" --help")).unwrap_or(command);
        let flags = commands.entry(command).or_default();
        for word in line.split(' ').take_while(|word| word.len() > 1 && word.starts_with('-')) {
            flag = word.trim_end_matches([',', '.']);
            flags.insert(flag.to_owned());
        }
        // clap gives a described value a line of its own, and puts others in brackets. `mount.cryptfs` has sentences.
        let described = line.strip_prefix("- ").and_then(|rest| rest.split(':').next());
        let bare = line.split_once("[possible values: ").and_then(|(_, rest)| rest.split(']').next());
        let values = described.or(bare).map(|values| (flag, values));
        let options = line.split_once(" options: ").map(|(_, options)| ("-o", options.trim_end_matches('.')));
        for (flag, values) in values.into_iter().chain(options) {
            flags.extend(values.split(", ").map(|value| format!("{flag}={value}")));
        }
    }
    commands
}

#[test]
fn no_command_flag_or_value_has_gone() {
    let help = all_help();
    let offered = flags_in(&help);
    for line in fs::read_to_string(transcript_path("flags.txt")).unwrap().lines() {
        let (command, flags) = line.split_once(": ").unwrap();
        let offered = offered.get(command).unwrap_or_else(|| panic!("`{command}` has gone"));
        flags.split(' ').for_each(|flag| assert!(offered.contains(flag), "`{command}` has lost {flag}"));
    }
    let line = |(command, flags)| format!("{command}: {}\n", Vec::from_iter(flags).join(" "));
    assert_recorded("flags.txt", &String::from_iter(offered.into_iter().map(line)));
}

/// Puts the type in place of each value that depends on the run, the storage or the wording.
fn mask_variable_parts(value: &mut Value, field: &str) {
    const VARIABLE: [&str; 10] =
        ["pid", "expires", "until", "count", "total_ns", "median_ns", "p99_ns", "max_ns", "links", "bytes"];
    match value {
        Value::Array(items) if field == "requests" => {
            items.retain(|item| item["kind"] == "lookup");
            items.iter_mut().for_each(|item| mask_variable_parts(item, ""));
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| mask_variable_parts(item, ""));
            if ["findings", "repairs"].contains(&field) {
                items.sort_by_key(|item| item["stored"].to_string());
            }
        }
        Value::String(text) if ["message", "to"].contains(&field) => *text = "<text>".into(),
        Value::Object(fields) => {
            // The size of a folder, and its count of links, are the storage's.
            let is_folder = fields.get("kind").is_some_and(|kind| kind == "folder");
            for (name, item) in fields {
                mask_variable_parts(item, if is_folder && name == "size" { "links" } else { name });
            }
        }
        Value::Number(_) if VARIABLE.contains(&field) => *value = "<number>".into(),
        Value::String(text) if VARIABLE.contains(&field) => {
            *text = text.replace(|letter: char| letter.is_ascii_digit(), "0");
        }
        _ => {}
    }
}

fn record(shell: &Shell, transcript: &mut String, line: &str) {
    let outcome = shell.run(line);
    let text = outcome.stdout.replace(shell.path("").to_str().unwrap(), "/home/");
    let mut value: Value = serde_json::from_str(&text).unwrap_or_else(|_| panic!("{outcome:#?}"));
    mask_variable_parts(&mut value, "");
    writeln!(transcript, "$ cryptfs {line}\n{value:#}\nexit {}\n", outcome.code.unwrap()).unwrap();
}

#[test]
fn the_json_is_as_recorded() {
    as_root(|shell| {
        unpack_volume(shell, AEGIS);
        let transcript = &mut String::new();
        for line in [
            "status --json",
            "key list volume --json",
            "key list volume --json --verify",
            "ls volume --json",
            "ls volume names --json",
            "locate volume sizes/1 --json",
            "check volume --json",
            "check volume --name crashed --json",
        ] {
            record(shell, transcript, line);
        }
        shell
            .run("mount volume view -o allow_granted,noexec --idle 15m --expire 8h --ciphertext sealed")
            .warns(&["retired key"]);
        chmod(shell.path("view"), 0o755);
        shell.ok("grant view --user nobody --read-only --for 1h");
        shell.read("view/twin");
        record(shell, transcript, "status view --json --requests");
        shell.ok("lock view");
        record(shell, transcript, "status --json");
        shell.ok("unmount view");
        shell.run("open volume view --as work").warns(&["retired key"]);
        record(shell, transcript, "list --json");
        shell.ok("close work");
        flip(&stored(shell, "volume", "sizes/9000"), 5000);
        record(shell, transcript, "check volume --repair --json");
        assert_recorded("json.txt", transcript);
    });
}
