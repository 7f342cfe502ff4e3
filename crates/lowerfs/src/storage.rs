//! The file system that a descriptor is on: its kind, its free space, and how it fares in a power cut.

pub mod mountinfo;

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs;
use rustix::io::Result;

use crate::errno::retry;

/// Also of virtiofs.
const FUSE: u32 = 0x6573_5546;
/// The kernel's SMB client has had three.
const SMB: [u32; 3] = [0x0000_517b, 0xff53_4d42, 0xfe53_4d42];
const EXT: u32 = 0x0000_ef53;
const FAT: u32 = 0x0000_4d44;
const EXFAT: u32 = 0x2011_bab0;

/// Why a file system may lose synced data in a power cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashRisk {
    /// Its blocks have this many bytes, so it can store a part of a 4 KiB page.
    SmallBlocks(u64),
    /// It can store a file's size, blocks and name in any order.
    NoJournal,
    /// It is mounted with `nobarrier`, and never flushes the disk's cache.
    NoFlushes,
    /// It has no disk.
    InMemory,
}

/// As `fstatvfs`.
pub fn space(fd: BorrowedFd<'_>) -> Result<fs::StatVfs> {
    retry(|| fs::fstatvfs(fd))
}

/// How many bytes this user can still store, or `None` if the storage does not say.
pub fn free_bytes(fd: BorrowedFd<'_>) -> Result<Option<u64>> {
    let space = space(fd)?;
    Ok((space.f_blocks != 0).then(|| space.f_bavail.saturating_mul(space.f_frsize)))
}

/// Syncs the whole file system. The descriptor must not be `O_PATH`.
pub fn syncfs(fd: BorrowedFd<'_>) -> Result<()> {
    retry(|| fs::syncfs(fd))
}

/// Whether a FUSE daemon serves it.
pub fn is_fuse(fd: BorrowedFd<'_>) -> Result<bool> {
    Ok(magic_number(fd)? == FUSE)
}

/// Whether the kernel's own vfat or exfat driver serves it.
pub fn is_fat(fd: BorrowedFd<'_>) -> Result<bool> {
    Ok([FAT, EXFAT].contains(&magic_number(fd)?))
}

/// Whether the kernel's SMB client serves it.
pub fn is_smb(fd: BorrowedFd<'_>) -> Result<bool> {
    Ok(SMB.contains(&magic_number(fd)?))
}

/// Whether `rclone mount` serves it.
pub fn is_rclone(fd: BorrowedFd<'_>) -> Result<bool> {
    is_fuse_of_subtype(fd, "rclone")
}

/// Whether GlusterFS's FUSE client serves it.
pub fn is_gluster(fd: BorrowedFd<'_>) -> Result<bool> {
    is_fuse_of_subtype(fd, "glusterfs")
}

/// Whether it is known to show modes and owners that come from its mount options. FUSE on a block device is ntfs-3g or
/// exfat-fuse.
pub fn may_make_up_modes(fd: BorrowedFd<'_>) -> Result<bool> {
    Ok(is_fat(fd)? || is_smb(fd)? || is_rclone(fd)? || (is_fuse(fd)? && fs::major(device(fd)?) != 0))
}

/// Only the mount table tells one FUSE file system from another.
fn is_fuse_of_subtype(fd: BorrowedFd<'_>, wanted: &str) -> Result<bool> {
    Ok(is_fuse(fd)? && mountinfo::of_device(device(fd)?).is_some_and(|it| it.fuse_subtype() == Some(wanted)))
}

/// Whether each name of a file has an inode number of its own. The SMB client makes them up unless
/// `serverino` is in force, and can drop that option by itself at any time.
pub fn numbers_each_name(fd: BorrowedFd<'_>) -> Result<bool> {
    Ok(is_smb(fd)? && mountinfo::of_device(device(fd)?).is_some_and(|mount| !mount.has("serverino")))
}

/// Whether other machines or daemons can change the file system without the kernel here knowing.
pub fn is_remote(fd: BorrowedFd<'_>) -> Result<bool> {
    const MAGIC_NUMBERS: [u32; 10] = [
        0x0000_6969, // NFS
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
    let magic = magic_number(fd)?;
    Ok(MAGIC_NUMBERS.contains(&magic) || SMB.contains(&magic))
}

/// Whether a sync of any file commits all earlier changes to metadata. btrfs and F2FS log each file by itself.
pub fn has_one_journal(fd: BorrowedFd<'_>) -> Result<bool> {
    const XFS: u32 = 0x5846_5342;
    Ok([EXT, XFS].contains(&magic_number(fd)?))
}

/// Whether the file system lies over another one in the kernel.
pub fn is_stacked(fd: BorrowedFd<'_>) -> Result<bool> {
    const OVERLAYFS: u32 = 0x794c_7630;
    const ECRYPTFS: u32 = 0x0000_f15f;
    Ok([OVERLAYFS, ECRYPTFS].contains(&magic_number(fd)?))
}

/// What is known to keep the file system from surviving a power cut. It needs no privilege. Nothing is
/// known of the disks behind a server.
pub fn crash_risk(fd: BorrowedFd<'_>) -> Result<Option<CrashRisk>> {
    const PAGE: u64 = 4096;
    const IN_MEMORY: [u32; 2] = [
        0x0102_1994, // tmpfs
        0x8584_58f6, // ramfs
    ];
    /// Some of these formats have a journal, which Linux does not write.
    const UNJOURNALED: [u32; 6] = [
        FAT,
        EXFAT,
        0x1501_3346, // UDF
        0x0000_4244, // HFS
        0x0000_482b, // HFS+
        0x7366_746e, // ntfs3
    ];
    let storage = retry(|| fs::fstatfs(fd))?;
    let block_size = storage.f_bsize as u64;
    Ok(match storage.f_type as u32 {
        magic if IN_MEMORY.contains(&magic) => Some(CrashRisk::InMemory),
        magic if UNJOURNALED.contains(&magic) => Some(CrashRisk::NoJournal),
        // FUSE on a block device is ntfs-3g or exfat-fuse, and neither writes a journal.
        FUSE if fs::major(device(fd)?) != 0 => Some(CrashRisk::NoJournal),
        _ if is_remote(fd)? => None,
        _ if block_size < PAGE => Some(CrashRisk::SmallBlocks(block_size)),
        EXT => ext_risk(device(fd)?),
        _ => None,
    })
}

/// ext2, ext3 and ext4 share one magic number. The ext4 driver, which can serve them all, lists every option
/// that is in force in `/proc`, and has a `data=` mode only with a journal.
fn ext_risk(device: u64) -> Option<CrashRisk> {
    let disk =
        std::fs::read_link(format!("/sys/dev/block/{}:{}", fs::major(device), fs::minor(device))).ok()?;
    match std::fs::read_to_string(Path::new("/proc/fs/ext4").join(disk.file_name()?).join("options")) {
        Ok(options) if !options.lines().any(|it| it.starts_with("data=")) => Some(CrashRisk::NoJournal),
        Ok(options) => options.lines().any(|it| it == "nobarrier").then_some(CrashRisk::NoFlushes),
        // The ext2 driver serves it, unless `/proc` hides all file systems.
        Err(error) => (error.kind() == ErrorKind::NotFound && Path::new("/proc/fs").exists())
            .then_some(CrashRisk::NoJournal),
    }
}

fn device(fd: BorrowedFd<'_>) -> Result<u64> {
    Ok(retry(|| fs::fstat(fd))?.st_dev)
}

fn magic_number(fd: BorrowedFd<'_>) -> Result<u32> {
    Ok(retry(|| fs::fstatfs(fd))?.f_type as u32)
}
