//! One run of a job in a folder of its own, and checks of what it left.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use test_support::{Run, Sandbox, noise, scaled};

/// `Err` says what is wrong.
pub type CheckResult = Result<(), String>;

/// Both formats store it with a side file.
const LONG_NAME: &str = match str::from_utf8(&[b'c'; 200]) {
    Ok(name) => name,
    Err(_) => unreachable!(),
};

/// The files of `tree` in the source, with sizes around a page of each format and around the largest write of `cp`.
pub const TREE: [(&str, usize); 6] =
    [("a", 1), ("b", 4048), (LONG_NAME, 4097), ("d", 20_000), ("sub/e", 70_000), ("sub/f", 140_000)];

/// Makes what the jobs copy: `tree`, its archive `tree.tar`, and the texts `old` and `new`.
pub fn make_source(sandbox: &Sandbox) {
    sandbox.folder("source/tree/sub");
    for (name, len) in TREE {
        fs::write(sandbox.join("source/tree").join(name), noise(len as u64, len)).unwrap();
    }
    for (name, lines) in [("old", 100), ("new", 150)] {
        let text: String = (0..lines).map(|n| format!("{name} line {n:.>190}\n")).collect();
        fs::write(sandbox.join("source").join(name), text).unwrap();
    }
    let script = "cd source; touch -d 2020-01-01 tree/* tree/sub/*; tar -cf tree.tar tree";
    sandbox.command("sh").args(["-ec", script]).succeeds();
}

pub struct Case<'a> {
    pub sandbox: &'a Sandbox,
    pub folder: PathBuf,
    /// A folder for this run on other storage, which has room.
    pub away: PathBuf,
}

impl<'a> Case<'a> {
    /// `side` tells the plain folder's run from the view's. The folders need not exist yet.
    pub fn new(sandbox: &'a Sandbox, top: &Path, side: &str, name: &str) -> Self {
        Self { sandbox, folder: top.join(name), away: sandbox.join("away").join(side).join(name) }
    }

    pub fn prepare(&self, script: &str) {
        fs::create_dir(&self.folder).unwrap();
        fs::create_dir_all(&self.away).unwrap();
        if !script.is_empty() {
            self.shell(script).unwrap();
        }
    }

    /// Runs a script in the folder, with the source in `$FROM` and the other folder in `$AWAY`.
    pub fn shell(&self, script: &str) -> CheckResult {
        // git retries a listing that fails for ever.
        let mut shell = self.sandbox.command("timeout");
        shell.arg(scaled(Duration::from_secs(20)).as_secs().to_string()).arg("sh");
        shell.args(["-ec", &format!("cd \"$0\"; {script}")]).arg(&self.folder);
        shell.env("FROM", self.sandbox.join("source")).env("AWAY", &self.away);
        let output = shell.output().unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).replace('\n', " ");
        if output.status.success() { Ok(()) } else { Err(format!("{}: {printed:.300}", output.status)) }
    }

    pub fn source(&self, name: &str) -> Vec<u8> {
        fs::read(self.sandbox.join("source").join(name)).unwrap()
    }

    /// A file that is missing counts as empty. One that cannot be read fails.
    pub fn verify(&self, name: &str, is_right: impl FnOnce(&[u8]) -> bool) -> CheckResult {
        let found = match fs::read(self.folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            result => result.map_err(|error| format!("{name}: {error}"))?,
        };
        let zeros = found.iter().filter(|&&byte| byte == 0).count();
        is_right(&found)
            .then_some(())
            .ok_or(format!("{name} has {} bytes, {zeros} of them zero", found.len()))
    }

    pub fn is_copy(&self, name: &str, source: &str) -> CheckResult {
        self.verify(name, |found| found == self.source(source))
    }

    pub fn is_start(&self, name: &str, source: &str) -> CheckResult {
        self.verify(name, |found| self.source(source).starts_with(found))
    }

    /// Asks about each file of the tree, by its path from the folder.
    pub fn each_in_tree(&self, ask: impl Fn(&str) -> CheckResult) -> CheckResult {
        TREE.iter().try_for_each(|(name, _)| ask(&format!("tree/{name}")))
    }
}
