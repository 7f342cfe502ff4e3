//! Prompts, through a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, tcgetattr};
use test_support::{MOUNT_NEW, Outcome, PASSPHRASE, Shell, as_both, as_root, open_pty};

/// A command whose standard input is a terminal.
pub struct PtyCommand {
    terminal: File,
    child: Child,
    screen: String,
}

impl PtyCommand {
    pub fn start(shell: &Shell, line: &str) -> Self {
        Self::of(shell.command(line))
    }

    pub fn of(mut command: Command) -> Self {
        let (terminal, input) = open_pty();
        let child = command.stdin(input).spawn().unwrap();
        Self { terminal, child, screen: String::new() }
    }

    /// False once the command has closed the terminal.
    fn read(&mut self) -> bool {
        let mut bytes = [0; 1024];
        let length = self.terminal.read(&mut bytes).unwrap_or(0);
        self.screen += &String::from_utf8_lossy(&bytes[..length]);
        length > 0
    }

    fn expect(&mut self, prompt: &str) {
        let seen = self.screen.len();
        while !self.screen[seen..].contains(prompt) {
            assert!(self.read(), "no {prompt:?} in {:?}", self.screen);
        }
    }

    pub fn waiting_at(mut self, prompt: &str) -> Self {
        self.expect(prompt);
        self
    }

    pub fn answer(mut self, prompt: &str, text: &str) -> Self {
        self.expect(prompt);
        self.terminal.write_all(format!("{text}\r").as_bytes()).unwrap();
        self
    }

    fn echoes(&self) -> bool {
        tcgetattr(&self.terminal).unwrap().local_modes.contains(LocalModes::ECHO)
    }

    pub fn finish(mut self) -> Outcome {
        while self.read() {}
        assert!(self.echoes());
        assert!(!self.screen.contains(PASSPHRASE) && !self.screen.contains("CRYPTFS1"), "{}", self.screen);
        self.child.wait_with_output().unwrap().into()
    }
}

#[test]
fn a_new_passphrase_is_asked_for_twice_and_a_known_one_once() {
    as_both(|shell| {
        let session = PtyCommand::start(shell, MOUNT_NEW).answer("New passphrase for", PASSPHRASE);
        let created = session.answer("again", PASSPHRASE).finish();
        shell.ok("unmount view");

        PtyCommand::start(shell, MOUNT_NEW).answer("Passphrase for", PASSPHRASE).finish().quiet_success();
        shell.ok("unmount view");
        let recovery = PtyCommand::start(shell, "mount lower view --recovery-key");
        recovery.answer("Recovery key for", created.recovery_key()).finish().quiet_success();
    });
}

#[test]
fn a_prompt_gives_three_tries() {
    as_root(|shell| {
        let created = shell.run(MOUNT_NEW);
        shell.sandbox.gocryptfs_volume(shell.path("old"), "");
        shell.ok("lock view");
        let typing = |line, answers: &[&str]| {
            let session = PtyCommand::start(shell, line);
            let said = answers.iter().fold(session, |session, text| session.answer(" for /", text)).finish();
            (
                said.code.unwrap(),
                said.stderr.matches("; try again\n").count() + said.stderr.matches("once more").count(),
            )
        };
        assert_eq!(typing("unlock view", &["guess", "", PASSPHRASE]), (0, 2));
        shell.ok("unmount view");
        assert_eq!(typing("ls lower --recovery-key", &["guess", created.recovery_key()]), (0, 1));
        for line in ["check lower", "ls old", "rekey lower", "encrypt --kdf-cost low old"] {
            assert_eq!(typing(line, &["guess", PASSPHRASE]), (0, 1), "{line}");
        }
        assert_eq!(typing("mount lower view", &["a", "b", "c"]), (12, 2));
        assert_eq!(typing("mount lower view", &["a", "\x04"]), (1, 1), "the end of input ends the command");
    });
}

#[test]
fn a_new_passphrase_that_differs_or_is_short_creates_nothing() {
    as_root(|shell| {
        let first = |text| PtyCommand::start(shell, MOUNT_NEW).answer("New passphrase", text);
        let slips = || first(PASSPHRASE).answer("again", "another").answer("New passphrase", "short");
        let said = shell.unchanged_by(|| slips().answer("New passphrase", "short").finish());
        assert!(
            said.code == Some(1) && said.stderr.contains("differ") && said.stderr.contains("16"),
            "{said:#?}"
        );
        shell.unchanged_by(|| first("\x04").finish()).fails(1, &["empty"]);
        slips().answer("New passphrase", PASSPHRASE).answer("again", PASSPHRASE).finish();
        shell.ok("unmount view");
        shell.ok("ls lower");
    });
}

#[test]
fn an_interrupt_at_the_prompt_gives_the_echo_back() {
    as_root(|shell| {
        shell.unchanged_by(|| {
            let mut session = PtyCommand::start(shell, MOUNT_NEW);
            session.expect("New passphrase");
            assert!(!session.echoes());
            kill_process(Pid::from_child(&session.child), Signal::INT).unwrap();
            assert_eq!(session.child.wait().unwrap().signal(), Some(Signal::INT.as_raw()));
            assert!(session.echoes());
        });
    });
}

#[test]
fn a_passphrase_file_leaves_the_terminal_alone() {
    as_root(|shell| {
        shell.write("secret", PASSPHRASE);
        let mut session = PtyCommand::start(shell, "init lower --kdf-cost low --passphrase-file secret");
        assert!(!session.read(), "{}", session.screen);
        session.finish().quiet_success();
    });
}
