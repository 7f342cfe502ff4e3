//! Read locks that belong to an open folder, and not to a process.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::fcntl::{FcntlArg, fcntl};

pub use crate::os::ByteRange as Range;

/// Nothing else is locked here.
const PROBE: Range = Range { start: i64::MAX - 1, length: 1 };
/// The kernel gives out its table a page at a time, and skips a line if an earlier lock goes in between.
const READINGS: usize = 3;

/// Never waits, since read locks do not exclude each other.
pub fn lock(folder: BorrowedFd<'_>, range: Range) -> io::Result<()> {
    Ok(fcntl(folder, FcntlArg::F_OFD_SETLK(&request(libc::F_RDLCK, range))).map(drop)?)
}

/// Gives these bytes up again.
pub fn unlock(folder: BorrowedFd<'_>, range: Range) -> io::Result<()> {
    Ok(fcntl(folder, FcntlArg::F_OFD_SETLK(&request(libc::F_UNLCK, range))).map(drop)?)
}

/// One lock of another holder's on any of these bytes. It can hide others.
pub fn rival(folder: BorrowedFd<'_>, range: Range) -> io::Result<Option<Range>> {
    let mut rival = request(libc::F_WRLCK, range);
    fcntl(folder, FcntlArg::F_OFD_GETLK(&mut rival))?;
    Ok((i32::from(rival.l_type) != libc::F_UNLCK)
        .then_some(Range { start: rival.l_start, length: rival.l_len }))
}

/// Every lock of this kind on the folder, whatever namespace its holder is in.
pub fn all(folder: BorrowedFd<'_>) -> io::Result<HashSet<Range>> {
    let file = name_in_table(folder)?;
    let mut locks = HashSet::new();
    for _ in 0..READINGS {
        for line in BufReader::new(File::open("/proc/locks")?).lines() {
            locks.extend(parse(&line?).filter(|(name, _)| *name == file).map(|(_, range)| range));
        }
    }
    Ok(locks)
}

/// The table has the kernel's own device and inode numbers, which `stat` does not give on btrfs or overlayfs.
fn name_in_table(folder: BorrowedFd<'_>) -> io::Result<String> {
    lock(folder, PROBE)?;
    let own = fs::read_to_string(format!("/proc/self/fdinfo/{}", folder.as_raw_fd()));
    unlock(folder, PROBE)?;
    own?.lines().find_map(parse).map(|(name, _)| name.to_owned()).ok_or(io::ErrorKind::Unsupported.into())
}

/// Reads a line such as `1: OFDLCK ADVISORY READ -1 08:01:1234 100 199`.
fn parse(line: &str) -> Option<(&str, Range)> {
    let fields = Vec::from_iter(line.split_whitespace());
    let [.., "OFDLCK", _, "READ", _, name, first, last] = fields[..] else { return None };
    let (start, last): (i64, i64) = (first.parse().ok()?, last.parse().ok()?);
    Some((name, Range { start, length: last - start + 1 }))
}

fn request(kind: i32, Range { start, length }: Range) -> libc::flock {
    let (l_type, l_whence) = (kind as libc::c_short, libc::SEEK_SET as libc::c_short);
    libc::flock { l_type, l_whence, l_start: start, l_len: length, l_pid: 0 }
}
