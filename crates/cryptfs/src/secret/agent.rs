//! Asking through systemd's password agents, for a mount that has no terminal.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::FileType;
use zeroize::Zeroizing;

use super::stream::{SecretKind, StreamReader, peek};
use crate::diagnostic::{Diagnostic, Result, reason};
use crate::os;
use crate::output::{self, escape};

pub const PROGRAM: &str = "systemd-ask-password";

/// Whether standard input is `/dev/null`, as systemd leaves it, and systemd runs this machine. An
/// empty pipe is someone's attempt to give a passphrase, and without systemd nobody would answer.
pub fn should_ask() -> bool {
    let (Ok(input), Ok(null)) = (rustix::fs::fstat(io::stdin()), fs::metadata("/dev/null")) else {
        return false;
    };
    FileType::from_raw_mode(input.st_mode) == FileType::CharacterDevice
        && input.st_rdev == null.rdev()
        && Path::new("/run/systemd/system").is_dir()
}

/// Puts `prompt` to the agents, and returns the line that one of them answers.
pub fn ask(kind: SecretKind, prompt: &str) -> Result<Zeroizing<Vec<u8>>> {
    output::tell("note", &format!("asking through {PROGRAM}; `systemd-tty-ask-password-agent` can answer"));
    let mut command = Command::new(PROGRAM);
    // Without --keyname, the answer is not kept in the kernel's keyring.
    command
        .args(["--no-tty", "--", prompt.trim_end()])
        .env("LC_ALL", "C")
        .env("SYSTEMD_LOG_TARGET", "console");
    let failed = |cause: io::Error| no_answer(&reason(&cause));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(failed)?;
    let answer = StreamReader::default().read(kind, child.stdout.take().expect("it is piped"), peek);
    let ending = child.wait_with_output().map_err(failed)?;
    if ending.status.success() {
        return answer.map_err(failed);
    }
    Err(match String::from_utf8_lossy(&ending.stderr).trim() {
        "" => no_answer(&ending.status.to_string()),
        complaint => no_answer(complaint),
    })
}

fn no_answer(cause: &str) -> Diagnostic {
    let hint = if !os::is_root() && cause.ends_with("Permission denied") {
        "before systemd 257 only root can ask: mount from a terminal, or give the option passphrase-file=FILE"
    } else {
        "mount again and answer within 90 seconds, or give the option passphrase-file=FILE"
    };
    Diagnostic::new(format!("got no passphrase from {PROGRAM}: {}", escape(cause)), hint)
}
