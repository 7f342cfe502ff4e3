//! What kind of file system a descriptor is on.

use std::os::fd::BorrowedFd;

use rustix::fs;
use rustix::io::Result;

use crate::disk::retry;

/// Also of virtiofs.
const FUSE: u32 = 0x6573_5546;

pub(crate) fn is_fuse(fd: BorrowedFd<'_>) -> Result<bool> {
    Ok(magic_number(fd)? == FUSE)
}

/// Whether other machines or daemons can change the file system without the kernel here knowing.
pub(crate) fn is_remote(fd: BorrowedFd<'_>) -> Result<bool> {
    const MAGIC_NUMBERS: [u32; 13] = [
        0x0000_6969, // NFS
        0x0000_517b, // SMB
        0xff53_4d42, // CIFS
        0xfe53_4d42, // SMB2
        FUSE,
        0x00c3_6400, // Ceph
        0x5346_414f, // OpenAFS
        0x6b41_4653, // kAFS
        0x0102_1997, // 9P
        0x7375_7245, // Coda
        0x0116_1970, // GFS2
        0x7461_636f, // OCFS2
        0x0bd0_0bd0, // Lustre
    ];
    Ok(MAGIC_NUMBERS.contains(&magic_number(fd)?))
}

/// Whether the file system lies over another one in the kernel.
pub(crate) fn is_stacked(fd: BorrowedFd<'_>) -> Result<bool> {
    const OVERLAYFS: u32 = 0x794c_7630;
    const ECRYPTFS: u32 = 0x0000_f15f;
    Ok([OVERLAYFS, ECRYPTFS].contains(&magic_number(fd)?))
}

fn magic_number(fd: BorrowedFd<'_>) -> Result<u32> {
    Ok(retry(|| fs::fstatfs(fd))?.f_type as u32)
}
