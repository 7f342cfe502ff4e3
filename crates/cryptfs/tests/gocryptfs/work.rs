//! The same work for either program and for a plain folder: making a tree, and changing all of it.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FallocateFlags, FileType, fallocate};
use rustix::io::Errno;
use test_support::*;

use crate::BLOCK;

const SIZES: [usize; 8] = [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK, 3 * BLOCK + 7, 70 * BLOCK + 1];
/// A name that is long under every limit.
const LONG_NAME: &str = concat!(
    "a name that goes on and on, past the 175 bytes at which its encrypted form stops fitting in the ",
    "255 that most file systems allow, so that it needs a side file whatever the volume's own limit is",
);

/// Names are padded to blocks of 16 bytes, so the suite tries the lengths on either side of each block's end.
fn name_lengths() -> impl Iterator<Item = usize> {
    (1..=255).filter(|len| short_or_full(*len < 3 || matches!(len % 16, 15 | 0), true))
}

/// Not UTF-8, unless it is very short.
fn name_of(len: usize) -> OsString {
    OsString::from_vec(b"n\xff \n".iter().copied().cycle().take(len).collect())
}

pub fn make(sandbox: &Sandbox, root: &Path) {
    for folder in ["sizes", "names", "deep/er/still", "empty", "replaced", LONG_NAME] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    for size in SIZES {
        for purpose in ["append", "cut", "grow", "leap", "patch"] {
            fs::write(root.join(format!("sizes/{purpose}-{size}")), noise(size as u64, size)).unwrap();
        }
    }
    for len in name_lengths() {
        fs::write(root.join("names").join(name_of(len)), [len as u8]).unwrap();
    }
    fs::write(root.join("large"), noise(1, MIB + 300_001)).unwrap();
    fs::write(root.join(LONG_NAME).join(LONG_NAME), "inside").unwrap();
    // These are reserved only in the root, or only among stored names.
    fs::write(root.join("deep/gocryptfs.conf"), "not the real one").unwrap();
    fs::write(root.join("deep/gocryptfs.diriv"), "nor this").unwrap();

    open_rw(root.join("hole first")).write_all_at(b"late", 9 * BLOCK as u64 + 5).unwrap();
    open_rw(root.join("whole holes")).set_len(6 * BLOCK as u64).unwrap();
    open_rw(root.join("ragged holes")).set_len(6 * BLOCK as u64 + 9).unwrap();

    for len in [1, 2, 3, 255, 3000] {
        symlink(name_of(len), root.join(format!("link-{len}"))).unwrap();
    }
    fs::hard_link(root.join("large"), root.join("deep").join(LONG_NAME)).unwrap();
    rustix::fs::mknodat(CWD, root.join("pipe"), FileType::Fifo, 0o640.into(), 0).unwrap();

    for path in ["large", "deep"].map(|name| root.join(name)) {
        set_attribute(&path, "user.colour", "blue").unwrap();
        set_attribute(&path, "user.empty", "").unwrap();
        set_attribute(&path, &format!("user.{}", "a/".repeat(85)), noise(2, 900)).unwrap();
    }
    let mut setfacl = sandbox.command(require_tool("setfacl"));
    setfacl.args(["-m", "u:5000:rx,d:g:5001:rwx"]).arg(root.join("deep/er")).succeeds();
}

pub fn change(root: &Path) {
    for size in SIZES {
        let (file, size) = (|purpose| open_rw(root.join(format!("sizes/{purpose}-{size}"))), size as u64);
        file("append").write_all_at(&noise(3, 5000), size).unwrap();
        file("cut").set_len(size / 2).unwrap();
        file("grow").set_len(2 * size + BLOCK as u64).unwrap();
        file("leap").write_all_at(b"far", size + 3 * BLOCK as u64).unwrap();
        file("patch").write_all_at(b"patch", size / 2).unwrap();
    }
    for len in name_lengths() {
        let path = root.join("names").join(name_of(len));
        match len % 5 {
            0 => fs::remove_file(path).unwrap(),
            1 => fs::rename(path, root.join("deep/er").join(name_of(256 - len))).unwrap(),
            2 => fs::rename(path, root.join("names").join(name_of(len + 1))).unwrap(),
            _ => {}
        }
    }
    open_rw(root.join("whole holes")).write_all_at(b"amid", 3 * BLOCK as u64 - 2).unwrap();
    open_rw(root.join("hole first")).set_len(4 * BLOCK as u64 + 1).unwrap();
    fallocate(open_rw(root.join("ragged holes")), FallocateFlags::empty(), 100, 9 * BLOCK as u64).unwrap();
    zero(&root.join("large"), 1000, 20 * BLOCK);

    fs::rename(root.join(LONG_NAME), root.join("replaced")).unwrap();
    fs::rename(root.join("link-3"), root.join(LONG_NAME)).unwrap();
    fs::remove_dir(root.join("empty")).unwrap();
    assert_fails(fs::remove_dir(root.join("deep/er")), Errno::NOTEMPTY);
    assert_fails(fs::rename(root.join("sizes"), root.join("names")), Errno::NOTEMPTY);
    fs::write(root.join("deep/er/still/new"), "in a folder that the other made").unwrap();

    set_attribute(root.join("large"), "user.colour", "green").unwrap();
    rustix::fs::removexattr(root.join("deep"), "user.colour").unwrap();
}

/// Punches a hole where that is possible. gocryptfs reads such holes, but makes none.
fn zero(path: &Path, offset: u64, len: usize) {
    let file = open_rw(path);
    match fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len as u64) {
        Err(Errno::NOTSUP) => file.write_all_at(&vec![0; len], offset).unwrap(),
        result => result.unwrap(),
    }
}
