//! Tests that cannot run on this machine.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, io, process};

/// The exit code by which the process of a test says that it was skipped.
pub(crate) const SKIPPED: i32 = 77;

/// Ends the test from inside its sandbox as skipped, which is a failure when `CI` is set.
pub fn skip(reason: &str) -> ! {
    eprintln!("\n{reason}");
    process::exit(SKIPPED)
}

/// Where the program `name` is on `PATH`. Skips the test if it is not.
pub fn require_tool(name: &str) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|path| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0))
        .unwrap_or_else(|| skip(&format!("{name} is not installed; scripts/test installs it")))
}

/// Like [`skip`], for a test without a sandbox, which must then return.
pub fn report_skip(reason: &str) {
    report(std::thread::current().name().unwrap_or_default(), reason);
}

pub(crate) fn in_ci() -> bool {
    env::var_os("CI").is_some_and(|value| !value.is_empty())
}

pub(crate) fn report(test: &str, reason: &str) {
    assert!(!in_ci(), "CI is set, so this test may not be skipped: {reason}");
    // The test runner hides what `eprintln!` prints in a test that passes.
    io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}
