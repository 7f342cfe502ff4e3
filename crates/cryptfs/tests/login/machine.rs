//! Accounts, PAM services and a log that exist only in one test's mount namespace.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use test_support::{
    PASSPHRASE, Run, Sandbox, User, built, collect_syslog, eventually, replace_dev, replace_etc, require_tool,
};

use crate::outcome::PamOutcome;

/// Who logs in. The password is at first that of the sandbox's volumes.
pub const USER: &str = "www-data";
/// Somebody else, with the same password.
pub const OTHER: &str = "nobody";
pub const PASSWORD: &str = PASSPHRASE;
/// A group that [`USER`] is a member of.
pub const TEAM: u32 = 5000;
/// A list with the volume that [`Machine::with_vault`] makes.
pub const VAULT: &str = "[[volume]]\ndir = '~/Vault'\nview = '~/Clear'\n";

pub struct Machine {
    pub sandbox: Sandbox,
    pub user: User,
    log: Arc<Mutex<String>>,
}

/// Runs `body` as root on a new machine.
pub fn run(body: impl FnOnce(&Machine)) {
    test_support::run(|sandbox| body(&Machine::new(sandbox)));
}

impl Machine {
    fn new(sandbox: &Sandbox) -> Self {
        require_tool("pamtester");
        // Cargo builds it beside the test, where other users may not be able to reach it.
        let module = built("deps/libpam_cryptfs.so");
        fs::copy(module, sandbox.tmpfs("lib", 64).join("pam_cryptfs.so")).unwrap();
        let log = collect_syslog(replace_dev(sandbox));
        let team = format!("team:x:{TEAM}:{USER}\n");
        replace_etc(sandbox, &[(USER, 1501), (OTHER, 1502)], "/bin/sh", &team);
        mount_bind(sandbox.tmpfs("run", 1), "/run").unwrap();
        // As under systemd. The sandbox has already cut every tie to the machine's own mounts.
        mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC).unwrap();

        let machine = Self { sandbox: sandbox.clone(), user: User::www_data().with_groups(&[TEAM]), log };
        machine.configure("");
        for name in [USER, OTHER] {
            machine.pamtester(&format!("bare {name} chauthtok"), &[PASSWORD, PASSWORD]).passes();
        }
        machine
    }

    /// Writes the services, with `words` after the module's name. `required` is the strictest way to list it.
    pub fn configure(&self, words: &str) {
        let ours = format!("required {} {words}", self.module());
        let stack = format!(
            "auth requisite pam_unix.so nodelay\nauth {ours}\naccount required pam_unix.so\naccount {ours}\n\
             password requisite pam_unix.so sha512\npassword {ours}\nsession {ours}\n"
        );
        for service in ["login", "su", "su-l", "passwd", "systemd-user"] {
            self.service(service, &stack);
        }
        self.service("bare", "password required pam_unix.so sha512\n");
    }

    /// The module, as a service names it.
    pub fn module(&self) -> String {
        let (module, program) = (self.sandbox.join("lib/pam_cryptfs.so"), self.sandbox.binary());
        format!("{} program={}", module.display(), program.display())
    }

    pub fn service(&self, name: &str, stack: &str) {
        fs::write(Path::new("/etc/pam.d").join(name), stack).unwrap();
    }

    /// A path in the user's home folder.
    pub fn home(&self, name: &str) -> PathBuf {
        self.sandbox.join("home").join(USER).join(name).components().collect()
    }

    /// Gives the user a volume in `~/Vault`, and `list`.
    pub fn with_vault(&self, list: &str) {
        self.user.run(|| self.sandbox.volume(self.home("Vault")));
        self.list(list);
    }

    /// Writes the user's own list.
    pub fn list(&self, text: &str) {
        self.user.run(|| {
            fs::create_dir_all(self.home(".config/cryptfs")).unwrap();
            fs::write(self.home(".config/cryptfs/login.toml"), text).unwrap();
        });
    }

    /// Writes the administrator's list for the user.
    pub fn administrators_list(&self, text: &str) {
        fs::create_dir_all("/etc/cryptfs/login").unwrap();
        fs::write(format!("/etc/cryptfs/login/{USER}.toml"), text).unwrap();
    }

    /// Runs pamtester with `line` as its arguments, and types `answers`.
    pub fn pamtester(&self, line: &str, answers: &[&str]) -> PamOutcome {
        PamOutcome::of(self.sandbox.command("pamtester").args(line.split(' ')), answers)
    }

    /// Opens a session with a password, and leaves it open.
    pub fn log_in(&self, password: &str) -> PamOutcome {
        self.pamtester(&format!("login {USER} authenticate acct_mgmt open_session"), &[password])
    }

    /// Closes the oldest such session.
    pub fn log_out(&self) {
        self.pamtester(&format!("login {USER} close_session"), &[]).is_quiet();
    }

    /// The user runs `cryptfs` with `line` and `path` as its arguments.
    pub fn cryptfs(&self, line: &str, path: &Path, answers: &[&str]) -> PamOutcome {
        self.user.run(|| PamOutcome::of(self.sandbox.cryptfs().args(line.split(' ')).arg(path), answers))
    }

    /// What `cryptfs status` says of the view at `~/name`: null if there is none.
    pub fn status(&self, name: &str) -> serde_json::Value {
        let json = self.user.run(|| self.sandbox.cryptfs().args(["status", "--json"]).succeeds());
        let all: serde_json::Value = serde_json::from_str(&json).unwrap();
        let is_it = |view: &&serde_json::Value| view["view"].as_str() == self.home(name).to_str();
        all["mounts"].as_array().unwrap().iter().find(is_it).cloned().unwrap_or_default()
    }

    /// The user can store a note in the view at `~/name`, or finds the one from before.
    #[track_caller]
    pub fn assert_open(&self, name: &str) {
        assert_eq!(self.status(name)["state"], "mounted");
        let note = self.home(name).join("note");
        self.user.run(|| {
            if !note.exists() {
                fs::write(&note, "clear text").unwrap();
            }
            assert_eq!(fs::read_to_string(&note).unwrap(), "clear text");
        });
    }

    #[track_caller]
    pub fn assert_locked(&self, name: &str) {
        assert_eq!(self.status(name)["state"], "locked");
        let read = self.user.run(|| fs::read(self.home(name).join("note")));
        assert_eq!(read.unwrap_err().raw_os_error(), Some(libc::ENOKEY));
    }

    /// Waits until the system's log has `words`, and returns all of it.
    #[track_caller]
    pub fn logged(&self, words: &str) -> String {
        eventually(&format!("the log has {words:?}"), || self.log.lock().unwrap().contains(words));
        self.log.lock().unwrap().clone()
    }
}
