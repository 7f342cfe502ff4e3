//! The exit code and the output of a command, and assertions about them.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use crate::{eventually, without_crash_warning};

/// What a command did.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error, less what [`without_crash_warning`] removes.
    pub stderr: String,
    /// The note that every mount over its own folder prints. It is left out of `stderr`.
    pub cover_note: String,
}

impl From<Output> for Outcome {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("output is always UTF-8");
        let (notes, stderr): (Vec<String>, Vec<_>) = without_crash_warning(&text(stderr))
            .split_inclusive('\n')
            .map(Into::into)
            .partition(|line: &String| line.contains(": note: the view hides"));
        Self {
            code: status.code(),
            stdout: text(stdout),
            stderr: stderr.concat(),
            cover_note: notes.concat(),
        }
    }
}

impl Outcome {
    /// Runs a command to its end.
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Runs a command with `input` in a pipe that is then closed.
    pub fn fed(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        // A command that fails early does not read.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        child.wait_with_output().unwrap().into()
    }

    /// Runs a command, and sends it each piece once it has read the one before. The pipe stays open until it ends.
    pub fn fed_slowly<'a>(command: &mut Command, pieces: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        for piece in pieces {
            // A command stops reading once it has its secret.
            let _ = pipe.write_all(piece);
            eventually("the piece has been read", || {
                rustix::io::ioctl_fionread(&pipe) == Ok(0) || child.try_wait().unwrap().is_some()
            });
        }
        child.wait_with_output().unwrap().into()
    }

    /// Checks that it succeeded with nothing on standard error, and gives its standard output.
    #[track_caller]
    pub fn quiet_success(self) -> String {
        assert!(self.code == Some(0) && self.stderr.is_empty(), "{self:#?}");
        self.stdout
    }

    /// Checks that it exited with `code`, after one error and one hint that hold all of `words`.
    #[track_caller]
    pub fn fails(&self, code: i32, words: &[&str]) {
        self.says(code, "error", words);
    }

    /// Checks that it succeeded, after one warning and one hint that hold all of `words`.
    #[track_caller]
    pub fn warns(&self, words: &[&str]) {
        self.says(0, "warning", words);
    }

    /// One line, then one hint.
    #[track_caller]
    fn says(&self, code: i32, label: &str, words: &[&str]) {
        let labels: Vec<_> =
            self.stderr.lines().map(|line| line.split(": ").nth(1).unwrap_or(line)).collect();
        assert!(self.code == Some(code) && labels == [label, "hint"], "{self:#?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "no {words:?} in {self:#?}");
    }

    /// The recovery key on standard output.
    #[track_caller]
    pub fn recovery_key(&self) -> &str {
        self.stdout.split_whitespace().find(|word| word.starts_with("CRYPTFS1")).expect("a recovery key")
    }
}
