//! Running a program that asks for passwords.

use std::io::Write;
use std::process::{Command, Stdio};

/// How a program ended, and all that it printed.
#[must_use]
#[derive(Debug)]
pub struct PamOutcome {
    pub success: bool,
    pub text: String,
}

impl PamOutcome {
    /// Reads until its output has closed, so this hangs if a daemon keeps the login's descriptors.
    pub fn of(command: &mut Command, answers: &[&str]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let typed = String::from_iter(answers.iter().map(|answer| format!("{answer}\n")));
        // It may end without asking.
        let _ = child.stdin.take().unwrap().write_all(typed.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        Self { success: output.status.success(), text }
    }

    #[track_caller]
    pub fn passes(self) {
        assert!(self.success, "{}", self.text);
    }

    #[track_caller]
    pub fn fails(self) {
        assert!(!self.success, "{}", self.text);
    }

    /// It passed, without a word from us.
    #[track_caller]
    pub fn is_quiet(&self) {
        assert!(self.success && !self.text.contains("cryptfs:"), "{self:?}");
    }

    /// It passed, and the person was told `words`.
    #[track_caller]
    pub fn tells(self, words: &[&str]) {
        assert!(self.success && words.iter().all(|it| self.text.contains(it)), "{words:?}: {self:?}");
    }
}
