//! Volumes of gocryptfs, made, mounted and checked by the real program.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use crate::{Run, Sandbox, User, Volume, require_tool};

/// A volume that gocryptfs made, which opens with the sandbox's passphrase.
#[derive(Clone, Debug)]
pub struct GocryptfsVolume {
    sandbox: Sandbox,
    lower: PathBuf,
    printed: String,
}

/// The program that the variable `GOCRYPTFS` gives the full path of, else the one on `PATH`.
pub fn gocryptfs_program() -> PathBuf {
    env::var_os("GOCRYPTFS").map_or_else(|| require_tool("gocryptfs"), PathBuf::from)
}

impl Sandbox {
    /// Runs `gocryptfs -init` with `options`, separated by spaces, on `lower`, which is absolute or
    /// relative to the scratch folder.
    pub fn gocryptfs_volume(&self, lower: impl AsRef<Path>, options: &str) -> GocryptfsVolume {
        let lower = self.folder(lower);
        // It prints the master key only to a terminal.
        let line = format!(r#""$PROGRAM" -init -scryptn 10 -passfile "$PASSFILE" {options} "$LOWER""#);
        let printed = self
            .command(require_tool("script"))
            .args(["--quiet", "--return", "--command", &line, "/dev/null"])
            .envs([
                ("PROGRAM", &gocryptfs_program()),
                ("PASSFILE", &self.passphrase_file()),
                ("LOWER", &lower),
            ])
            .succeeds();
        GocryptfsVolume { sandbox: self.clone(), lower, printed }
    }
}

impl GocryptfsVolume {
    /// The volume that is already at `lower`.
    pub fn at(sandbox: &Sandbox, lower: impl AsRef<Path>) -> Self {
        Self { sandbox: sandbox.clone(), lower: sandbox.join(lower), printed: String::new() }
    }

    /// The lower folder.
    pub fn lower(&self) -> &Path {
        &self.lower
    }

    /// What `gocryptfs -init` printed, with its colours and the master key.
    pub fn init_output(&self) -> &str {
        &self.printed
    }

    /// The same folder, for `cryptfs mount`.
    pub fn for_cryptfs(&self) -> Volume {
        Volume::at(&self.sandbox, &self.lower)
    }

    /// Has gocryptfs mount it on a new folder, with ACLs, as the calling user.
    pub fn mount_with_gocryptfs(&self) -> GocryptfsView {
        self.mount(&["-acl"])
    }

    /// As that, with no options.
    pub fn mount_with_defaults(&self) -> GocryptfsView {
        self.mount(&[])
    }

    fn mount(&self, options: &[&str]) -> GocryptfsView {
        static VIEWS: AtomicUsize = AtomicUsize::new(1);
        let point = self.sandbox.folder(format!("gocryptfs-view-{}", VIEWS.fetch_add(1, Ordering::Relaxed)));
        let mut mount = self.command();
        mount
            .arg("-fg")
            .args(options)
            .arg(&self.lower)
            .arg(&point)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        let mut daemon = mount.spawn().unwrap();
        // The mount is in the table before gocryptfs has finished with it, and is busy until then.
        let mut printed = BufReader::new(daemon.stdout.as_mut().unwrap()).lines();
        assert!(printed.any(|line| line.unwrap().contains("mounted and ready")), "gocryptfs did not mount");
        GocryptfsView { sandbox: self.sandbox.clone(), point, daemon, owner: User::current() }
    }

    /// Panics unless `gocryptfs -fsck` passes it without a warning.
    #[track_caller]
    pub fn assert_fsck_is_clean(&self) {
        let mut fsck = self.command();
        let output = fsck
            .env("TMPDIR", self.sandbox.home())
            .args(["-quiet", "-fsck"])
            .arg(&self.lower)
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        // Some releases look for a syslog whatever they are told.
        // It can also unmount its own view before it has answered the last close.
        let is_late_close =
            |line: &str| line.contains("Write/Writev failed") && line.contains("opcode: RELEASE");
        let is_silent = printed.lines().all(|line| line.contains("Syslog: ") || is_late_close(line));
        assert!(output.status.success() && is_silent, "gocryptfs -fsck: {}\n{printed}", output.status);
    }

    fn command(&self) -> Command {
        let mut command = self.sandbox.command(gocryptfs_program());
        command.args(["-nosyslog", "-passfile"]).arg(self.sandbox.passphrase_file());
        command
    }
}

/// A volume that gocryptfs has mounted, usable as the path of its mount point. Unmounted when dropped.
#[derive(Debug)]
pub struct GocryptfsView {
    sandbox: Sandbox,
    point: PathBuf,
    daemon: Child,
    owner: User,
}

impl Deref for GocryptfsView {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.point
    }
}

impl AsRef<Path> for GocryptfsView {
    fn as_ref(&self) -> &Path {
        &self.point
    }
}

impl Drop for GocryptfsView {
    fn drop(&mut self) {
        // After a failure the sandbox clears what is left.
        if !thread::panicking() {
            self.owner.run(|| self.sandbox.command("fusermount3").arg("-u").arg(&self.point).succeeds());
            assert!(self.daemon.wait().unwrap().success(), "gocryptfs failed");
        }
    }
}
