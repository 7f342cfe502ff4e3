//! The ioctls of loop devices, and those of the ext4 that a container has on one.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::Result;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;

use linux_raw_sys::ioctl::{BLKGETDISKSEQ, EXT4_IOC_SHUTDOWN, FITRIM};
use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, loop_config,
};
use rustix::io::Errno;

use crate::errno::check;

/// `EXT4_GOING_FLAGS_DEFAULT` writes everything out first, and `EXT4_GOING_FLAGS_NOLOGFLUSH` nothing.
const SHUTDOWN_FLAGS: [u32; 2] = [0, 2];

/// Sets up a free loop device on `backing`, with direct I/O, and gives its path and an open descriptor. The kernel frees
/// the device once that is closed and nothing is mounted from it. It is read-only if `backing` is.
pub fn attach_loop(backing: BorrowedFd<'_>, block_size: u32) -> Result<(PathBuf, File)> {
    let open = |path: &PathBuf| File::options().read(true).write(true).open(path);
    let control = open(&"/dev/loop-control".into())?;
    // SAFETY: the structure holds integers only.
    let mut config: loop_config = unsafe { std::mem::zeroed() };
    (config.fd, config.block_size) = (backing.as_raw_fd() as u32, block_size);
    config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32 | LO_FLAGS_DIRECT_IO as u32;
    loop {
        // SAFETY: this request takes no argument.
        let number = unsafe { ioctl(control.as_fd(), LOOP_CTL_GET_FREE, &mut ()) }?;
        let path = PathBuf::from(format!("/dev/loop{number}"));
        let device = open(&path)?;
        // SAFETY: this request takes a `loop_config`.
        match unsafe { ioctl(device.as_fd(), LOOP_CONFIGURE, &mut config) } {
            // Another program has taken that device meanwhile.
            Err(Errno::BUSY) => {}
            result => return Ok(result.map(|_| (path, device))?),
        }
    }
}

/// A number that changes whenever a loop device is given another file.
pub fn disk_sequence(device: BorrowedFd<'_>) -> Result<u64> {
    let mut number = 0_u64;
    // SAFETY: this request writes 64 bits.
    unsafe { ioctl(device, BLKGETDISKSEQ, &mut number) }?;
    Ok(number)
}

/// Discards the free space of the file system that the open folder `dir` is on.
pub fn trim(dir: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: this request takes an `fstrim_range`: the start, the length and the shortest extent, of 64 bits each.
    Ok(unsafe { ioctl(dir, FITRIM, &mut [0, u64::MAX, 0]) }.map(drop)?)
}

/// Makes every later read and write fail on the ext4 that `dir` is on, also through open files and from the cache. All
/// that has been written is stored first, unless the device refuses it.
pub fn shut_down(dir: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: this request reads 32 bits.
    let call = |mut flags: u32| unsafe { ioctl(dir, EXT4_IOC_SHUTDOWN, &mut flags) }.map(drop);
    let [flushing, at_once] = SHUTDOWN_FLAGS;
    Ok(call(flushing).inspect_err(|_| _ = call(at_once))?)
}

/// # Safety
/// `argument` must be laid out as `request` expects.
unsafe fn ioctl<T>(fd: BorrowedFd<'_>, request: u32, argument: &mut T) -> rustix::io::Result<libc::c_int> {
    // SAFETY: the caller vouches for the layout, and the argument outlives the call.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), request as _, std::ptr::from_mut(argument)) })
}
