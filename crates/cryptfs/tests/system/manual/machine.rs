//! The machine that the manual describes, made of mounts that only the test sees.
//!
//! `/home`, `/media` and `/srv` lie in the scratch folder. Commands get the real paths, and their output is given back
//! with the manual's.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use test_support::{PASSPHRASE, Run, Sandbox, User, require_tool};

use super::markdown::project;
use super::{accounts, terminal};
use crate::machine::cover;

/// `laptop` and `desktop` stand for two machines, and `team` is on the file server. `nobody` runs `su`, so that it asks
/// for a password.
const ACCOUNTS: [(&str, u32); 6] =
    [("ann", 1000), ("bob", 1001), ("laptop", 1002), ("desktop", 1003), ("team", 1004), ("nobody", 1005)];

/// Adds what makes a new passphrase cheap to try, so that the pages need not.
const CRYPTFS: &str = r#"case " $* " in
" init "* | " encrypt "* | " mount"*" --init "* | " key add "* | " key change "* | " key recover "*)
    set -- "$@" --kdf-cost low ;;
esac
exec "$PROGRAM" "$@""#;

/// Programs that cannot be the real ones here.
const STAND_INS: [(&str, &str); 5] = [
    (
        "sudo",
        r#"user=root; if [ "$1" = -u ]; then user=$2; shift 2; fi
        exec su --shell /bin/sh --session-command 'exec "$@"' -- "$user" sh "$@""#,
    ),
    // sshfs runs this, and gets the real SFTP server without the SSH around it.
    (
        "ssh",
        r#"case " $* " in *" team@server "*) ;; *) exit 255 ;; esac
        PATH=$PATH:/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh
        exec sudo -u team sh -c 'cd && exec sftp-server'"#,
    ),
    // The package's own test runs the real one.
    ("pam-auth-update", r#"[ $# = 2 ] && [ "$1" = --enable ] && cp "/etc/pam-profiles/$2" /etc/pam.d/su-l"#),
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
        fs::set_permissions(sandbox.folder("media/backup"), Permissions::from_mode(0o777)).unwrap();
        accounts::replace_dev(sandbox);
        let shell = sandbox.join("bin/login-shell");
        accounts::replace_etc(sandbox, &ACCOUNTS, shell.to_str().unwrap(), "family:x:2000:ann,bob\n");
        // `su` runs another shell than an account's own only if that is listed.
        fs::write("/etc/shells", format!("{}\n", shell.display())).unwrap();
        cover("/run");

        let machine = Self { sandbox: sandbox.clone(), nobody: User::nobody() };
        machine.install_programs();
        machine.install_services();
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
            fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        }
    }

    /// A login is `su -l`, which has the service `su-l`. Plain `su` serves `sudo`, and asks nothing.
    fn install_services(&self) {
        let open = "account required pam_permit.so\nsession required pam_permit.so\n";
        let login = format!("auth requisite pam_unix.so nodelay\n{open}");
        fs::write("/etc/pam.d/su", format!("auth required pam_permit.so\n{open}")).unwrap();
        fs::write("/etc/pam.d/su-l", &login).unwrap();

        let names = iter::once("root").chain(ACCOUNTS.map(|(name, _)| name));
        fs::write("/run/passwords", String::from_iter(names.map(|it| format!("{it}:{PASSPHRASE}\n"))))
            .unwrap();
        let mut chpasswd = self.sandbox.command("chpasswd");
        chpasswd.args(["--crypt-method", "SHA512", "--sha-rounds", "1000"]);
        chpasswd.stdin(fs::File::open("/run/passwords").unwrap()).succeeds();

        // Cargo builds it beside the test.
        let module = self.sandbox.join("bin/pam_cryptfs.so");
        fs::copy(env::current_exe().unwrap().with_file_name("libpam_cryptfs.so"), &module).unwrap();
        let module = format!("{} program={}", module.display(), self.sandbox.binary().display());
        let ours = format!("auth optional {module}\nsession optional {module}\n");
        fs::create_dir("/etc/pam-profiles").unwrap();
        for (name, _) in shipped("pam") {
            fs::write(Path::new("/etc/pam-profiles").join(name), format!("{login}{ours}")).unwrap();
        }

        fs::create_dir_all("/etc/systemd/system").unwrap();
        for (name, path) in shipped("systemd/system") {
            fs::copy(path, Path::new("/etc/systemd/system").join(name)).unwrap();
        }
    }

    /// Logs `account` in with its password, as the leader of a session on the terminal that it is given.
    pub fn log_in(&self, account: &str, answers: terminal::Answers) -> (terminal::Terminal, String) {
        let login = |mut command: Command| {
            command.args(["--ctty", "--wait", "su", "--login", account]);
            terminal::Terminal::open(command, answers)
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

/// The names and paths of what the package takes from a folder of `dist`.
fn shipped(folder: &str) -> impl Iterator<Item = (std::ffi::OsString, PathBuf)> {
    let entries = fs::read_dir(project().join("dist").join(folder)).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), entry.path()))
}
