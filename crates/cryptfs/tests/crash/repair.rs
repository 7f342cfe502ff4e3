//! A repair that is cut off, and then run again.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};

use cryptfs_layers::Native;
use cryptfs_volume::RootScan;
use test_support::{PASSPHRASE, descendants, unlock_with_passphrase};
use wrapfs::internal::Driver;

use crate::header::{create, location, passphrase};
use crate::replay::{self, Crash, CrashCheck, without};
use crate::steps::PAGE;
use crate::trace::{Call, record, step_done};

const NOT_KEPT: &str = "the damaged original is not kept";

fn driver(folder: &Path) -> Driver<Native> {
    let location = location(folder);
    let key = unlock_with_passphrase(&RootScan::new(&location).unwrap(), &passphrase()).unwrap();
    Driver::new(Native::new(key.native().unwrap()), location.dir(), true).unwrap()
}

fn repairs(folder: &Path) -> bool {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cryptfs"));
    command.args(["check", "--repair"]).arg(location(folder).dir());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(PASSPHRASE.as_bytes()).unwrap();
    child.wait().unwrap().success()
}

/// A file with a damaged page, a cut end and a damaged long name, and a damaged header.
fn damage(folder: &Path) {
    create(&location(folder)).unwrap();
    driver(folder).create(&"x".repeat(200)).unwrap().write(&[1; 4 * PAGE], 0).unwrap();
    let with_ending =
        |ending| descendants(folder).into_iter().find(|it| it.to_str().unwrap().ends_with(ending));
    let open = |ending| File::options().read(true).write(true).open(with_ending(ending).unwrap()).unwrap();
    let flip = |file: File, at| {
        let mut byte = [0];
        file.read_exact_at(&mut byte, at).and_then(|()| file.write_all_at(&[byte[0] ^ 1], at)).unwrap();
    };
    flip(open(".long"), 4096 + 99);
    open(".long").set_len(3 * 4096 + 10).unwrap();
    flip(open(".name"), 9);
    open(".toml").set_len(100).unwrap();
    // What is kept is compared with this.
    let original = fs::read(with_ending(".long").unwrap()).unwrap();
    fs::write(folder.join("original"), original).unwrap();
    descendants(folder)
        .into_iter()
        .chain([folder.into()])
        .for_each(|path| File::open(path).unwrap().sync_all().unwrap());
}

fn verify(crash: &Crash) -> CrashCheck {
    let location = location(crash.folder);
    if !repairs(crash.folder) || fs::read(location.header_path()).ok() != fs::read(location.spare_path()).ok()
    {
        return Err("the second repair does not finish the job");
    }
    let found = driver(crash.folder).open(&"x".repeat(200)).and_then(|file| file.read(0..9 * PAGE as u64));
    if found.ok() != Some([[1; PAGE], [0; PAGE], [1; PAGE]].concat()) {
        return Err("an authentic page is lost");
    }
    let original = fs::read(crash.folder.join("original")).ok();
    let kept = descendants(&location.dir().join(location.quarantine_name()));
    if kept.iter().any(|path| fs::read(path).ok() == original) { Ok(()) } else { Err(NOT_KEPT) }
}

#[test]
fn a_second_repair_finishes_the_job_from_any_state() {
    let calls = record(&[()], |(), folder| {
        damage(folder);
        step_done(folder);
        assert!(repairs(folder));
    })
    .remove(0);
    assert_eq!(replay::faults(&calls, 1, usize::MAX, verify), [].into());

    let (before, during) = calls.split_at(calls.iter().position(|call| *call == Call::StepDone).unwrap());
    let unsynced = [before, &without(during, |rest| matches!(rest, [Call::Sync { .. }, ..]))].concat();
    assert!(replay::faults(&unsynced, 1, 3, verify).contains_key(NOT_KEPT));
}
