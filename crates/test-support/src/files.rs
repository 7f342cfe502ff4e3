//! Short forms of calls on files and folders. Most panic on an error.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// The bytes in a mebibyte.
pub const MIB: usize = 1 << 20;

/// Opens for reading and writing, creating the file if need be.
#[track_caller]
pub fn open_rw(path: impl AsRef<Path>) -> File {
    open(path, OFlags::RDWR | OFlags::CREATE).unwrap()
}

/// `open(2)`, with `O_CLOEXEC` and the mode 0666.
pub fn open(path: impl AsRef<Path>, flags: OFlags) -> Result<File, Errno> {
    rustix::fs::open(path.as_ref(), flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666)).map(File::from)
}

/// A path to whatever `descriptor` is open on, even if that has no name any more.
pub fn path_of(descriptor: &File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", descriptor.as_raw_fd()).into()
}

/// Writes a whole file, and calls `fsync` on it.
#[track_caller]
pub fn write_synced(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    let mut file = File::create(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file.sync_all().unwrap();
}

/// Inverts one bit of the byte at `offset`.
pub fn flip(path: &Path, offset: u64) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).and_then(|()| file.write_all_at(&[byte[0] ^ 1], offset)).unwrap();
}

/// Does not follow a symbolic link.
#[track_caller]
pub fn stat(path: impl AsRef<Path>) -> fs::Metadata {
    fs::symlink_metadata(path).unwrap()
}

/// The permission bits in octal, so that a failure is readable.
#[track_caller]
pub fn mode(path: impl AsRef<Path>) -> String {
    format!("{:o}", stat(path).mode() & 0o7777)
}

/// Sets the permission bits.
#[track_caller]
pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Whether the entry has the name of an intent log.
pub fn is_intent_log(path: impl AsRef<Path>) -> bool {
    path.as_ref().file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._cryptfs-intent-"))
}

/// The names in a folder, sorted, without the intent log that comes and goes in a lower one.
#[track_caller]
pub fn list(folder: impl AsRef<Path>) -> Vec<OsString> {
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|name| !is_intent_log(name));
    names.sort();
    names
}

/// All names in a folder, sorted, as text.
#[track_caller]
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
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

/// The full paths of everything below `top`, in no fixed order. A folder that cannot be listed counts as empty.
pub fn descendants(top: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(top).into_iter().flatten().flatten() {
        found.push(entry.path());
        if entry.file_type().unwrap().is_dir() {
            found.extend(descendants(&entry.path()));
        }
    }
    found
}
