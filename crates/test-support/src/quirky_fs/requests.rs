//! The FUSE requests of the file system with quirks. Every dentry and attribute has a TTL of zero.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Result;
use std::os::unix::fs::{FileExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::*;
use rustix::fs::{self as raw, AtFlags, CWD, FallocateFlags, Mode, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno as Code;

use super::LongNames;
use super::inodes::{ONLY_MODE, QuirkyFs};

const TTL: &Duration = &Duration::ZERO;

/// Sends the error of `$work`, or its value by `$send`.
macro_rules! answer {
    ($reply:ident, $work:expr, |$value:pat_param| $send:expr) => {
        match attempt(|| $work) {
            Ok($value) => $send,
            Err(error) => $reply.error(error.into()),
        }
    };
}

fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    work()
}

fn entry(reply: ReplyEntry, work: impl FnOnce() -> Result<FileAttr>) {
    answer!(reply, work(), |attributes| reply.entry(TTL, &attributes, Generation(0)));
}

fn done(reply: ReplyEmpty, work: impl FnOnce() -> Result<()>) {
    answer!(reply, work(), |()| reply.ok());
}

fn sized(reply: ReplyXattr, room: u32, read: impl FnOnce(&mut [u8]) -> Result<usize>) {
    let mut bytes = vec![0; room as usize];
    answer!(reply, read(&mut bytes), |len| if room == 0 {
        reply.size(len as u32)
    } else {
        reply.data(&bytes[..len])
    });
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    match time {
        None => Timespec { tv_sec: 0, tv_nsec: raw::UTIME_OMIT },
        Some(TimeOrNow::Now) => Timespec { tv_sec: 0, tv_nsec: raw::UTIME_NOW },
        Some(TimeOrNow::SpecificTime(time)) => time.duration_since(UNIX_EPOCH).unwrap().try_into().unwrap(),
    }
}

#[rustfmt::skip]
impl Filesystem for QuirkyFs {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        entry(reply, || self.look_up(parent, name));
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, self.attributes(node), |attributes| reply.attr(TTL, &attributes));
    }

    fn setattr(
        &self, _: &Request, node: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>, size: Option<u64>,
        atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>, _: Option<SystemTime>, _: Option<FileHandle>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>, _: bool,
        reply: ReplyAttr,
    ) {
        let (path, mode) = (self.path(node), mode.map(|mode| mode & 0o7777));
        let change = || {
            if self.quirks.no_modes && mode.is_some_and(|mode| mode != ONLY_MODE) {
                return Err(Code::PERM.into());
            }
            if self.quirks.no_truncate && size.is_some() {
                return Err(Code::NOTSUP.into());
            }
            size.map_or(Ok(()), |size| self.contents(node, Mode::WUSR)?.set_len(size))?;
            uid.or(gid).map_or(Ok(()), |_| chown(&path, uid, gid))?;
            mode.map_or(Ok(()), |mode| fs::set_permissions(&path, Permissions::from_mode(mode)))?;
            let times = Timestamps { last_access: timespec(atime), last_modification: timespec(mtime) };
            raw::utimensat(CWD, &path, &times, AtFlags::empty())?;
            self.attributes(node)
        };
        answer!(reply, change(), |attributes| reply.attr(TTL, &attributes));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        let target = self.with_handle(node, |link| raw::readlinkat(link, "", Vec::new()));
        answer!(reply, Ok(target?), |target| reply.data(target.as_bytes()));
    }

    fn mknod(&self, _: &Request, _: INodeNo, _: &OsStr, _: u32, _: u32, _: u32, _: Owner, reply: ReplyEntry) {
        reply.error(Errno::EPERM);
    }

    fn mkdir(&self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: Owner, reply: ReplyEntry) {
        entry(reply, || self.make(request, (parent, name), Some(mode), |path| fs::create_dir(path)));
    }

    fn symlink(&self, request: &Request, parent: INodeNo, name: &OsStr, target: &Path, _: Owner, reply: ReplyEntry) {
        let make = |path: &Path| self.unless_bare(Code::NOTSUP).and_then(|()| symlink(target, path));
        entry(reply, || self.make(request, (parent, name), None, make));
    }

    fn link(&self, _: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        entry(reply, || {
            self.unless_bare(Code::PERM)?;
            let path = self.child(parent, name)?;
            raw::linkat(CWD, self.path(node), CWD, &path, AtFlags::SYMLINK_FOLLOW)?;
            self.adopt(&path)
        });
    }

    fn create(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.make(request, (parent, name), Some(mode), |path| File::create_new(path).map(drop));
        answer!(reply, made, |it| reply.created(TTL, &it, Generation(0), FileHandle(0), FopenFlags::empty()));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, || fs::remove_file(self.child(parent, name)?));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, || fs::remove_dir(self.child(parent, name)?));
    }

    fn rename(
        &self, _: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr, flags: RenameFlags,
        _: Option<Owner>, reply: ReplyEmpty,
    ) {
        done(reply, || {
            if !flags.is_empty() {
                self.unless_bare(Code::INVAL)?;
            }
            let (from, to) = (self.child(parent, name)?, self.child(new_parent, new_name)?);
            Ok(raw::renameat_with(CWD, from, CWD, to, raw::RenameFlags::from_bits_retain(flags.bits()))?)
        });
    }

    fn read(
        &self, _: &Request, node: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut bytes = vec![0; size as usize];
        answer!(reply, self.contents(node, Mode::RUSR)?.read_at(&mut bytes, offset), |len| reply.data(&bytes[..len]));
    }

    fn write(
        &self, _: &Request, node: INodeNo, _: FileHandle, offset: u64, data: &[u8], _: WriteFlags, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        answer!(reply, self.contents(node, Mode::WUSR)?.write_at(data, offset), |len| reply.written(len as u32));
    }

    fn fallocate(&self, _: &Request, node: INodeNo, _: FileHandle, offset: u64, len: u64, mode: i32, reply: ReplyEmpty) {
        done(reply, || {
            self.unless_bare(Code::NOTSUP)?;
            let flags = FallocateFlags::from_bits_retain(mode as u32);
            Ok(raw::fallocate(self.contents(node, Mode::WUSR)?, flags, offset, len)?)
        });
    }

    fn opendir(&self, _: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let describe = |entry: fs::DirEntry| Ok((entry.file_name(), FileType::from_std(entry.file_type()?).unwrap()));
        let mut listings = self.listings.lock().unwrap();
        answer!(reply, fs::read_dir(self.path(node))?.map(|entry| describe(entry?)).collect(), |entries| {
            listings.push(entries);
            reply.opened(FileHandle(listings.len() as u64 - 1), FopenFlags::empty());
        });
    }

    fn readdir(&self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        /// What libfuse gives where the number is not known.
        const UNKNOWN: INodeNo = INodeNo(0xffff_ffff);
        let listings = self.listings.lock().unwrap();
        let mut entries = (1..).zip(&listings[handle.0 as usize]).skip(offset as usize);
        entries.any(|(next, (name, kind))| reply.add(UNKNOWN, next, *kind, name));
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let longest = if let LongNames::Reported(max) = self.quirks.long_names { max as u32 } else { 255 };
        reply.statfs(1 << 14, 1 << 13, 1 << 13, 0, 0, 4096, longest, 4096);
    }

    fn setxattr(&self, _: &Request, node: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty) {
        done(reply, || {
            self.unless_bare(Code::NOSYS)?;
            Ok(raw::setxattr(self.path(node), name, value, XattrFlags::from_bits_retain(flags as u32))?)
        });
    }

    fn getxattr(&self, _: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        sized(reply, room, |bytes| self.unless_bare(Code::NOSYS).and_then(|()| Ok(raw::getxattr(self.path(node), name, bytes)?)));
    }

    fn listxattr(&self, _: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        sized(reply, room, |bytes| self.unless_bare(Code::NOSYS).and_then(|()| Ok(raw::listxattr(self.path(node), bytes)?)));
    }

    fn removexattr(&self, _: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, || self.unless_bare(Code::NOSYS).and_then(|()| Ok(raw::removexattr(self.path(node), name)?)));
    }
}
