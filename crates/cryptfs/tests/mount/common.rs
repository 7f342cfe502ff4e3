//! Small helpers that most tests use.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, XattrFlags};
use rustix::io::Errno;
pub use test_support::noise;
use test_support::{Sandbox, View};

pub const CRYPTFS: &str = env!("CARGO_BIN_EXE_cryptfs");

/// The clear bytes in one stored page.
pub const PAGE: usize = 4048;
pub const MIB: usize = 1 << 20;

/// For tests that do a great deal of work, on a slow and busy machine.
pub const LONG: Duration = Duration::from_secs(600);

pub fn run(body: impl FnOnce(&Sandbox)) {
    test_support::sandbox(CRYPTFS, body);
}

/// Runs `body` on a new volume that root has mounted with no options.
pub fn with_view(body: impl FnOnce(&mut View)) {
    run(|sandbox| body(&mut sandbox.volume("lower").mount("")));
}

/// Makes two tests of each named `fn(&Sandbox)`: one where root mounts and works, and one where
/// an ordinary user does.
macro_rules! test_as_root_and_user {
    ($($name:ident),+ $(,)?) => {
        mod as_root {
            $(#[test]
            fn $name() {
                crate::common::run(super::$name);
            })+
        }
        mod as_user {
            $(#[test]
            fn $name() {
                crate::common::run(|sandbox| test_support::User::nobody().run(|| super::$name(sandbox)));
            })+
        }
    };
}

/// Checks what the kernel has cached, and then what is stored.
pub fn now_and_after_remount(view: &mut View, check: impl Fn(&Path)) {
    check(view);
    view.remount();
    println!("checking again after a remount");
    check(view);
}

#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8], what: impl std::fmt::Debug) {
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(found, expected)| found == expected).count();
        let (found, expected) = ((found.len(), found.get(at)), (expected.len(), expected.get(at)));
        panic!("{what:?} differs at byte {at}: length and byte are {found:?}, not {expected:?}");
    }
}

#[track_caller]
pub fn assert_holds(path: impl AsRef<Path>, expected: impl AsRef<[u8]>) {
    let (path, expected) = (path.as_ref(), expected.as_ref());
    match fs::read(path) {
        Ok(found) => assert_same(&found, expected, path),
        Err(error) => panic!("reading {path:?}: {error}"),
    }
    assert_eq!(stat(path).len(), expected.len() as u64, "the size of {path:?}");
}

/// The error number of a call, or `None` if it succeeded.
pub fn errno<T>(result: Result<T, impl Into<io::Error>>) -> Option<Errno> {
    result.err().map(|error| Errno::from_io_error(&error.into()).expect("an error from the system"))
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, impl Into<io::Error>>, expected: Errno) {
    assert_eq!(errno(result), Some(expected));
}

/// Opens for reading and writing, creating the file if need be.
#[track_caller]
pub fn open_rw(path: impl AsRef<Path>) -> File {
    open(path, OFlags::RDWR | OFlags::CREATE).unwrap()
}

pub fn open(path: impl AsRef<Path>, flags: OFlags) -> Result<File, Errno> {
    rustix::fs::open(path.as_ref(), flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666)).map(File::from)
}

/// A path to whatever `descriptor` is open on, even if that has no name any more.
pub fn path_of(descriptor: &File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", descriptor.as_raw_fd()).into()
}

#[track_caller]
pub fn write_synced(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    let mut file = File::create(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file.sync_all().unwrap();
}

#[track_caller]
pub fn stat(path: impl AsRef<Path>) -> fs::Metadata {
    fs::symlink_metadata(path).unwrap()
}

/// The permission bits in octal, so that a failure is readable.
#[track_caller]
pub fn mode(path: impl AsRef<Path>) -> String {
    format!("{:o}", stat(path).mode() & 0o7777)
}

#[track_caller]
pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The names in a folder, sorted, without the intent log that comes and goes in a lower one.
#[track_caller]
pub fn list(folder: impl AsRef<Path>) -> Vec<OsString> {
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|name| !is_intent_log(name));
    names.sort();
    names
}

#[track_caller]
pub fn assert_empty(folder: impl AsRef<Path>) {
    assert_eq!(list(folder), [""; 0]);
}

/// Everything below `root`, relative to it, with each folder before its contents.
pub fn walk(root: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for name in list(root) {
        paths.push(PathBuf::from(&name));
        if stat(root.join(&name)).is_dir() {
            paths.extend(walk(&root.join(&name)).into_iter().map(|path| Path::new(&name).join(path)));
        }
    }
    paths
}

/// What `change` adds below `root`, relative to it. This finds stored names without the key.
pub fn added_by(root: &Path, change: impl FnOnce()) -> Vec<PathBuf> {
    let before = walk(root);
    change();
    walk(root).into_iter().filter(|path| !before.contains(path)).collect()
}

pub fn is_intent_log(path: impl AsRef<Path>) -> bool {
    path.as_ref()
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with(cryptfs_format::intent::PREFIX))
}

pub fn intent_logs(lower: &Path) -> Vec<PathBuf> {
    fs::read_dir(lower)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| is_intent_log(path))
        .collect()
}

/// The one entry that `change` adds to the lower folder.
#[track_caller]
pub fn stored_by(view: &View, change: impl FnOnce()) -> PathBuf {
    let added = added_by(view.lower(), change);
    assert_eq!(added.len(), 1, "expected one new stored entry: {added:?}");
    view.lower().join(&added[0])
}

pub fn set_attribute(path: impl AsRef<Path>, name: &str, value: impl AsRef<[u8]>) -> Result<(), Errno> {
    rustix::fs::setxattr(path.as_ref(), name, value.as_ref(), XattrFlags::empty())
}

pub fn attribute(path: impl AsRef<Path>, name: impl rustix::path::Arg) -> Result<Vec<u8>, Errno> {
    let mut value = vec![0; 1 << 16];
    let len = rustix::fs::getxattr(path.as_ref(), name, &mut value)?;
    value.truncate(len);
    Ok(value)
}

/// The names of the `user.*` attributes, sorted.
#[track_caller]
pub fn attribute_names(path: impl AsRef<Path>) -> Vec<OsString> {
    let mut buffer = vec![0_u8; 1 << 16];
    let len = rustix::fs::llistxattr(path.as_ref(), &mut buffer).unwrap();
    let names = buffer[..len].split(|&byte| byte == 0).filter(|name| name.starts_with(b"user."));
    let mut names: Vec<_> = names.map(|name| OsString::from_vec(name.to_vec())).collect();
    names.sort();
    names
}
