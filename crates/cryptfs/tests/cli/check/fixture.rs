//! A volume that a test fills through a view, damages in the lower folder, and then checks.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_json::Value;
use test_support::{Outcome, Shell, descendants};

pub const PAGE: usize = 4096;
pub const PAYLOAD: usize = 4048;
pub const KEPT: &str = "cryptfs.damaged";

pub struct Fixture<'a> {
    pub shell: &'a Shell<'a>,
    lower: &'a str,
    /// The stored path of each clear one, as first written.
    stored: BTreeMap<PathBuf, PathBuf>,
}

impl<'a> Fixture<'a> {
    /// Makes the volume `lower`, and lets `fill` write into its view.
    pub fn new(shell: &'a Shell<'a>, fill: impl FnOnce(&Path)) -> Self {
        Self::at(shell, "lower", "", fill)
    }

    pub fn at(shell: &'a Shell<'a>, lower: &'a str, flags: &str, fill: impl FnOnce(&Path)) -> Self {
        shell.ok(&format!("init --kdf-cost low {lower} {flags}"));
        let mut fixture = Self { shell, lower, stored: BTreeMap::new() };
        fixture.stored = fixture.view(|view| fixture.filled(view, fill));
        fixture
    }

    /// Lets `fill` write into a view of the existing volume `lower`.
    pub fn through(shell: &'a Shell<'a>, lower: &'a str, view: &Path, fill: impl FnOnce(&Path)) -> Self {
        let fixture = Self { shell, lower, stored: BTreeMap::new() };
        Self { stored: fixture.filled(view, fill), ..fixture }
    }

    fn filled(&self, view: &Path, fill: impl FnOnce(&Path)) -> BTreeMap<PathBuf, PathBuf> {
        fill(view);
        let inode = |path: &Path| fs::symlink_metadata(path).unwrap().ino();
        let stored: BTreeMap<_, _> =
            descendants(&self.lower()).into_iter().map(|it| (inode(&it), it)).collect();
        let pair =
            |clear: PathBuf| (clear.strip_prefix(view).unwrap().into(), stored[&inode(&clear)].clone());
        descendants(view).into_iter().map(pair).collect()
    }

    pub fn lower(&self) -> PathBuf {
        self.shell.path(self.lower)
    }

    pub fn stored(&self, clear: impl AsRef<Path>) -> &Path {
        &self.stored[clear.as_ref()]
    }

    /// Mounts the volume for the length of `work`.
    pub fn view<T>(&self, work: impl FnOnce(&Path) -> T) -> T {
        let mounted = self.shell.run(&format!("mount {} view", self.lower));
        assert_eq!(mounted.code, Some(0), "{mounted:?}");
        let result = work(&self.shell.path("view"));
        self.shell.ok("unmount view");
        result
    }

    /// All that a mount shows.
    pub fn shown(&self) -> Tree {
        self.view(tree)
    }

    #[track_caller]
    pub fn check(&self, flags: &str, code: i32) -> Report {
        Report::of(self.shell.run(&format!("check {} --json {flags}", self.lower)), code)
    }

    /// Repairs every fault. The repairs must be those that a check has announced, and a further check must find none.
    #[track_caller]
    pub fn repair(&self, flags: &str) -> Report {
        let before = self.check(flags, 26);
        let repair = self.check(&format!("--repair {flags}"), 0);
        assert_eq!(repair.0["findings"], before.0["findings"]);
        self.check(flags, 0);
        repair
    }

    /// The contents of every kept original, sorted.
    pub fn kept(&self) -> Vec<Vec<u8>> {
        kept_in(&self.lower())
    }

    /// Changes a stored file's bytes, and gives them.
    pub fn edit(&self, clear: &str, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut bytes = fs::read(self.stored(clear)).unwrap();
        change(&mut bytes);
        fs::write(self.stored(clear), &bytes).unwrap();
        bytes
    }

    pub fn page(&self, clear: &str, index: usize) -> Vec<u8> {
        fs::read(self.stored(clear)).unwrap()[pages(index, index + 1)].to_vec()
    }

    /// Writes into a stored file, and leaves its holes.
    pub fn overwrite(&self, clear: &str, offset: usize, bytes: &[u8]) {
        File::options()
            .write(true)
            .open(self.stored(clear))
            .unwrap()
            .write_all_at(bytes, offset as u64)
            .unwrap();
    }
}

/// The output of `check --json`.
#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    #[track_caller]
    pub fn of(outcome: Outcome, code: i32) -> Self {
        assert!(outcome.code == Some(code) && outcome.stdout.is_ascii(), "{}{outcome:?}", outcome.stdout);
        Self(serde_json::from_str(&outcome.stdout).unwrap())
    }

    /// Each finding as "path kind offset+length repair", sorted by path.
    pub fn findings(&self) -> Vec<String> {
        self.lines("findings", ["kind", "repair"])
    }

    /// Likewise for the repairs, less those that only set an original aside.
    pub fn repairs(&self) -> Vec<String> {
        self.lines("repairs", ["action", ""]).into_iter().filter(|line| !line.ends_with(" keep")).collect()
    }

    pub fn total(&self, name: &str) -> u64 {
        self.0["summary"][name].as_u64().unwrap()
    }

    fn lines(&self, list: &str, [before, after]: [&str; 2]) -> Vec<String> {
        let mut items: Vec<_> = self.0[list].as_array().unwrap().iter().collect();
        items.sort_by_key(|item| item["path"].as_str());
        let line = |item: &Value| {
            let bytes = item["offset"].as_u64().map(|offset| format!("{offset}+{}", item["length"]));
            let path = item["path"].as_str().or(item["stored"].as_str());
            let words = [path, item[before].as_str(), bytes.as_deref(), item[after].as_str()];
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        items.into_iter().map(line).collect()
    }
}

/// Each file's contents and each link's target, by path.
pub type Tree = BTreeMap<String, Vec<u8>>;

pub fn tree(top: &Path) -> Tree {
    let item = |path: PathBuf| {
        let bytes = match fs::read_link(&path) {
            Ok(target) => target.as_os_str().as_bytes().to_vec(),
            Err(_) if path.is_file() => fs::read(&path).unwrap_or_else(|error| panic!("{path:?}: {error}")),
            Err(_) => Vec::new(),
        };
        (path.strip_prefix(top).unwrap().to_string_lossy().into_owned(), bytes)
    };
    descendants(top).into_iter().map(item).collect()
}

pub fn kept_in(lower: &Path) -> Vec<Vec<u8>> {
    let mut kept: Vec<_> =
        descendants(&lower.join(KEPT)).iter().filter_map(|path| fs::read(path).ok()).collect();
    kept.sort();
    kept
}

pub fn put(view: &Path, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(view.join(&name).parent().unwrap()).unwrap();
    fs::write(view.join(name), bytes).unwrap();
}

/// Where these pages lie in a stored file.
pub fn pages(first: usize, end: usize) -> std::ops::Range<usize> {
    first * PAGE..end * PAGE
}

/// `bytes` with these pages zeroed.
pub fn without(mut bytes: Vec<u8>, pages: &[usize]) -> Vec<u8> {
    pages.iter().for_each(|&index| bytes.chunks_mut(PAYLOAD).nth(index).unwrap().fill(0));
    bytes
}

/// Renames a stored entry so that these characters of its name are wrong, and gives its new path.
pub fn misspell(path: &Path, places: &[usize]) -> PathBuf {
    let mut name = path.file_name().unwrap().as_bytes().to_vec();
    places.iter().for_each(|&at| name[at] = if name[at] == b'x' { b'Y' } else { b'x' });
    let new = path.with_file_name(OsStr::from_bytes(&name));
    fs::rename(path, &new).unwrap();
    new
}
