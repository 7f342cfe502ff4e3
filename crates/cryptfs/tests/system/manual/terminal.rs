//! A login on a terminal, through the real `su` and PAM.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions};
use test_support::{open_pty, without_crash_warning};

/// Every account's shell. Its prompt is the last status, between two characters that nothing else prints.
pub const SHELL: &str = r#"export PS1='\036$?\037' PS2= HISTFILE= TERM=dumb LC_ALL=C
exec bash --norc --noprofile --noediting -o pipefail -i"#;

/// Only a failing test waits this long.
const READ_LIMIT: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

/// What the person types if a line is a question.
pub type Answers<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

pub struct LoginTerminal {
    _login: Child,
    screen: File,
}

impl LoginTerminal {
    /// Starts `login` on a new terminal. Also gives what it printed before the shell's first prompt.
    pub fn open(mut login: Command, answers: Answers) -> (Self, String) {
        let (screen, theirs) = open_pty();
        let mut modes = termios::tcgetattr(&screen).unwrap();
        modes.local_modes.remove(LocalModes::ECHO);
        termios::tcsetattr(&screen, OptionalActions::Now, &modes).unwrap();

        let end = || theirs.try_clone().unwrap();
        let child = login.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        // So that reading fails once the login has ended.
        drop((login, theirs));
        let mut terminal = Self { _login: child, screen };
        let (_, printed) = terminal.converse("the login", answers);
        (terminal, printed)
    }

    /// Types a command, and gives its status and all that it printed.
    pub fn run(&mut self, command: &str, answers: Answers) -> (i32, String) {
        writeln!(self.screen, "{command}").unwrap();
        self.converse(command, answers)
    }

    /// Reads up to the shell's next prompt, and answers questions on the way.
    fn converse(&mut self, what: &str, answers: Answers) -> (i32, String) {
        let mut bytes = Vec::new();
        loop {
            let text = String::from_utf8_lossy(&bytes).replace('\r', "");
            if let Some((printed, status)) = text.strip_suffix('\x1f').and_then(|it| it.rsplit_once('\x1e')) {
                return (status.parse().unwrap(), without_crash_warning(printed));
            }
            let last_line = text.rsplit('\n').next().unwrap();
            if let Some(answer) = answers(last_line) {
                writeln!(self.screen, "{answer}").unwrap();
                // Secrets do not show.
                bytes.extend(if last_line.ends_with(": ") { "\n".into() } else { answer + "\n" }.bytes());
            }
            let mut chunk = [0; 4096];
            let is_ready = poll(&mut [PollFd::new(&self.screen, PollFlags::IN)], Some(&READ_LIMIT)) != Ok(0);
            assert!(is_ready, "`{what}` hangs, after printing:\n{text}");
            match self.screen.read(&mut chunk) {
                Ok(length @ 1..) => bytes.extend(&chunk[..length]),
                _ => panic!("`{what}` ended the login, after printing:\n{text}"),
            }
        }
    }
}
