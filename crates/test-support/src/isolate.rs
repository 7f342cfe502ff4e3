//! Moves a test into a process of its own.
//!
//! The test binary runs the same test three times over. The first, under the test runner, starts
//! the second in new namespaces and reports its outcome. The second is process 1 there: it
//! prepares the namespaces, reaps daemons and keeps the time. The third runs the body.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitOptions};

use crate::{Sandbox, namespace, scaled, skip};

const SCRATCH_VAR: &str = "CRYPTFS_TEST_SCRATCH";
const DEFAULT_LIMIT: Duration = Duration::from_secs(120);
/// How long process 1 may take to clear up after the time limit.
const GRACE: Duration = Duration::from_secs(30);

/// Not 0, which is also what the test runner returns when it finds no test of that name.
const PASSED: i32 = 70;
const TIMED_OUT: i32 = 124;

/// Runs `body` as root in a new [`Sandbox`] whose [`Sandbox::binary`] is `program`, for two minutes at most.
///
/// This must be all that the test does: code around the call runs in each of three processes.
pub fn sandbox(program: impl AsRef<Path>, body: impl FnOnce(&Sandbox)) {
    sandbox_within(DEFAULT_LIMIT, program, body);
}

/// Like [`sandbox`], with another time limit.
pub fn sandbox_within(limit: Duration, program: impl AsRef<Path>, body: impl FnOnce(&Sandbox)) {
    let limit = scaled(limit);
    let thread = thread::current();
    let test = thread.name().expect("the test runner names a test's thread after the test");
    let Some(scratch) = env::var_os(SCRATCH_VAR) else {
        return supervise(test, limit);
    };
    let sandbox = Sandbox::at(scratch.into());
    if process::id() == 1 {
        namespace::prepare(&sandbox, program.as_ref());
        let code = run_and_reap(&sandbox, test, limit);
        namespace::release_mounts(&sandbox);
        process::exit(code);
    }
    body(&sandbox);
    process::exit(PASSED);
}

fn supervise(test: &str, limit: Duration) {
    thread_local!(static USED: Cell<bool> = const { Cell::new(false) });
    assert!(!USED.replace(true), "a test has one sandbox: the body of a second would never run");
    if let Some(reason) = namespace::why_unavailable() {
        return skip::report(test, reason);
    }

    let scratch = tempfile::Builder::new().prefix("cryptfs-test-").tempdir().unwrap();
    fs::set_permissions(&scratch, Permissions::from_mode(0o1777)).unwrap();
    let log_path = scratch.path().join(".output");
    let log = File::options().append(true).create_new(true).open(&log_path).unwrap();
    let mut child = namespace::unshare()
        .arg(env::current_exe().unwrap())
        .args(only(test))
        .env(SCRATCH_VAR, scratch.path().canonicalize().unwrap())
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap();

    let deadline = Instant::now() + limit + GRACE;
    let code = loop {
        if let Some(status) = child.try_wait().unwrap() {
            break status.code();
        }
        if Instant::now() > deadline {
            child.kill().unwrap();
        }
        thread::sleep(Duration::from_millis(10));
    };

    let output = String::from_utf8_lossy(&fs::read(&log_path).unwrap()).into_owned();
    match code {
        Some(PASSED) => print!("{output}"),
        Some(skip::SKIPPED) => skip::report(test, output.lines().last().unwrap_or_default()),
        Some(TIMED_OUT) | None => fail(&output, &format!("still running after {limit:?}")),
        Some(code) => fail(&output, &format!("the test's process ended with status {code}")),
    }
}

/// Fails without a backtrace of the harness, which would bury the test's own.
fn fail(output: &str, reason: &str) -> ! {
    // The inner runner's summary would be mistaken for the outer one's.
    let own_output = output.split("\nfailures:\n").next().unwrap_or(output);
    println!("{own_output}\n{reason}");
    std::panic::resume_unwind(Box::new(reason.to_owned()))
}

fn only(test: &str) -> [&str; 5] {
    ["--exact", test, "--nocapture", "--include-ignored", "--quiet"]
}

/// Daemons become children of process 1, and would look alive for as long as it left them zombies.
#[expect(clippy::zombie_processes, reason = "the loop waits for every child")]
fn run_and_reap(sandbox: &Sandbox, test: &str, limit: Duration) -> i32 {
    let worker = Command::new("/proc/self/exe").args(only(test)).spawn().unwrap();
    let worker = Pid::from_child(&worker);
    let watched = sandbox.clone();
    thread::spawn(move || {
        thread::sleep(limit);
        // Before the mounts go, or the body would carry on in the bare folders.
        let _ = rustix::process::kill_process(worker, Signal::STOP);
        namespace::release_mounts(&watched);
        process::exit(TIMED_OUT);
    });
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == worker => {
                return status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0));
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => panic!("waiting for the test: {error}"),
        }
    }
}
