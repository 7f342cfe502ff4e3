//! A move that is cut off, and then run again.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use test_support::{PASSPHRASE, short_or_full};

use crate::replay::{self, Crash, CrashCheck, without};
use crate::trace::{Call, record, step_done};

const LOST: &str = "a file is lost or wrong";
const LINES: [&str; 3] = ["encrypt --kdf-cost low", "rekey", "decrypt"];

fn files() -> [(String, Vec<u8>); 2] {
    [("top".into(), vec![1; 5000]), (format!("folder/{}", "x".repeat(200)), vec![2; 9])]
}

/// It runs in one thread, whose calls the record has in order.
fn succeeds(line: &str, folder: &Path, more: &[&Path]) -> bool {
    let mut command = Command::new("taskset");
    command.args(["-c", &rustix::thread::sched_getcpu().to_string(), env!("CARGO_BIN_EXE_cryptfs")]);
    command
        .args(line.split(' '))
        .arg(folder.join("dir"))
        .args(more)
        .env("XDG_STATE_HOME", folder.join("state"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    // The last step needs no secret.
    let _ = child.stdin.take().unwrap().write_all(PASSPHRASE.as_bytes());
    child.wait().unwrap().success()
}

fn verify(line: &str, crash: &Crash) -> CrashCheck {
    let dir = crash.folder.join("dir");
    if crash.steps_done == 1 && !(line == "decrypt" && is_clear(&dir)) && !succeeds(line, crash.folder, &[]) {
        return Err("the same command does not finish the job");
    }
    verify_end(line, crash.folder)
}

fn is_clear(dir: &Path) -> bool {
    !dir.join("cryptfs.toml").exists() && !dir.join("cryptfs.moving").exists()
}

/// Whether `folder` holds what `line` leaves when it has ended.
fn verify_end(line: &str, folder: &Path) -> CrashCheck {
    let dir = folder.join("dir");
    let is_clear = || is_clear(&dir);
    if dir.join("cryptfs.moving").exists() || is_clear() != (line == "decrypt") {
        return Err("a move that has ended is undone");
    }
    let clear = if is_clear() { dir.clone() } else { folder.join("out") };
    if !is_clear() && !succeeds("export", folder, &[&clear]) {
        return Err(LOST);
    }
    let count = |folder: &Path| fs::read_dir(folder).into_iter().flatten().count();
    if files().iter().any(|(path, contents)| fs::read(clear.join(path)).ok().as_ref() != Some(contents)) {
        Err(LOST)
    } else if [count(&dir), count(&clear), count(&clear.join("folder"))]
        != [if is_clear() { 2 } else { 4 }, 2, 1]
    {
        Err("something is left over")
    } else {
        Ok(())
    }
}

#[test]
fn the_same_command_finishes_a_move_from_any_state() {
    let records = record(&LINES, |&line, folder| {
        fs::create_dir_all(folder.join("dir/folder")).unwrap();
        files()
            .iter()
            .for_each(|(path, contents)| fs::write(folder.join("dir").join(path), contents).unwrap());
        assert!(line == LINES[0] || succeeds(LINES[0], folder, &[]));
        rustix::fs::syncfs(File::open(folder).unwrap()).unwrap();
        step_done(folder);
        assert!(succeeds(line, folder, &[]));
        step_done(folder);
    });
    for (line, calls) in LINES.iter().zip(&records) {
        assert_eq!(
            replay::faults(calls, 1, short_or_full(3, 16), |crash| verify(line, crash)),
            [].into(),
            "{line}"
        );
    }

    let (before, during) =
        records[0].split_at(records[0].iter().position(|it| *it == Call::StepDone).unwrap());
    let unsynced = [before, &without(during, |rest| rest[0] == Call::SyncAll)].concat();
    assert!(replay::faults(&unsynced, 1, 1, |crash| verify(LINES[0], crash)).contains_key(LOST));
}

#[test]
fn an_undo_that_is_cut_off_is_finished_by_the_same_command() {
    let undo = |line: &str| format!("{line} --undo");
    // The state of a finished `encrypt` is that of an undone `rekey` or `decrypt`, and the reverse.
    let all = [(LINES[1], LINES[0]), (LINES[0], LINES[2]), (LINES[2], LINES[0])];
    let moves = &all[..short_or_full(1, all.len())];
    let records = record(moves, |&(line, _), folder| {
        fs::create_dir_all(folder.join("dir/folder")).unwrap();
        files()
            .iter()
            .for_each(|(path, contents)| fs::write(folder.join("dir").join(path), contents).unwrap());
        assert!(line == LINES[0] || succeeds(LINES[0], folder, &[]));
        // A file that is open for writing stays, and all others move.
        let is_top = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.len() >= 5000);
        let mut entries = fs::read_dir(folder.join("dir")).unwrap().map(|entry| entry.unwrap().path());
        let open = File::options().append(true).open(entries.find(is_top).unwrap()).unwrap();
        assert!(!succeeds(&format!("{line} --force"), folder, &[]));
        drop((open, entries));
        rustix::fs::syncfs(File::open(folder).unwrap()).unwrap();
        step_done(folder);
        assert!(succeeds(&undo(line), folder, &[]));
        step_done(folder);
    });
    for ((line, like), calls) in moves.iter().zip(&records) {
        let verify = |crash: &Crash| {
            let has_marker = crash.folder.join("dir/cryptfs.moving").exists();
            if crash.steps_done == 1 && has_marker && !succeeds(&undo(line), crash.folder, &[]) {
                return Err("the same command does not finish the undo");
            }
            verify_end(like, crash.folder)
        };
        assert_eq!(replay::faults(calls, 1, short_or_full(1, 16), verify), [].into(), "{line}");
    }
}
