//! A shell that leads a session of its own, as one in a terminal or an ssh login does.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use serde_json::Value;
use test_support::{KillOnDrop, Shell, User, chmod};

pub const DENIED: &str = "Permission denied";
pub const NO_KEY: &str = "Required key not available";

/// The session ends when this is dropped.
pub struct Terminal {
    bash: KillOnDrop,
    output: BufReader<ChildStdout>,
}

impl Terminal {
    /// It starts in the folder of `root`, with `cryptfs` on its path and the passphrase in the file `$PASS`.
    pub fn of(root: &Shell, user: &User) -> Self {
        chmod(root.path(""), 0o777);
        let mut child = user.run(|| {
            let mut bash = root.program("setsid bash --norc");
            bash.env("PASS", root.sandbox.passphrase_file());
            bash.env("BIN", root.sandbox.binary().parent().unwrap());
            bash.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
        });
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut terminal = Self { bash: KillOnDrop(child), output };
        writeln!(terminal.input(), "exec 2>&1; PATH=$BIN:$PATH").unwrap();
        terminal.ok("true");
        terminal
    }

    fn input(&mut self) -> &mut impl Write {
        self.bash.0.stdin.as_mut().unwrap()
    }

    /// The shell's ID, and so the session's.
    pub fn pid(&self) -> u32 {
        self.bash.0.id()
    }

    /// The exit code of a line, and what it printed on either stream.
    pub fn run(&mut self, line: &str) -> (i32, String) {
        writeln!(self.input(), "{{ {line}\n}} < /dev/null; printf '\\0%s\\0' $?").unwrap();
        let [text, code] = [(); 2].map(|()| {
            let mut bytes = Vec::new();
            self.output.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "the shell has ended");
            String::from_utf8_lossy(&bytes).into_owned()
        });
        (code.parse().unwrap(), text)
    }

    pub fn can(&mut self, line: &str) -> bool {
        self.run(line).0 == 0
    }

    #[track_caller]
    pub fn ok(&mut self, line: &str) -> String {
        let (code, text) = self.run(line);
        assert_eq!(code, 0, "{line}: {text}");
        text
    }

    #[track_caller]
    pub fn fails(&mut self, line: &str, words: &str) {
        let (code, text) = self.run(line);
        assert!(code != 0 && text.contains(words), "{line}: exit code {code}, and no {words:?} in {text:?}");
    }

    /// The item of `status --json` for `view`.
    pub fn status(&mut self) -> Value {
        self.status_of("view")
    }

    pub fn status_of(&mut self, view: &str) -> Value {
        let text = self.ok(&format!("cryptfs status --json {view}"));
        serde_json::from_str::<Value>(&text).unwrap()["mounts"][0].take()
    }
}
