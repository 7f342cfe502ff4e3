//! Converts between the tree's types and fuser's.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FileAttr, FileHandle, Generation, INodeNo, OpenAccMode, OpenFlags, StatxAttr, TimeOrNow};
use rustix::fs::{FileType, Timespec, UTIME_NOW, major, makedev, minor};

use crate::tree::{AccessMode, Atime, HandleId, NodeAttrs, NodeId};

pub(super) fn id(node: INodeNo) -> NodeId {
    NodeId(node.0)
}

pub(super) fn handle(handle: FileHandle) -> HandleId {
    HandleId(handle.0)
}

/// As `fuse_entry_out`. With node 0 it makes a negative dentry.
pub(super) struct EntryOut {
    pub(super) attr: FileAttr,
    pub(super) generation: Generation,
    pub(super) attr_ttl: Duration,
    pub(super) entry_ttl: Duration,
}

impl EntryOut {
    pub(super) fn new(entry: &NodeAttrs) -> Self {
        // fuser sends one number as both node ID and inode number. Where they differ, the
        // attributes expire at once, so that `stat` asks for the true ones.
        let attr_ttl = if entry.id.0 == entry.inode { entry.attr_ttl } else { Duration::ZERO };
        Self {
            attr: FileAttr { ino: INodeNo(entry.id.0), ..attributes(entry) },
            generation: Generation(entry.generation.into()),
            attr_ttl,
            entry_ttl: entry.entry_ttl,
        }
    }

    pub(super) fn negative(kind: FileType, entry_ttl: Duration) -> Self {
        let attr = FileAttr {
            ino: INodeNo(0),
            size: 0,
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: file_type(kind),
            perm: 0,
            nlink: 0,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 0,
            flags: 0,
        };
        Self { attr, generation: Generation(0), attr_ttl: Duration::ZERO, entry_ttl }
    }
}

pub(super) fn attributes(entry: &NodeAttrs) -> FileAttr {
    let status = &entry.status;
    let (major, minor) = (major(status.special_device), minor(status.special_device));
    FileAttr {
        ino: INodeNo(entry.inode),
        size: status.size,
        blocks: status.blocks,
        atime: system_time(status.accessed),
        mtime: system_time(status.modified),
        ctime: system_time(status.changed),
        crtime: UNIX_EPOCH,
        kind: file_type(status.kind),
        perm: status.mode as u16,
        nlink: status.links,
        uid: status.uid,
        gid: status.gid,
        rdev: (minor & 0xff) | (major << 8) | ((minor & !0xff) << 12),
        blksize: 4096,
        flags: 0,
    }
}

pub(super) fn statx(entry: &NodeAttrs) -> StatxAttr {
    StatxAttr { btime: entry.status.birth_time().map(system_time), ..attributes(entry).into() }
}

/// Decodes the kernel's 32-bit device number.
pub(super) fn device(rdev: u32) -> u64 {
    makedev((rdev >> 8) & 0xfff, (rdev & 0xff) | ((rdev >> 12) & 0xf_ff00))
}

pub(super) fn file_type(kind: FileType) -> fuser::FileType {
    match kind {
        FileType::Directory => fuser::FileType::Directory,
        FileType::Symlink => fuser::FileType::Symlink,
        FileType::Fifo => fuser::FileType::NamedPipe,
        FileType::Socket => fuser::FileType::Socket,
        FileType::CharacterDevice => fuser::FileType::CharDevice,
        FileType::BlockDevice => fuser::FileType::BlockDevice,
        FileType::RegularFile | FileType::Unknown => fuser::FileType::RegularFile,
    }
}

fn system_time(time: Timespec) -> SystemTime {
    let seconds = Duration::from_secs(time.tv_sec.unsigned_abs());
    let whole = if time.tv_sec < 0 { UNIX_EPOCH - seconds } else { UNIX_EPOCH + seconds };
    whole + Duration::from_nanos(time.tv_nsec as u64)
}

pub(super) fn timespec(time: TimeOrNow) -> Timespec {
    const BILLION: i128 = 1_000_000_000;
    let TimeOrNow::SpecificTime(time) = time else { return Timespec { tv_sec: 0, tv_nsec: UTIME_NOW } };
    let nanoseconds = match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    Timespec { tv_sec: nanoseconds.div_euclid(BILLION) as i64, tv_nsec: nanoseconds.rem_euclid(BILLION) as _ }
}

/// READ, WRITE and RELEASE carry the flags that the open file has at that moment, so they follow `F_SETFL`.
pub(super) fn atime(flags: OpenFlags) -> Atime {
    if flags.0 & libc::O_NOATIME == 0 { Atime::Update } else { Atime::Keep }
}

pub(super) fn access(flags: OpenFlags) -> AccessMode {
    if flags.acc_mode() == OpenAccMode::O_RDONLY { AccessMode::Read } else { AccessMode::Write }
}
