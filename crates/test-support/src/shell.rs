//! Running `cryptfs` as a person would: as some user, in a working folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::{Daemon, Outcome, Run, Sandbox, User, is_mounted, run, run_within};

/// The arguments that make the volume `lower` and mount it on `view`.
pub const MOUNT_NEW: &str = "mount --init --kdf-cost low lower view";

/// Runs `test` as root.
pub fn as_root(test: impl FnOnce(&Shell)) {
    run(|sandbox| test(&Shell::new(sandbox, "root")));
}

/// Like [`as_root`], with another time limit.
pub fn as_root_within(limit: std::time::Duration, test: impl FnOnce(&Shell)) {
    run_within(limit, |sandbox| test(&Shell::new(sandbox, "root")));
}

/// Runs `test` as an ordinary user, then as root, each in a folder of their own.
pub fn as_both(test: impl Fn(&Shell) + Sync) {
    as_root(|root| {
        root.as_user(&test);
        test(root);
    });
}

/// A user in a working folder. Command lines are split at spaces, and never reach a real shell.
pub struct Shell<'a> {
    /// The sandbox that the folder is in.
    pub sandbox: &'a Sandbox,
    folder: PathBuf,
}

impl<'a> Shell<'a> {
    fn new(sandbox: &'a Sandbox, name: &str) -> Self {
        Self { sandbox, folder: sandbox.folder(name) }
    }

    /// Runs `work` as an ordinary user, in that user's folder.
    pub fn as_user<T: Send>(&self, work: impl FnOnce(&Shell) -> T + Send) -> T {
        self.as_other(&User::nobody(), work)
    }

    /// The same for a test that needs an account of its own.
    pub fn as_other<T: Send>(&self, user: &User, work: impl FnOnce(&Shell) -> T + Send) -> T {
        user.run(|| work(&Shell::new(self.sandbox, "user")))
    }

    /// Whether the calling thread acts as root.
    pub fn is_root(&self) -> bool {
        User::current().uid == 0
    }

    /// A path in the working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    /// Writes a file, making its folders.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// The text of a file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Whether anything is mounted at `name`.
    pub fn is_mounted(&self, name: &str) -> bool {
        is_mounted(self.path(name))
    }

    /// Another program, with its arguments.
    pub fn program(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.sandbox.command(words.next().unwrap());
        command.args(words).current_dir(&self.folder);
        command
    }

    /// `cryptfs`, with the passphrase on standard input and no runtime folder.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.cryptfs();
        command.args(line.split_whitespace()).current_dir(&self.folder).env_remove("XDG_RUNTIME_DIR");
        command.stdin(File::open(self.sandbox.passphrase_file()).unwrap());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs [`Shell::command`] to its end.
    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// Runs a command that must succeed without a warning, and gives its standard output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).quiet_success()
    }

    /// Like [`Shell::run`], with `input` in place of the passphrase.
    pub fn run_with(&self, line: &str, input: impl AsRef<[u8]>) -> Outcome {
        Outcome::fed(&mut self.command(line), input)
    }

    /// Checks that `line` is refused, in `words`, before any secret is read and with nothing changed.
    #[track_caller]
    pub fn refuses(&self, line: &str, words: &[&str]) {
        self.unchanged_by(|| self.run_with(line, "")).fails(1, words);
    }

    /// Checks that `work` changes neither the working folder nor the mount table.
    #[track_caller]
    pub fn unchanged_by<T>(&self, work: impl FnOnce() -> T) -> T {
        let state = || (tree(&self.folder), fs::read("/proc/self/mounts").unwrap());
        let before = state();
        let result = work();
        assert!(before == state(), "something changed");
        result
    }

    /// The item of `status --json` for one view.
    #[track_caller]
    pub fn status(&self, view: impl AsRef<Path>) -> Value {
        let text = self.command("status --json").arg(view.as_ref()).succeeds();
        serde_json::from_str::<Value>(&text).unwrap()["mounts"][0].take()
    }

    /// The daemon of a view, as `cryptfs status` names it.
    pub fn daemon(&self, view: &str) -> Daemon {
        Daemon::new(self.status(view)["pid"].as_i64().unwrap().try_into().unwrap())
    }

    /// A program that does nothing, with `folder` as its working folder.
    pub fn sleeper_in(&self, folder: &str) -> KillOnDrop {
        KillOnDrop(self.program("sleep 600").current_dir(self.path(folder)).spawn().unwrap())
    }

    /// Unmounts as people do who do not use `cryptfs unmount`.
    pub fn plain_unmount(&self, view: &str) {
        self.program(if self.is_root() { "umount" } else { "fusermount3 -u" })
            .arg(self.path(view))
            .succeeds();
    }
}

/// Every entry on the file system of `top`, with the contents of the files.
fn tree(top: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let device = fs::metadata(top).unwrap().dev();
    let (mut found, mut folders) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.metadata().is_ok_and(|it| it.is_dir() && it.dev() == device) {
                folders.push(entry.path());
            }
            found.insert(entry.path(), entry.path().is_file().then(|| fs::read(entry.path()).ok()).flatten());
        }
    }
    found
}

/// A child that is killed when dropped.
pub struct KillOnDrop(pub Child);

impl KillOnDrop {
    /// How a message names it.
    pub fn label(&self, name: &str) -> String {
        format!("{name} (pid {})", self.0.id())
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
