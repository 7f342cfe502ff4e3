//! Each command is killed, or finds the disk full, at each system call that changes something.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use test_support::{Run, Shell, as_root_within, short_or_full};

use super::moves::traced;
use super::sample::*;
use super::start;

const CHANGES: &str = "openat,?mkdir,mkdirat,symlinkat,linkat,?rename,?renameat,renameat2,?unlink,unlinkat,\
    write,pwrite64,ftruncate,fchownat,fchmod,?chmod,fchmodat,utimensat,setxattr,removexattr,fsync,syncfs";
const NEED_ROOM: [&str; 10] = [
    "openat",
    "mkdirat",
    "symlinkat",
    "linkat",
    "renameat2",
    "write",
    "pwrite64",
    "ftruncate",
    "fsync",
    "syncfs",
];

/// Each call in the output of strace: its line, its name, and its number among those of that name.
pub fn numbered_calls(trace: &str) -> impl Iterator<Item = (&str, &str, usize)> {
    let mut counts = BTreeMap::new();
    trace.lines().filter_map(move |call| {
        let name = call.split_once('(')?.0;
        Some((call, name, *counts.entry(name).and_modify(|count| *count += 1).or_insert(1)))
    })
}

/// The calls of `line` that can change `disk/dir`, each with its number among those of its name.
pub fn steps(shell: &Shell, line: &str) -> Vec<(String, usize)> {
    traced(shell, &format!("-y -o trace -e trace={CHANGES}"), line).succeeds();
    let (trace, mut probing_steps) = (shell.read("trace"), 0);
    let steps = numbered_calls(&trace).filter_map(|(call, name, count)| {
        let is_ours = call.contains("disk/") || call.contains("/proc/self/fd/");
        // Once the folder that probes the storage holds a file, a kill at any later step in it leaves the same state.
        let is_probing = call.contains(".try-") && !call.contains("mkdir") && !call.contains("AT_REMOVEDIR");
        probing_steps += usize::from(is_probing && !call.starts_with("openat"));
        let is_ours = is_ours && !(is_probing && probing_steps > 1);
        (is_ours && (name != "openat" || call.contains("O_CREAT"))).then(|| (name.to_owned(), count))
    });
    steps.collect()
}

/// `prepare` makes `start`, which `line` gets a copy of as `disk/dir`. `found` says what that holds in the end.
fn at_every_step(line: &str, prepare: fn(&Shell), found: fn(&Shell) -> Snapshot) {
    as_root_within(Duration::from_secs(600), |shell| {
        shell.sandbox.tmpfs(shell.path("disk"), 64);
        shell.sandbox.tmpfs(shell.sandbox.home(), 8);
        small(shell, "clear");
        prepare(shell);
        let expected = without_root(snapshot(shell.path("clear")));
        let reset = || {
            shell.program("find disk -mindepth 1 -delete").succeeds();
            shell.program("find -mindepth 1 -delete").current_dir(shell.sandbox.home()).succeeds();
            shell.program("cp -a start disk/dir").succeeds();
        };
        reset();
        let steps = steps(shell, line);
        assert!(steps.len() > 25, "{steps:?}");
        let mut turns = BTreeMap::new();
        for (call, when) in steps {
            // The suite fills the disk at the first call of each kind, and at every fourth from there.
            let is_chosen =
                short_or_full(turns.entry(call.clone()).or_insert(0..).next().unwrap() % 4 == 0, true);
            let faults = if is_chosen && NEED_ROOM.contains(&&*call) {
                &["signal=KILL", "error=ENOSPC"][..]
            } else {
                &["signal=KILL"]
            };
            for fault in faults {
                println!("{fault} at {call} {when}");
                reset();
                let options = format!("-o /dev/null -e trace={call} -e inject={call}:{fault}:when={when}");
                let status = traced(shell, &options, line).output().unwrap().status;
                assert!(
                    status.signal() == Some(9)
                        || (fault.contains("ENOSPC") && matches!(status.code(), Some(0 | 1))),
                    "{status}"
                );
                // Its last step is past, and nothing is left to decrypt.
                let is_done = line.starts_with("decrypt")
                    && !["cryptfs.moving", "cryptfs.toml"]
                        .iter()
                        .any(|it| shell.path("disk/dir").join(it).exists());
                if !is_done {
                    let outcome = shell.run(line);
                    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
                }
                assert_same(&without_root(found(shell)), &expected);
            }
        }
    });
}

fn exported(shell: &Shell) -> Snapshot {
    assert_sealed(&shell.path("disk/dir"));
    // The root, two headers, five entries and a side file.
    assert_eq!(everything_in(&shell.path("disk/dir")).len(), 9);
    shell.ok("export disk/dir disk/out");
    snapshot(shell.path("disk/out"))
}

#[test]
fn encrypt() {
    at_every_step(&format!("encrypt disk/dir {NEW}"), start::clear, exported);
}

#[test]
fn decrypt() {
    at_every_step("decrypt disk/dir", start::native, |shell| snapshot(shell.path("disk/dir")));
}

#[test]
fn rekey() {
    at_every_step("rekey disk/dir", start::native, exported);
}

#[test]
fn migration() {
    at_every_step(&format!("encrypt disk/dir {NEW}"), start::gocryptfs, exported);
}

#[test]
fn import() {
    at_every_step("import disk/dir clear", |shell| drop(shell.ok(&format!("init start {NEW}"))), exported);
}
