//! Passphrases in the real GNOME Keyring, on a session bus of the test's own.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::process::Command;

use test_support::{KillOnDrop, PASSPHRASE, Run, eventually, require_tool, suite};

use super::*;
use crate::prompts::PtyCommand;

const NEW_PASSPHRASE: &str = "another long passphrase";

/// A desktop session: a bus that starts no service, and a keyring that the login password has unlocked.
struct Desktop<'a> {
    shell: &'a Shell<'a>,
    address: String,
    programs: Vec<KillOnDrop>,
}

impl<'a> Desktop<'a> {
    fn log_in(shell: &'a Shell<'a>) -> Self {
        let socket = shell.path("bus");
        let _ = fs::remove_file(&socket);
        let address = format!("unix:path={}", socket.display());
        let policy = r#"<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>"#;
        shell.write(
            "bus.conf",
            format!("<busconfig><type>session</type><listen>{address}</listen>{policy}</busconfig>"),
        );
        let start = |command: &mut Command| {
            KillOnDrop(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        };
        let bus = start(&mut shell.program("dbus-daemon --config-file bus.conf"));
        eventually("the bus listens", || UnixStream::connect(&socket).is_ok());
        let mut desktop = Self { shell, address, programs: vec![bus] };
        shell.write("password", "the login password");
        let mut keyring = desktop.with_bus(shell.sandbox.command(shell.sandbox.join("gnome-keyring-daemon")));
        keyring
            .args(["--foreground", "--unlock", "--components=secrets"])
            .stdin(File::open(shell.path("password")).unwrap());
        desktop.programs.push(start(&mut keyring));
        let probe = "dbus-send --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets/aliases/default \
                     org.freedesktop.DBus.Properties.Get string:org.freedesktop.Secret.Collection string:Locked";
        eventually("the keyring is unlocked", || {
            Outcome::of(&mut desktop.with_bus(shell.program(probe))).stdout.contains("false")
        });
        desktop
    }

    fn with_bus(&self, mut command: Command) -> Command {
        command.env("DBUS_SESSION_BUS_ADDRESS", &self.address);
        command
    }

    fn run_with(&self, line: &str, input: &str) -> Outcome {
        Outcome::fed(&mut self.with_bus(self.shell.command(line)), format!("{input}\n"))
    }

    fn unattended(&self, line: &str) -> Outcome {
        Outcome::of(self.with_bus(self.shell.command(line)).stdin(Stdio::null()))
    }

    /// What another client finds in the keyring.
    fn saved(&self) -> String {
        Outcome::of(&mut self.with_bus(self.shell.program("secret-tool lookup application cryptfs"))).stdout
    }
}

fn with_keyring(test: impl FnOnce(&Shell) + Send) {
    as_root(|root| {
        for tool in ["dbus-daemon", "dbus-send", "secret-tool"] {
            require_tool(tool);
        }
        // An ordinary user may be unable to reach the build folder.
        fs::copy(
            suite("gnome-keyring/usr/bin/gnome-keyring-daemon"),
            root.sandbox.join("gnome-keyring-daemon"),
        )
        .unwrap();
        root.as_user(test);
    });
}

#[test]
fn a_remembered_passphrase_opens_the_volume_after_a_fresh_login() {
    with_keyring(|shell| {
        let desktop = Desktop::log_in(shell);
        desktop.run_with(&format!("{OPEN_NEW} --remember"), PASSPHRASE).quiet_success();
        assert_eq!(desktop.saved(), PASSPHRASE);
        assert!(!list_text(shell).contains(PASSPHRASE));
        shell.write("view/note", "text");
        shell.ok("close work");
        drop(desktop);

        let desktop = Desktop::log_in(shell);
        desktop.unattended("open work").quiet_success();
        assert_eq!(shell.read("view/note"), "text");
        for line in ["lock work", "list", "status work"] {
            desktop.unattended(line).quiet_success();
            assert!(fs::read(shell.path("view/note")).is_err());
        }
        for line in ["open work", "close work", "rekey -q work", "run work -- true"] {
            desktop.unattended(line).quiet_success();
        }
        assert_eq!(desktop.unattended("cat work note").quiet_success(), "text");
        fs::rename(shell.path("sync/work"), shell.path("moved")).unwrap();
        fs::write(list_path(shell), list_text(shell).replace("sync/work\"", "moved\"\nas = 'work'")).unwrap();
        desktop.unattended("ls work").quiet_success();

        let asked = PtyCommand::of(desktop.with_bus(shell.command("forget work")));
        asked.answer("Do you know it", "n").finish().fails(1, &["nothing was forgotten"]);
        assert_eq!(desktop.saved(), PASSPHRASE);
        desktop.unattended("forget work").quiet_success();
        assert_eq!(desktop.saved(), "");
    });
}

#[test]
fn only_a_passphrase_that_opens_the_volume_is_saved() {
    with_keyring(|shell| {
        let desktop = Desktop::log_in(shell);
        shell.ok(OPEN_NEW);
        desktop.run_with("open work --remember", "wrong").fails(12, &["wrong"]);
        assert_eq!((desktop.saved(), &listed(shell)[0]["keyring"]), (String::new(), &false.into()));
        desktop.run_with("open work --remember", PASSPHRASE).quiet_success();
        desktop.run_with("open work --remember", "wrong").fails(12, &["wrong"]);
        assert_eq!((desktop.saved(), &listed(shell)[0]["keyring"]), (PASSPHRASE.into(), &true.into()));

        desktop.unattended("forget work --passphrase").quiet_success();
        assert_eq!((desktop.saved(), states(shell)), (String::new(), "work:open".into()));
    });
}

#[test]
fn passwd_updates_it_and_a_stale_one_gives_way_to_the_input() {
    with_keyring(|shell| {
        let desktop = Desktop::log_in(shell);
        desktop.run_with(&format!("{OPEN_NEW} --remember"), PASSPHRASE).quiet_success();
        shell.ok("close work");
        desktop.run_with("passwd work", &format!("{PASSPHRASE}\n{NEW_PASSPHRASE}")).quiet_success();
        assert_eq!(desktop.saved(), NEW_PASSPHRASE);
        desktop.unattended("ls work").quiet_success();

        shell.run_with("key change work", format!("{NEW_PASSPHRASE}\n{PASSPHRASE}\n")).quiet_success();
        desktop.run_with("open work", PASSPHRASE).warns(&["in the keyring does not open", "--remember"]);
        assert_eq!(desktop.saved(), NEW_PASSPHRASE);
    });
}

#[test]
fn it_holds_the_passphrase_of_an_ssh_key_or_a_gocryptfs_volume() {
    with_keyring(|shell| {
        let desktop = Desktop::log_in(shell);
        shell.ok("init --kdf-cost low sync/work");
        shell.program("ssh-keygen -q -t ed25519 -a 1 -f ann -N secret").succeeds();
        shell.ok("key add sync/work --recipient ann.pub --label ann");
        desktop.run_with("open sync/work view --identity ann --remember", "secret").quiet_success();
        shell.sandbox.gocryptfs_volume(shell.path("sync/old"), "");
        desktop.run_with("open sync/old second -o ro --remember", PASSPHRASE).quiet_success();
        shell.ok("close --all");
        for line in ["open work", "open old", "close work", "rekey work --remove ann --yes"] {
            desktop.unattended(line).quiet_success();
        }
        desktop.run_with("open work", PASSPHRASE).warns(&["wrong key file or identity", "another way"]);
    });
}

#[test]
fn without_a_keyring_nothing_is_remembered_and_a_known_volume_still_opens() {
    with_keyring(|shell| {
        let mut desktop = Desktop::log_in(shell);
        desktop.run_with(&format!("{OPEN_NEW} --remember"), PASSPHRASE).quiet_success();
        shell.ok("close work");
        // First the keyring ends, and then the bus.
        while desktop.programs.pop().is_some() {
            let refused = shell
                .unchanged_by(|| desktop.run_with("open --init sync/play second --remember", PASSPHRASE));
            refused.fails(1, &["cannot use the keyring", "none is running", "--passphrase-command"]);
            desktop.run_with("ls work", PASSPHRASE).warns(&["cannot use the keyring"]);
        }
        desktop.unattended("forget work").warns(&["stays in the keyring"]);
    });
}
