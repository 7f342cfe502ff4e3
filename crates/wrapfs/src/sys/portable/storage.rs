//! All storage is taken for the kind that can be trusted least.

use std::os::fd::BorrowedFd;

use rustix::io::Result;

use crate::sys::CrashRisk;

pub(crate) fn is_fuse(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(true)
}

/// Network storage is trusted less than FAT.
pub(crate) fn is_fat(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(false)
}

/// Inode numbers are then never taken for proof.
pub(crate) fn is_smb(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(false)
}

pub(crate) fn is_rclone(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(true)
}

/// No writes are then gathered.
pub(crate) fn is_gluster(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(false)
}

/// No mount table tells of it.
pub(crate) fn numbers_each_name(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(false)
}

/// As on network storage, nothing is known.
pub fn crash_risk(_: BorrowedFd<'_>) -> Result<Option<CrashRisk>> {
    Ok(None)
}

pub(crate) fn is_remote(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(true)
}

pub(crate) fn has_one_journal(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(false)
}

pub(crate) fn is_stacked(_: BorrowedFd<'_>) -> Result<bool> {
    Ok(true)
}
