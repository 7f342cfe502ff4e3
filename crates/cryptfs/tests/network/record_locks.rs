//! `fcntl` record locks, of a process or of an open file description.

use std::fs::File;
use std::ops::Range;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

pub const READ: i32 = libc::F_RDLCK;
pub const WRITE: i32 = libc::F_WRLCK;
pub const UNLOCK: i32 = libc::F_UNLCK;

#[derive(Clone, Copy, Debug)]
pub enum LockOwner {
    Process,
    Description,
}

fn record(kind: i32, range: Range<u64>) -> libc::flock {
    let (l_start, l_len) = (range.start as _, (range.end - range.start) as _);
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 }
}

impl LockOwner {
    /// Whether it was granted. An empty range reaches to the end of all files.
    pub fn tries(self, file: &File, kind: i32, range: Range<u64>) -> bool {
        let record = record(kind, range);
        let command = match self {
            Self::Process => FcntlArg::F_SETLK(&record),
            Self::Description => FcntlArg::F_OFD_SETLK(&record),
        };
        match fcntl(file, command) {
            Err(Errno::EAGAIN) => false,
            result => result.map(|_| true).unwrap(),
        }
    }
}

pub fn wait_for(file: &File, kind: i32, range: Range<u64>) {
    fcntl(file, FcntlArg::F_OFD_SETLKW(&record(kind, range))).unwrap();
}

/// Runs `work` with a write lock on `range`.
pub fn holding<T>(file: &File, range: Range<u64>, work: impl FnOnce() -> T) -> T {
    wait_for(file, WRITE, range.clone());
    let result = work();
    wait_for(file, UNLOCK, range);
    result
}

/// The kind, start and length of a lock that keeps this process from writing `range`.
pub fn obstacle(file: &File, range: Range<u64>) -> Option<(i32, i64, i64)> {
    let mut found = record(WRITE, range);
    fcntl(file, FcntlArg::F_GETLK(&mut found)).unwrap();
    (i32::from(found.l_type) != UNLOCK).then_some((found.l_type.into(), found.l_start, found.l_len))
}
