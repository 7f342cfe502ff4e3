//! Read locks that belong to an open folder, and not to a process.

use std::io;
use std::os::fd::BorrowedFd;

use nix::fcntl::{FcntlArg, fcntl};

/// Never waits, since read locks do not exclude each other.
pub fn lock(folder: BorrowedFd<'_>, start: i64, length: i64) -> io::Result<()> {
    Ok(fcntl(folder, FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK, start, length))).map(drop)?)
}

/// Gives these bytes up again.
pub fn unlock(folder: BorrowedFd<'_>, start: i64, length: i64) -> io::Result<()> {
    Ok(fcntl(folder, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, start, length))).map(drop)?)
}

/// The length of another holder's lock on any of these bytes.
pub fn rival(folder: BorrowedFd<'_>, start: i64, length: i64) -> io::Result<Option<i64>> {
    let mut rival = range(libc::F_WRLCK, start, length);
    fcntl(folder, FcntlArg::F_OFD_GETLK(&mut rival))?;
    Ok((i32::from(rival.l_type) != libc::F_UNLCK).then_some(rival.l_len))
}

fn range(kind: i32, l_start: i64, l_len: i64) -> libc::flock {
    let (l_type, l_whence) = (kind as libc::c_short, libc::SEEK_SET as libc::c_short);
    libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 }
}
