//! Asking through systemd's password agents, for a mount that has no terminal.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use zeroize::Zeroizing;

use super::stream::{SecretKind, StreamReader, peek};
use crate::diagnostic::{Diagnostic, Result, reason};
use crate::os;
use crate::output::{self, escape};

pub const PROGRAM: &str = "systemd-ask-password";

/// Whether systemd runs this machine. Without it nobody would answer.
pub fn is_available() -> bool {
    Path::new("/run/systemd/system").is_dir()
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
        "before systemd 257 only root can ask: mount from a terminal, or name a passphrase file or command"
    } else {
        "mount again and answer within 90 seconds, or name a passphrase file or command"
    };
    Diagnostic::new(format!("got no passphrase from {PROGRAM}: {}", escape(cause)), hint)
}
