//! Routes each FUSE request to the tree.
//!
//! Left to fuser's `ENOSYS`, after which the kernel stops asking: FLUSH (the kernel still writes
//! back at `close`, and reports errors), `statx` and `copy_file_range`. The kernel keeps locks.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::*;
use rustix::fs::FileType;

use super::background::Job;
use super::convert::{self, Found, id};
use super::pace::Weight;
use super::reply::Reply;
use super::server::{Server, attempt};
use super::{caller, handles};
use crate::tree::{Changes, NewEntry};
use crate::{Layer, Region};

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn weight(transfer: usize) -> Weight {
    if transfer >= 128 << 10 { Weight::Heavy } else { Weight::Blocking }
}

impl<L: Layer> Server<L> {
    fn answer<T>(&self, node: INodeNo, reply: impl Reply<T>, operation: impl FnOnce() -> io::Result<T>) {
        self.answer_to_the_end(node, reply, || self.closing.admit().and_then(|()| operation()));
    }

    /// For the requests that store what programs have written already.
    fn answer_to_the_end<T>(
        &self,
        node: INodeNo,
        reply: impl Reply<T>,
        operation: impl FnOnce() -> io::Result<T>,
    ) {
        self.pace.serve(Weight::Light, || {
            let result = attempt(&self.tree, node, operation);
            if result.as_ref().is_err_and(|errno| errno.code() == libc::ESTALE) {
                self.tree.expect_retry();
            }
            reply.send(result);
        });
    }
}

impl<L: Layer> Filesystem for Server<L> {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.negotiate(config)
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.answer(parent, reply, || {
            Ok(match self.tree.lookup(id(parent), name)? {
                Some(entry) => Found::new(&entry),
                None => {
                    Found::nothing(FileType::Unknown, convert::lifetime(self.tree.is_watched(id(parent))))
                }
            })
        });
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        self.pace.serve(Weight::Light, || self.forget_lookups(node, lookups));
    }

    fn batch_forget(&self, _: &Request, nodes: &[Forget]) {
        self.pace.serve(Weight::Light, || {
            nodes.iter().for_each(|node| self.forget_lookups(node.ino(), node.nlookup()))
        });
    }

    fn getattr(&self, _: &Request, node: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        self.answer(node, reply, || self.metadata(id(node), handle));
    }

    #[rustfmt::skip]
    fn setattr(
        &self, request: &Request, node: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>, ctime: Option<SystemTime>,
        _: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, drop_privileges: bool, reply: ReplyAttr,
    ) {
        let (accessed, modified) = (atime.map(convert::timespec), mtime.map(convert::timespec));
        let changes = Changes { uid, gid, size, mode, accessed, modified, kernel_keeps_times: ctime.is_some() };
        self.answer_to_the_end(node, reply, || self.change(request, id(node), &changes, drop_privileges));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        self.answer(node, reply, || self.tree.read_link(id(node)));
    }

    #[rustfmt::skip]
    fn mknod(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32, owner: Owner,
        reply: ReplyEntry,
    ) {
        let device = convert::device(rdev);
        let make = |mode| self.tree.make(id(parent), name, NewEntry::Special { mode, device });
        self.answer(parent, reply, || caller::creating(owner, mode, umask, make));
    }

    #[rustfmt::skip]
    fn mkdir(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, owner: Owner, reply: ReplyEntry,
    ) {
        let make = |mode| self.tree.make(id(parent), name, NewEntry::Folder { mode });
        self.answer(parent, reply, || caller::creating(owner, mode, umask, make));
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        to: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let make =
            |_| self.tree.make(id(parent), name, NewEntry::Symlink { target: to.as_os_str().as_bytes() });
        self.answer(parent, reply, || caller::creating(owner, 0, 0, make));
    }

    fn link(&self, _: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.answer(parent, reply, || self.tree.make(id(parent), name, NewEntry::HardLink { to: id(node) }));
    }

    #[rustfmt::skip]
    fn create(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32, _: bool,
        owner: Owner, reply: ReplyCreate,
    ) {
        let flags = OpenFlags(flags);
        self.answer(parent, reply, || {
            let entry = caller::creating(owner, mode, umask, |mode| self.create(id(parent), name, mode, flags))?;
            Ok((entry, self.handles.open(convert::access(flags))))
        });
    }

    #[rustfmt::skip]
    fn tmpfile(
        &self, _: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool, owner: Owner,
        reply: ReplyCreate,
    ) {
        let access = convert::access(OpenFlags(flags));
        let create = |mode| self.tree.create_unnamed(id(parent), mode, access);
        self.answer(parent, reply, || Ok((caller::creating(owner, mode, umask, create)?, self.handles.open(access))));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.answer(parent, reply, || self.tree.unlink(id(parent), name));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.answer(parent, reply, || self.tree.remove_folder(id(parent), name));
    }

    #[rustfmt::skip]
    fn rename(
        &self, _: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, whiteout_owner: Option<Owner>, reply: ReplyEmpty,
    ) {
        let flags = rustix::fs::RenameFlags::from_bits_retain(flags.bits());
        let rename = |_| self.tree.rename((id(parent), name), (id(new_parent), new_name), flags);
        self.answer(parent, reply, || match whiteout_owner {
            Some(owner) => caller::creating(owner, 0, 0, rename),
            None => rename(0),
        });
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let handle = self.handles.open(convert::access(flags));
        self.answer(node, reply, || Ok((handle, self.open(id(node), flags)?)));
    }

    #[rustfmt::skip]
    fn read(
        &self, _: &Request, node: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        let size = size as usize;
        self.pace.serve(weight(size), || READ_BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size), 0);
            let len = attempt(&self.tree, node, || self.tree.read(id(node), &mut buffer[..size], offset));
            reply.send(len.map(|len| &buffer[..len]));
        }));
    }

    #[rustfmt::skip]
    fn write(
        &self, request: &Request, node: INodeNo, _: FileHandle, offset: u64, data: &[u8], flags: WriteFlags,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        self.pace.serve(weight(data.len()), || reply.send(attempt(&self.tree, node, || {
            self.drop_privileges_if(flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID), request, id(node))?;
            let result = self.tree.write(id(node), data, offset);
            let was_cached = flags.contains(WriteFlags::FUSE_WRITE_CACHE) && !self.tree.is_shared();
            if was_cached && self.handles.written_back(id(node), data.len(), &result) {
                // The thread for notices may be chasing this very writer's pages.
                self.expire_attributes(id(node));
            }
            result?;
            Ok(data.len() as u32)
        })));
    }

    #[rustfmt::skip]
    fn release(
        &self, _: &Request, node: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        self.answer_to_the_end(node, reply, || {
            if self.tree.close(id(node), handles::access(handle)) {
                self.handles.forget(id(node));
            }
            Ok(())
        });
    }

    fn fsync(&self, _: &Request, node: INodeNo, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        let sync = || self.tree.sync(id(node), data_only);
        self.answer_to_the_end(node, reply, || self.handles.synced(id(node), handle, sync()));
    }

    #[rustfmt::skip]
    fn fallocate(
        &self, _: &Request, node: INodeNo, _: FileHandle, offset: u64, len: u64, mode: i32, reply: ReplyEmpty,
    ) {
        self.answer(node, reply, || self.fallocate(id(node), offset, len, mode));
    }

    fn lseek(&self, _: &Request, node: INodeNo, _: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let region = if whence == libc::SEEK_DATA { Region::Data } else { Region::Hole };
        let tree = Arc::clone(&self.tree);
        let seek = move || {
            let past_end = rustix::io::Errno::NXIO;
            let find = || tree.find_region(id(node), region, offset.try_into().map_err(|_| past_end)?);
            reply.send(attempt(&tree, node, || Ok(find()?.ok_or(past_end)?)));
        };
        self.pace.serve(Weight::Light, || {
            if !self.tree.may_be_dirty(id(node)) {
                return seek();
            }
            // The kernel does not write back before it asks, and `cp` would take unwritten data
            // for a hole. Sending fails only once the mount is gone.
            let _ = self.seeks.send(Job::Flush(id(node), Box::new(seek)));
        });
    }

    fn opendir(&self, _: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.answer(node, reply, || Ok(self.open_listing(id(node))));
    }

    #[rustfmt::skip]
    fn readdirplus(
        &self, _: &Request, node: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectoryPlus,
    ) {
        self.pace.serve(Weight::Light, || {
            let fill = |()| self.listings.fill(&self.tree, id(node), handle, offset, &mut reply);
            let result = attempt(&self.tree, node, || self.closing.admit().and_then(fill));
            match result {
                Ok(()) => reply.ok(),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn releasedir(&self, _: &Request, node: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.answer(node, reply, || {
            self.listings.close(handle);
            Ok(())
        });
    }

    fn fsyncdir(&self, _: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.answer(node, reply, || self.tree.sync_folder(id(node)));
    }

    fn statfs(&self, _: &Request, node: INodeNo, reply: ReplyStatfs) {
        self.answer(node, reply, || self.tree.space());
    }

    #[rustfmt::skip]
    fn setxattr(
        &self, request: &Request, node: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty,
    ) {
        self.answer(node, reply, || self.set_attribute(request, id(node), name.as_bytes(), value, flags));
    }

    fn getxattr(&self, _: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        self.answer(node, reply, || Ok((self.tree.attribute(id(node), name.as_bytes())?, room)));
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        self.answer(node, reply, || Ok((self.attribute_list(request, id(node))?, room)));
    }

    fn removexattr(&self, _: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.answer(node, reply, || self.tree.remove_attribute(id(node), name.as_bytes()));
    }
}
