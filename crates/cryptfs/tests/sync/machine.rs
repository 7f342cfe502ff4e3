//! One copy of a volume, as on a machine of its own: with its view, its daemon's log and its user's records.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use serde_json::Value;
use test_support::*;

/// Each file's text by its path, and each empty folder with a slash.
pub type Files = BTreeMap<String, String>;

pub struct Machine<'a> {
    pub sandbox: &'a Sandbox,
    home: PathBuf,
    pub lower: PathBuf,
    pub view: PathBuf,
    daemon: Option<Child>,
}

impl<'a> Machine<'a> {
    fn at(sandbox: &'a Sandbox, name: &str) -> Self {
        let home = sandbox.folder(name);
        Self { sandbox, lower: home.join("lower"), view: home.join("view"), home, daemon: None }
    }

    /// With a new volume, not mounted.
    pub fn unmounted(sandbox: &'a Sandbox, name: &str) -> Self {
        let machine = Self::at(sandbox, name);
        machine.cryptfs("init lower --kdf-cost low").succeeds();
        machine
    }

    pub fn new(sandbox: &'a Sandbox, name: &str) -> Self {
        let mut machine = Self::unmounted(sandbox, name);
        machine.mount("");
        machine
    }

    /// Another machine, whose lower folder `command` makes from this one's. It is not mounted.
    pub fn copied_by(&self, command: &str, name: &str) -> Self {
        let (copy, mut words) = (Self::at(self.sandbox, name), command.split(' '));
        let mut command = self.sandbox.command(words.next().unwrap());
        command.args(words).arg(self.lower.join("")).arg(&copy.lower).succeeds();
        copy
    }

    /// Another machine with the same stored files, mounted.
    pub fn twin(&self, name: &str) -> Self {
        let mut twin = self.copied_by("cp -aT", name);
        twin.mount("");
        twin
    }

    /// Starts in the folder that holds `lower` and `view`, with the passphrase on standard input.
    pub fn cryptfs(&self, line: &str) -> Command {
        let mut command = self.sandbox.cryptfs();
        command.args(line.split_whitespace()).current_dir(&self.home);
        command.env("XDG_STATE_HOME", self.home.join("state"));
        command.stdin(File::open(self.sandbox.passphrase_file()).unwrap());
        command
    }

    pub fn mount(&mut self, flags: &str) {
        let log = File::options().create(true).append(true).open(self.home.join("log")).unwrap();
        let mut mount = self.cryptfs(&format!("mount --foreground lower view {flags}"));
        let mut daemon = mount.stderr(log).spawn().unwrap();
        eventually("it is mounted", || {
            assert_eq!(daemon.try_wait().unwrap(), None, "{:#?}", self.log());
            is_mounted(&self.view) && self.cryptfs("status view").succeeds().contains("cipher:")
        });
        self.daemon = Some(daemon);
    }

    pub fn unmount(&mut self) {
        self.cryptfs("unmount view").succeeds();
        assert!(self.daemon.take().unwrap().wait().unwrap().success());
    }

    pub fn remount(&mut self) {
        self.unmount();
        self.mount("");
    }

    pub fn kill(&mut self) {
        let mut daemon = self.daemon.take().unwrap();
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
    }

    /// The warnings and errors of all mounts so far.
    pub fn log(&self) -> Vec<String> {
        let log = fs::read_to_string(self.home.join("log")).unwrap();
        log.lines().filter(|line| !line.contains(": note: ")).map(String::from).collect()
    }

    /// The kind and path of each finding of a `check` that must succeed, sorted.
    #[track_caller]
    pub fn findings(&self) -> Vec<String> {
        let report: Value = serde_json::from_str(&self.cryptfs("check --json lower").succeeds()).unwrap();
        let line = |it: &Value| {
            let path = it["path"].as_str().or(it["stored"].as_str()).unwrap();
            format!("{} {path}", it["kind"].as_str().unwrap())
        };
        let mut findings = Vec::from_iter(report["findings"].as_array().unwrap().iter().map(line));
        findings.sort();
        findings
    }

    /// Neither the log nor `check` has anything to say, except to list the conflict copies that the view shows.
    #[track_caller]
    pub fn assert_quiet(&self) {
        let is_copy = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().contains(".conflict-");
        let copies = walk(&self.view).into_iter().filter(is_copy);
        let mut expected = Vec::from_iter(copies.map(|path| format!("conflict-copy {}", path.display())));
        expected.sort();
        assert_eq!(self.findings(), expected);
        assert_eq!(self.log(), [""; 0]);
    }

    /// Writes a file in the view, making its folders.
    pub fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.view.join(path).parent().unwrap()).unwrap();
        fs::write(self.view.join(path), contents).unwrap();
    }

    /// Where the entry at this path of the view is stored.
    pub fn stored(&self, path: &str) -> PathBuf {
        use std::os::unix::fs::MetadataExt;
        let inode = stat(self.view.join(path)).ino();
        let mut entries = walk(&self.lower).into_iter().map(|path| self.lower.join(path));
        entries.find(|path| stat(path).ino() == inode).unwrap()
    }

    /// The same place in another machine's lower folder.
    pub fn there(&self, stored: &Path, other: &Self) -> PathBuf {
        other.lower.join(stored.strip_prefix(&self.lower).unwrap())
    }

    /// What the view shows, or `None` if it changed too fast to be read. Conflict names lose their digits, and
    /// the texts of those that are then equal are joined by `|`.
    pub fn files(&self) -> Option<Files> {
        let (mut found, mut folders) = (BTreeMap::<_, Vec<_>>::new(), vec![self.view.clone()]);
        while let Some(folder) = folders.pop() {
            let shown =
                |path: &Path| without_digits(path.strip_prefix(&self.view).unwrap().to_str().unwrap());
            let entries: Vec<_> = fs::read_dir(&folder).ok()?.collect::<Result<_, _>>().ok()?;
            if entries.is_empty() && folder != self.view {
                found.entry(shown(&folder) + "/").or_default();
            }
            for path in entries.iter().map(|entry| entry.path()) {
                let status = fs::symlink_metadata(&path).ok()?;
                if status.is_dir() {
                    folders.push(path);
                } else {
                    let text = fs::read_to_string(&path).ok().filter(|it| it.len() as u64 == status.len())?;
                    found.entry(shown(&path)).or_default().push(text);
                }
            }
        }
        found.values_mut().for_each(|texts| texts.sort());
        Some(found.into_iter().map(|(path, texts)| (path, texts.join("|"))).collect())
    }

    #[track_caller]
    pub fn await_files(&self, expected: &Files) {
        eventually_eq(|| self.files(), Some(expected.clone()));
    }
}

pub fn files<const N: usize>(files: [(&str, &str); N]) -> Files {
    files.into_iter().map(|(path, text)| (path.into(), text.into())).collect()
}

fn without_digits(path: &str) -> String {
    let mut parts = path.split(".conflict-");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |path, part| format!("{path}.conflict{}", &part[8..]))
}

/// A name of 255 bytes.
pub fn longest(letter: &str) -> String {
    letter.repeat(251) + ".txt"
}

/// How [`Machine::files`] shows a conflict copy of [`longest`].
pub fn longest_copy(letter: &str) -> String {
    letter.repeat(233) + ".conflict.txt"
}
