//! Logins through the real pam_mount, which `scripts/test` unpacks and does not install.

use std::env;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::fs::{CWD, Mode, OFlags};
use test_support::{Outcome, PASSPHRASE, Shell, User, eventually, require_tool, skip};

use crate::machine::*;

const HOLD: &str = "/run/hold";

/// A login service of the test's own, which has one volume for the ordinary user.
struct Service<'a> {
    root: &'a Shell<'a>,
    libraries: PathBuf,
}

impl<'a> Service<'a> {
    fn new(root: &'a Shell, options: &str) -> Self {
        require_tool("pamtester");
        let program = env::current_exe().unwrap();
        let unpacked =
            program.ancestors().map(|folder| folder.join("suites/pam_mount")).find(|it| it.exists());
        let unpacked = unpacked.unwrap_or_else(|| skip("pam_mount is missing; scripts/test unpacks it"));
        let libraries =
            ["lib", "usr/lib"].into_iter().flat_map(|it| fs::read_dir(unpacked.join(it))).flatten();
        let mut libraries = libraries.map(|entry| entry.unwrap().path());
        let libraries = libraries.find(|it| it.join("security/pam_mount.so").exists()).unwrap();

        cover("/etc/pam.d");
        let module = libraries.join("security/pam_mount.so");
        let module = module.display();
        // pam_mount can close a session only in the process that opened it. So pamtester takes an
        // account step in between, which waits for the end of a pipe that the test has made.
        let stack = format!(
            "auth required {module}
             session optional {module}
             session required pam_permit.so
             account required pam_exec.so /bin/cat {HOLD}\n"
        );
        fs::write("/etc/pam.d/cryptfs-test", stack).unwrap();

        let [dir, view] = root.as_user(|shell| {
            prepare(shell);
            ["lower", "view"].map(|name| shell.path(name).display().to_string())
        });
        let tools = unpacked.join("usr/sbin").display().to_string();
        let config = format!(
            r#"<pam_mount>
                 <path>{tools}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin</path>
                 <volume user="nobody" fstype="fuse" path="cryptfs#{dir}" mountpoint="{view}" {options}/>
               </pam_mount>"#
        );
        cover("/etc/security");
        fs::write("/etc/security/pam_mount.conf.xml", config).unwrap();
        Self { root, libraries }
    }

    fn log_in(&self, password: &str) -> Login {
        rustix::fs::mkfifoat(CWD, HOLD, Mode::RWXU).unwrap();
        self.root.write("typed", format!("{password}\n"));
        let steps = "authenticate open_session acct_mgmt close_session";
        let mut pamtester = self.root.program(&format!("pamtester cryptfs-test nobody {steps}"));
        pamtester.env("LD_LIBRARY_PATH", &self.libraries).stdin(File::open(self.root.path("typed")).unwrap());
        let mut pamtester = pamtester.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut hold = None;
        eventually("the session is open", || {
            hold = rustix::fs::open(HOLD, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
                .ok();
            hold.is_some() || pamtester.try_wait().unwrap().is_some()
        });
        let Some(hold) = hold else { panic!("the login failed: {:?}", pamtester.wait_with_output()) };
        fs::remove_file(HOLD).unwrap();
        Login { pamtester, hold }
    }

    fn is_mounted(&self) -> bool {
        self.root.as_user(|shell| shell.is_mounted("view"))
    }
}

/// An open session.
struct Login {
    pamtester: Child,
    hold: OwnedFd,
}

impl Login {
    /// Logs out, and gives all that was said on standard error.
    fn end(self) -> String {
        drop(self.hold);
        let said = Outcome::from(self.pamtester.wait_with_output().unwrap());
        assert_eq!(said.code, Some(0), "{said:#?}");
        said.stderr
    }
}

#[test]
fn the_first_login_mounts_and_the_last_logout_unmounts() {
    installed(|root| {
        let service = Service::new(root, "");
        let [first, second] = [PASSPHRASE; 2].map(|password| service.log_in(password));
        first.end();
        let daemon = root.as_user(|shell| {
            let status = shell.status("view");
            assert_eq!(status["uid"], User::nobody().uid);
            assert_eq!(status["options"], serde_json::json!(["rw", "nosuid", "nodev"]));
            shell.write("view/note", "text");
            shell.daemon("view")
        });
        let said = second.end();
        assert!(!said.contains("failed") && !service.is_mounted(), "{said}");
        daemon.wait_for_exit();

        let _login = service.log_in(PASSPHRASE);
        root.as_user(|shell| assert_eq!(shell.read("view/note"), "text"));
    });
}

#[test]
fn a_wrong_password_mounts_nothing_and_options_are_passed() {
    installed(|root| {
        let service = Service::new(root, r#"options="nodev,nosuid,nonempty,ro""#);
        let login = service.log_in("another password");
        assert!(!service.is_mounted());
        assert!(login.end().contains("wrong passphrase"));
        let _login = service.log_in(PASSPHRASE);
        root.as_user(|shell| assert_eq!(shell.status("view")["options"][0], "ro"));
    });
}
