//! A login that stays open: another user runs the real, setuid `su`, and the test types into its shell.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Duration;

use test_support::{User, eventually, require_tool};

use crate::machine::{Machine, PASSWORD};

pub struct SuSession {
    su: Child,
    line: BufReader<UnixStream>,
    /// The shell's end of the line.
    theirs: UnixStream,
}

impl SuSession {
    /// `su` leads a session of its own, as `login` does.
    pub fn open(machine: &Machine, arguments: &[&str]) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let end = || OwnedFd::from(theirs.try_clone().unwrap());
        let su = User::nobody().run(|| {
            let mut command = machine.sandbox.command(require_tool("setsid"));
            command.arg(require_tool("su")).args(arguments);
            command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap()
        });
        ours.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut terminal = Self { su, line: BufReader::new(ours), theirs };
        terminal.answer_prompt();
        terminal
    }

    /// Runs `su` again, inside this login.
    pub fn su(&mut self, user: &str) {
        writeln!(self.line.get_mut(), "su {user}").unwrap();
        self.answer_prompt();
    }

    fn answer_prompt(&mut self) {
        let mut prompt = [0; 10];
        self.line.read_exact(&mut prompt).unwrap();
        assert_eq!(String::from_utf8_lossy(&prompt), "Password: ");
        writeln!(self.line.get_mut(), "{PASSWORD}").unwrap();
        // Some versions of PAM would take the next line along with the password.
        eventually("the password has been read", || rustix::io::ioctl_fionread(&self.theirs) == Ok(0));
        assert_eq!(self.run("true"), "", "the login had something to say");
    }

    /// The process that holds the PAM session.
    pub fn pid(&self) -> u32 {
        self.su.id()
    }

    /// What a command prints, less the last line end.
    pub fn run(&mut self, command: &str) -> String {
        writeln!(self.line.get_mut(), "{command}; printf '\\0'").unwrap();
        let mut printed = Vec::new();
        self.line.read_until(0, &mut printed).unwrap();
        assert_eq!(printed.pop(), Some(0), "the shell has gone: {}", String::from_utf8_lossy(&printed));
        String::from_utf8_lossy(&printed).trim_end().into()
    }

    /// Logs out.
    pub fn close(mut self) {
        self.line.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert!(self.su.wait().unwrap().success());
    }

    /// Ends the login without a logout.
    pub fn kill(mut self) {
        self.su.kill().unwrap();
        self.su.wait().unwrap();
    }
}
