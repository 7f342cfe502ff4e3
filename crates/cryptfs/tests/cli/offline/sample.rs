//! A tree with one of everything, and all that a copy must keep of a tree.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{self as raw, CWD, FileType, Mode, XattrFlags};
use test_support::{Run, Shell, User, chmod, noise};

pub const NEW: &str = "--kdf-cost low";
pub const SECRET: &str = "a secret sentence";

pub fn long_name() -> String {
    "long-".repeat(51)
}

/// Few entries, for tests that go through every step.
pub fn small(shell: &Shell, top: &str) {
    let at = |name: &str| shell.path(top).join(name);
    shell.write(at("folder/secret"), SECRET);
    shell.write(at(&long_name()), noise(1, 9000));
    fs::hard_link(at("folder/secret"), at("twin")).unwrap();
    symlink("folder/secret", at("folder/link")).unwrap();
    chmod(at("folder"), 0o750);
    backdate(shell, top);
}

pub fn rich(shell: &Shell, top: &str) {
    let at = |name: &str| shell.path(top).join(name);
    small(shell, top);
    for size in [0, 1, 4047, 4048, 4049, 4096, 1_036_288, 5_300_000] {
        shell.write(at(&format!("sizes/{size}")), noise(size as u64, size));
    }
    for number in 0..150 {
        shell.write(at(&format!("many/{}/{number}", number % 7)), number.to_string());
    }
    shell.write(at(&format!("{}.d/{}", &long_name()[..250], long_name())), "in a long folder");
    shell.write(at("folder").join(OsStr::from_bytes(b"not \xff text\n")), "odd");
    shell.write(at(".DS_Store"), "a file like any other");
    shell.write(at("IMG_20260101_0123456789_more.jpg"), "its name begins like base64");
    fs::create_dir(at("empty")).unwrap();
    fs::hard_link(at("twin"), at("many/3/triplet")).unwrap();
    symlink("/nowhere/at/all", at("dangling")).unwrap();
    raw::mknodat(CWD, at("pipe"), FileType::Fifo, Mode::from_raw_mode(0o640), 0).unwrap();
    let sparse = File::create(at("sparse")).unwrap();
    sparse.write_all_at(&noise(2, 70_000), 3 << 20).unwrap();
    sparse.set_len(9 << 20).unwrap();
    for name in ["", "twin", "many", "sizes/1"] {
        raw::setxattr(at(name), "user.colour", format!("of {name}").as_bytes(), XattrFlags::empty()).unwrap();
    }
    shell.program("setfacl -m u:www-data:r,d:u:www-data:rx").arg(at("many")).succeeds();
    shell.program("setfacl -m g:www-data:rw").arg(at("sizes/4048")).succeeds();
    if shell.is_root() {
        let other = User::www_data();
        for name in ["sizes/4096", "empty"] {
            chown(at(name), Some(other.uid), Some(other.gid)).unwrap();
        }
        raw::mknodat(CWD, at("device"), FileType::CharacterDevice, Mode::RUSR, raw::makedev(1, 3)).unwrap();
    }
    backdate(shell, top);
    for (name, mode) in [("sizes/4096", 0o6755), ("sizes/1", 0o444), ("sizes", 0o555), ("empty", 0o3770)] {
        chmod(at(name), mode);
    }
}

fn backdate(shell: &Shell, top: &str) {
    shell.program(&format!("find {top} -exec touch -h -d @1234567890.123456789 {{}} +")).succeeds();
}

#[derive(Debug, PartialEq)]
pub struct EntryRecord {
    mode: String,
    owner: (u32, u32),
    modified: (i64, i64),
    /// The first path to the same inode, and how many there are.
    inode: Option<(PathBuf, u64)>,
    /// A hash of the contents or the link's target.
    contents: u64,
    is_sparse: bool,
    pub attributes: BTreeMap<Vec<u8>, Vec<u8>>,
}

pub type Snapshot = BTreeMap<PathBuf, EntryRecord>;

/// The root first, in a fixed order.
pub fn everything_in(top: &Path) -> Vec<PathBuf> {
    let is_folder = fs::symlink_metadata(top).unwrap().is_dir();
    let mut entries = Vec::from_iter(is_folder.then(|| fs::read_dir(top).unwrap()).into_iter().flatten());
    entries.sort_by_key(|entry| entry.as_ref().unwrap().file_name());
    let inner = entries.into_iter().flat_map(|entry| everything_in(&entry.unwrap().path()));
    [top.to_owned()].into_iter().chain(inner).collect()
}

pub fn snapshot(top: impl AsRef<Path>) -> Snapshot {
    let (top, mut first_paths) = (top.as_ref(), BTreeMap::new());
    let record = |path: PathBuf| {
        let (status, inner) =
            (fs::symlink_metadata(&path).unwrap(), path.strip_prefix(top).unwrap().to_owned());
        let contents = match status.file_type() {
            kind if kind.is_file() => fs::read(&path).unwrap(),
            kind if kind.is_symlink() => fs::read_link(&path).unwrap().as_os_str().as_bytes().to_vec(),
            _ => status.rdev().to_le_bytes().to_vec(),
        };
        let first = first_paths.entry(status.ino()).or_insert(inner.clone()).clone();
        let record = EntryRecord {
            mode: format!("{:o}", status.mode()),
            owner: (status.uid(), status.gid()),
            modified: (status.mtime(), status.mtime_nsec()),
            inode: (!status.is_dir()).then(|| (first, status.nlink())),
            contents: std::hash::BuildHasher::hash_one(
                &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(),
                &contents,
            ),
            is_sparse: status.len() > 1 << 20 && status.blocks() * 512 < 128 << 10,
            attributes: attributes(&path),
        };
        (inner, record)
    };
    everything_in(top).into_iter().map(record).collect()
}

pub fn attributes(path: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let read = |call: &dyn Fn(&mut [u8]) -> rustix::io::Result<usize>| {
        let mut buffer = [0; 1024];
        call(&mut buffer).map(|len| buffer[..len].to_vec()).unwrap()
    };
    let names = read(&|buffer| raw::llistxattr(path, buffer));
    let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    names.map(|name| (name.to_vec(), read(&|buffer| raw::lgetxattr(path, name, buffer)))).collect()
}

#[track_caller]
pub fn assert_same(found: &Snapshot, expected: &Snapshot) {
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
    for (path, record) in expected {
        assert_eq!(&found[path], record, "{path:?}");
    }
}

pub fn without_root(mut snapshot: Snapshot) -> Snapshot {
    snapshot.remove(Path::new(""));
    snapshot
}

/// What a real mount shows of the volume in `dir`.
pub fn through_mount(shell: &Shell, dir: &str) -> Snapshot {
    shell.ok(&format!("mount {dir} view"));
    let found = snapshot(shell.path("view"));
    shell.ok("unmount view");
    found
}

/// Panics if a name or the contents of the sample show anywhere under `top`.
#[track_caller]
pub fn assert_sealed(top: &Path) {
    for path in everything_in(top) {
        let name = path.strip_prefix(top).unwrap().as_os_str().as_bytes().to_vec();
        let is_file = fs::symlink_metadata(&path).unwrap().is_file();
        let contents = if is_file { fs::read(&path).unwrap() } else { Vec::new() };
        let has = |bytes: &[u8], word: &str| memchr::memmem::find(bytes, word.as_bytes()).is_some();
        // Shorter words would turn up in stored names by chance.
        assert!(!["folder", "/twin", "long-", "copy-", "moving"].iter().any(|it| has(&name, it)), "{path:?}");
        assert!(!name.starts_with(b"twin"), "{path:?}");
        assert!(!has(&contents, SECRET), "{path:?}");
    }
}

/// The stored path of a clear one.
pub fn stored(shell: &Shell, dir: &str, clear: &str) -> PathBuf {
    shell.path(dir).join(shell.ok(&format!("locate {dir} {clear}")).trim_end())
}
