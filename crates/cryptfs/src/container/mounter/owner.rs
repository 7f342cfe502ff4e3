//! Gives the root of a newly mounted inner file system to the volume's owner.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Gid, Mode, Uid};
use rustix::io::Errno;

/// Makes the root its owner's, who may have another ID on this machine than on the last.
pub(super) fn hand_over(root: &OwnedFd, (uid, gid): (u32, u32), allows_others: bool) -> io::Result<()> {
    let (status, owner) = (rustix::fs::fstat(root)?, (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid))));
    if uid != 0 && status.st_uid != uid {
        rustix::fs::fchown(root, owner.0, owner.1)?;
    }
    // Only this mode keeps other users out, and `rsync -a` or `tar` may have widened it.
    let (mode, others) = (Mode::from_raw_mode(status.st_mode), Mode::RWXG | Mode::RWXO);
    if !allows_others && mode.intersects(others) {
        rustix::fs::fchmod(root, mode - others)?;
    }
    // `e2fsck` makes this folder as root's, and the owner's `tar` and `find` would fail on it.
    if rustix::fs::unlinkat(root, "lost+found", AtFlags::REMOVEDIR) == Err(Errno::NOTEMPTY) && uid != 0 {
        rustix::fs::chownat(root, "lost+found", owner.0, owner.1, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}
