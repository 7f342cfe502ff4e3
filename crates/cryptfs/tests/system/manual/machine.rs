//! The machine that the manual describes, made of mounts that only the test sees.
//!
//! `/home`, `/media` and `/srv` lie in the scratch folder. Commands get the real paths, and their output is given back
//! with the manual's.

use std::fs::{self};
use std::iter;
use std::process::Command;

use test_support::{
    PASSPHRASE, Run, Sandbox, User, chmod, collect_syslog, replace_dev, replace_etc, require_tool,
};

use super::terminal;
use crate::machine::cover;

/// `laptop` and `desktop` stand for two machines. `nobody` runs `su`, so that it asks for a password.
const ACCOUNTS: [(&str, u32); 5] =
    [("ann", 1000), ("bob", 1001), ("laptop", 1002), ("desktop", 1003), ("nobody", 1005)];

/// Adds what makes a new passphrase cheap to try, so that the pages need not.
const CRYPTFS: &str = r#"case " $* " in
" init "* | " encrypt "* | " mount"*" --init "* | " open"*" --init "* | " passwd "* | " key add "* | " key change "* | " key recover "*)
    set -- "$@" --kdf-cost low ;;
esac
exec "$PROGRAM" "$@""#;

/// Programs that cannot be the real ones here.
const STAND_INS: [(&str, &str); 2] = [
    ("ssh-askpass", r#"echo "$1" > ~/asked; echo "$PASSPHRASE""#),
    ("vim", r#"echo 'typed in vim' >> "$1""#),
];

pub struct Machine {
    pub sandbox: Sandbox,
    nobody: User,
}

impl Machine {
    /// Every account has the sandbox's passphrase as its password.
    pub fn new(sandbox: &Sandbox) -> Self {
        for tool in ["bash", "chpasswd", "setsid", "su"] {
            require_tool(tool);
        }
        for folder in ["bin", "home", "media", "srv"] {
            sandbox.tmpfs(folder, 64);
        }
        chmod(sandbox.folder("media/backup"), 0o777);
        collect_syslog(replace_dev(sandbox));
        let shell = sandbox.join("bin/login-shell");
        replace_etc(sandbox, &ACCOUNTS, shell.to_str().unwrap(), "family:x:2000:ann,bob\n");
        // `su` runs another shell than an account's own only if that is listed.
        fs::write("/etc/shells", format!("{}\n", shell.display())).unwrap();
        cover("/run");

        let machine = Self { sandbox: sandbox.clone(), nobody: User::nobody() };
        machine.install_programs();
        machine.install_passwords();
        // Last, since the project may lie there.
        cover("/var/lib");
        machine
    }

    fn install_programs(&self) {
        let path =
            format!("{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", self.sandbox.join("bin").display());
        let shell = format!("export PATH='{path}'\n{}", terminal::SHELL);
        let settings = format!("PROGRAM='{}' PASSPHRASE='{PASSPHRASE}'", self.sandbox.binary().display());
        for (name, script) in [("cryptfs", CRYPTFS), ("login-shell", &shell)].into_iter().chain(STAND_INS) {
            let path = self.sandbox.join("bin").join(name);
            fs::write(&path, format!("#!/bin/sh\n{settings}\n{script}\n")).unwrap();
            chmod(&path, 0o755);
        }
    }

    /// A login is `su -l`, which has the service `su-l`.
    fn install_passwords(&self) {
        let login = "auth requisite pam_unix.so nodelay\naccount required pam_permit.so\n\
                     session required pam_permit.so\n";
        fs::write("/etc/pam.d/su-l", login).unwrap();

        let names = iter::once("root").chain(ACCOUNTS.map(|(name, _)| name));
        fs::write("/run/passwords", String::from_iter(names.map(|it| format!("{it}:{PASSPHRASE}\n"))))
            .unwrap();
        let mut chpasswd = self.sandbox.command("chpasswd");
        chpasswd.args(["--crypt-method", "SHA512", "--sha-rounds", "1000"]);
        chpasswd.stdin(fs::File::open("/run/passwords").unwrap()).succeeds();
    }

    /// Logs `account` in with its password, as the leader of a session on the terminal that it is given.
    pub fn log_in(&self, account: &str, answers: terminal::Answers) -> (terminal::LoginTerminal, String) {
        let login = |mut command: Command| {
            command.args(["--ctty", "--wait", "su", "--login", account]);
            terminal::LoginTerminal::open(command, answers)
        };
        self.nobody.run(|| login(self.sandbox.command("setsid")))
    }

    /// `text` with the real paths.
    pub fn outward(&self, text: &str) -> String {
        let root = self.sandbox.root().display();
        let real = |text: String, folder| text.replace(&format!(" {folder}"), &format!(" {root}{folder}"));
        ["/home/", "/media/", "/srv/"].into_iter().fold(text.to_owned(), real)
    }

    /// `text` with the manual's paths.
    pub fn inward(&self, text: &str) -> String {
        text.replace(self.sandbox.root().to_str().unwrap(), "")
    }
}
