//! Programs that print a secret: the user's `--passphrase-command`, and an askpass dialog.

use std::env;
use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;

use zeroize::Zeroizing;

use super::stream::{SecretKind, StreamReader, peek};
use crate::diagnostic::{Diagnostic, Result, reason};
use crate::os::{self, paths, user_dirs};
use crate::output::escape;

/// How much a program may print after the secret. `pass` prints the rest of the entry.
const MAX_REST: usize = 1 << 20;

/// The secret that the shell command `line` prints. Errors do not quote the command, which may hold a secret itself.
pub fn run_command(kind: SecretKind, line: &OsStr) -> Result<Zeroizing<Vec<u8>>> {
    let mut shell = Command::new("/bin/sh");
    // `mount.fuse3` and `setuid=` leave root's HOME behind, and a password manager looks for its store there.
    shell.arg("-c").arg(line).envs(user_dirs::home().map(|home| ("HOME", home)));
    // It may ask at the terminal, but must not take what a pipe has for us.
    if !io::stdin().is_terminal() {
        shell.stdin(Stdio::null());
    }
    printed_secret(kind, &mut shell).map_err(|why| {
        Diagnostic::new(
            format!("the passphrase command has failed: {why}"),
            "run it by itself: it must print the passphrase as its first line, and exit with 0",
        )
    })
}

/// The program that asks in a window, if there is one.
pub fn askpass() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(program) = variable("CRYPTFS_ASKPASS") {
        return Some(program.into());
    }
    variable("WAYLAND_DISPLAY").or_else(|| variable("DISPLAY"))?;
    variable("SSH_ASKPASS").map(Into::into).or_else(|| paths::find_program("ssh-askpass"))
}

/// Has the askpass `program` show `prompt`, and returns the answer.
pub fn ask(program: &Path, kind: SecretKind, prompt: &str) -> Result<Zeroizing<Vec<u8>>> {
    printed_secret(kind, Command::new(program).arg(prompt.trim_end())).map_err(|why| {
        Diagnostic::new(
            format!("got no answer from {}: {why}", escape(program)),
            "answer its question, or run this in a terminal; CRYPTFS_ASKPASS can name another program",
        )
    })
}

/// The first secret on the program's standard output, if the program succeeds. The error is the reason in words.
fn printed_secret(kind: SecretKind, program: &mut Command) -> Result<Zeroizing<Vec<u8>>, String> {
    let mut child = program.stdout(Stdio::piped()).spawn().map_err(|error| reason(&error))?;
    let output = child.stdout.take().expect("it is piped");
    let secret = StreamReader::default().read(kind, &output, peek);
    match (await_end(&mut child, &output), secret) {
        (Ok(status), _) if !status.success() => Err(status.to_string()),
        (Ok(_), Ok(secret)) => Ok(secret),
        (Err(error), _) | (_, Err(error)) => Err(reason(&error)),
    }
}

/// Discards the rest of the output, so that the program neither blocks nor gets SIGPIPE. The end of the pipe is not
/// awaited, since an agent that the program has started can keep that open.
fn await_end(child: &mut Child, output: &ChildStdout) -> io::Result<ExitStatus> {
    let (mut rest, mut total) = (Zeroizing::new([0; 4096]), 0);
    while total <= MAX_REST {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if os::is_ready_within(output, Some(Duration::from_millis(20))) {
            match rustix::io::retry_on_intr(|| rustix::io::read(output, &mut rest[..]))? {
                0 => return child.wait(),
                length => total += length,
            }
        }
    }
    child.kill()?;
    child.wait()?;
    Err(io::Error::other(format!("it has printed more than {} MiB", MAX_REST >> 20)))
}
