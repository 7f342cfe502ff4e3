//! Routes each FUSE request to the tree.
//!
//! `copy_file_range` is left to fuser's `ENOSYS`, after which the kernel stops asking.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::*;

use super::access::Principal::{self, Anyone, Opener, Reader, Writer};
use super::convert::{self, handle, id};
use super::dirs::DirHandles;
use super::init;
use super::locks::{LockRequest, LockWaiters};
use super::metrics::Opcode::{self, *};
use super::relay::RELAY_HANDLE;
use super::request::FuseRequest;
use super::scheduler::RequestCost;
use super::state::MountState;
use crate::Layer;
use crate::sys::thread::creating_as;
use crate::tree::{AccessMode, AttrChanges, LockRange, NewNode};

pub(super) struct FuseAdapter<L: Layer> {
    mount: Arc<MountState<L>>,
    dirs: DirHandles,
    /// If not, the kernel opens and closes directories by itself, which saves two requests for each.
    wants_opendir: bool,
    lock_waiters: Arc<LockWaiters>,
}

impl<L: Layer> FuseAdapter<L> {
    pub(super) fn new(mount: Arc<MountState<L>>, dirs: DirHandles, wants_opendir: bool) -> Self {
        Self { mount, dirs, wants_opendir, lock_waiters: Arc::default() }
    }

    fn request<'a>(&'a self, header: &'a Request, opcode: Opcode, node: INodeNo) -> FuseRequest<'a, L> {
        FuseRequest { mount: &self.mount, tree: &self.mount.tree, header, opcode, node: id(node) }
    }

    /// This drops the layer's state, which could panic. The kernel expects no reply.
    fn forget_node(&self, node: INodeNo, lookups: u64) {
        let _ = self.mount.attempt(id(node), || {
            self.mount.tree.evicted(id(node), self.dirs.counted_lookups(id(node), lookups));
            Ok(())
        });
    }
}

#[rustfmt::skip]
impl<L: Layer> Filesystem for FuseAdapter<L> {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        init::negotiate(config, self.mount.tree.policy(), self.mount.permits.has_policy())?;
        self.wants_opendir |= !config.capabilities().contains(InitFlags::FUSE_NO_OPENDIR_SUPPORT);
        if config.capabilities().contains(init::HAS_SYNCFS) {
            self.mount.syncer.stop();
        }
        Ok(())
    }

    fn lookup(&self, header: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let req = self.request(header, Lookup, parent);
        if name == "." || name == ".." {
            return req.lookup_for_handle(name, reply);
        }
        if req.is_relayed() {
            return req.relay(reply, |req| req.relayed_lookup(name));
        }
        req.answer(Anyone, reply, |req| req.lookup(name));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        self.mount.dispatch(Opcode::Forget, RequestCost::Light, 0, || self.forget_node(node, lookups));
    }

    fn batch_forget(&self, _: &Request, nodes: &[fuser::Forget]) {
        let forget = || nodes.iter().for_each(|node| self.forget_node(node.ino(), node.nlookup()));
        self.mount.dispatch(Opcode::Forget, RequestCost::Light, 0, forget);
    }

    fn getattr(&self, header: &Request, node: INodeNo, fh: Option<FileHandle>, reply: ReplyAttr) {
        let req = self.request(header, Getattr, node);
        if req.is_relayed() {
            return req.relay(reply, |req| req.relayed_getattr());
        }
        let principal = Principal::for_getattr(id(node), fh.map(handle));
        req.answer(principal, reply, |req| req.tree.getattr(req.node));
    }

    /// The kernel sends this in place of a GETATTR when a program asks for the birth time, which it then caches too.
    fn statx(&self, header: &Request, node: INodeNo, fh: Option<FileHandle>, _: u32, _: StatxMask, reply: ReplyStatx) {
        let principal = Principal::for_getattr(id(node), fh.map(handle));
        self.request(header, Getattr, node).answer(principal, reply, |req| req.tree.getattr(req.node));
    }

    fn setattr(
        &self, header: &Request, node: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>, _: Option<SystemTime>,
        fh: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, kills_privileges: bool, reply: ReplyAttr,
    ) {
        let (accessed, modified) = (atime.map(convert::timespec), mtime.map(convert::timespec));
        // `open(O_RDONLY | O_TRUNC)` truncates with a handle that is for reading.
        let handle = fh.map(handle).filter(|handle| handle.access() == AccessMode::Write);
        let changes = AttrChanges { uid, gid, size, mode, accessed, modified, handle };
        let req = self.request(header, Setattr, node);
        if req.is_relayed() {
            return req.relay(reply, |req| req.relayed_setattr());
        }
        req.setattr(changes, kills_privileges, reply);
    }

    fn readlink(&self, header: &Request, node: INodeNo, reply: ReplyData) {
        self.request(header, Readlink, node).answer(Reader, reply, |req| req.tree.read_link(req.node));
    }

    fn mknod(
        &self, header: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32, owner: Owner,
        reply: ReplyEntry,
    ) {
        let device = convert::device(rdev);
        let make = |mode| self.mount.tree.make(id(parent), name, NewNode::Special { mode, device });
        self.request(header, Mknod, parent).answer(Writer, reply, |_| creating_as(owner, mode, umask, make));
    }

    fn mkdir(
        &self, header: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, owner: Owner, reply: ReplyEntry,
    ) {
        let make = |mode| self.mount.tree.make(id(parent), name, NewNode::Dir { mode });
        let req = self.request(header, Mkdir, parent);
        if req.is_relayed() {
            return req.relay(reply, |req| req.relayed_mkdir(name));
        }
        req.answer(Writer, reply, |_| creating_as(owner, mode, umask, make));
    }

    fn symlink(&self, header: &Request, parent: INodeNo, name: &OsStr, to: &Path, owner: Owner, reply: ReplyEntry) {
        let target = to.as_os_str().as_bytes();
        let make = |_| self.mount.tree.make(id(parent), name, NewNode::Symlink { target });
        self.request(header, Symlink, parent).answer(Writer, reply, |_| creating_as(owner, 0, 0, make));
    }

    fn link(&self, header: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let new = NewNode::HardLink { to: id(node) };
        self.request(header, Link, parent).answer(Writer, reply, |req| req.tree.make(req.node, name, new));
    }

    fn create(
        &self, header: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32, _: bool,
        owner: Owner, reply: ReplyCreate,
    ) {
        let (new, flags) = ((owner, mode, umask), OpenFlags(flags));
        let req = self.request(header, Create, parent);
        if req.is_relayed() {
            return req.relay(reply, |req| req.relayed_create(name));
        }
        req.answer(Writer, reply, |req| req.create(Some(name), new, flags));
    }

    fn tmpfile(
        &self, header: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool, owner: Owner,
        reply: ReplyCreate,
    ) {
        let (new, flags) = ((owner, mode, umask), OpenFlags(flags));
        self.request(header, Create, parent).answer(Writer, reply, |req| req.create(None, new, flags));
    }

    fn unlink(&self, header: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let req = self.request(header, Unlink, parent);
        if req.is_relayed() {
            return req.relay(reply, |req| req.relayed_remove());
        }
        req.answer(Writer, reply, |req| req.tree.unlink(req.node, name));
    }

    fn rmdir(&self, header: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let req = self.request(header, Rmdir, parent);
        if req.is_relayed() {
            return req.relay(reply, |req| req.relayed_remove());
        }
        req.answer(Writer, reply, |req| req.tree.rmdir(req.node, name));
    }

    fn rename(
        &self, header: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, whiteout_owner: Option<Owner>, reply: ReplyEmpty,
    ) {
        let flags = lowerfs::entry::RenameFlags::from_bits_retain(flags.bits());
        let rename = |_| self.mount.tree.rename((id(parent), name), (id(new_parent), new_name), flags);
        self.request(header, Rename, parent).answer(Writer, reply, |_| match whiteout_owner {
            Some(owner) => creating_as(owner, 0, 0, rename),
            None => rename(0),
        });
    }

    fn open(&self, header: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let principal = if convert::access(flags) == AccessMode::Write { Writer } else { Reader };
        let req = self.request(header, Open, node);
        if req.is_relayed() {
            return req.relay(reply, |req| req.relayed_open());
        }
        req.answer(principal, reply, |req| req.open(flags));
    }

    fn read(
        &self, header: &Request, node: INodeNo, fh: FileHandle, offset: u64, size: u32, flags: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        self.request(header, Read, node).read(handle(fh), offset, size as usize, flags, reply);
    }

    fn write(
        &self, header: &Request, node: INodeNo, fh: FileHandle, offset: u64, data: &[u8], flags: WriteFlags,
        open_flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        self.request(header, Write, node).write(handle(fh), offset, data, (flags, open_flags), reply);
    }

    fn flush(&self, header: &Request, node: INodeNo, fh: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        self.request(header, Flush, node).answer_always(reply, |req| req.tree.flush(req.node, handle(fh), owner.0));
    }

    fn getlk(
        &self, header: &Request, node: INodeNo, fh: FileHandle, owner: LockOwner, first: u64, last: u64, kind: i32,
        pid: u32, reply: ReplyLock,
    ) {
        let range = LockRange::of_records(first..=last);
        let lock = LockRequest { file: id(node), handle: handle(fh), owner: owner.0, pid, range, kind };
        self.request(header, Lock, node).answer(Opener(handle(fh)), reply, |req| lock.test(req.tree));
    }

    fn setlk(
        &self, header: &Request, node: INodeNo, fh: FileHandle, owner: LockOwner, first: u64, last: u64,
        kind: i32, pid: u32, may_wait: bool, reply: ReplyEmpty,
    ) {
        let range = LockRange::of_records(first..=last);
        let lock = LockRequest { file: id(node), handle: handle(fh), owner: owner.0, pid, range, kind };
        lock.set(&self.request(header, Lock, node), &self.lock_waiters, may_wait, reply);
    }

    fn flock(
        &self, header: &Request, node: INodeNo, fh: FileHandle, owner: LockOwner, kind: i32, pid: u32,
        may_wait: bool, reply: ReplyEmpty,
    ) {
        let range = LockRange::WHOLE_FILE;
        let lock = LockRequest { file: id(node), handle: handle(fh), owner: owner.0, pid, range, kind };
        lock.set(&self.request(header, Lock, node), &self.lock_waiters, may_wait, reply);
    }

    /// Only a wait for a lock can be interrupted.
    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.lock_waiters.interrupt(request.0);
        if self.mount.tree.policy().passes_locks_down { Ok(()) } else { Err(Errno::ENOSYS) }
    }

    fn release(
        &self, header: &Request, node: INodeNo, fh: FileHandle, flags: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        if handle(fh) == RELAY_HANDLE {
            return self.request(header, Release, node).answer_always(reply, |_| Ok(()));
        }
        self.request(header, Release, node).answer_always(reply, |req| req.release(handle(fh), flags));
    }

    fn fsync(&self, header: &Request, node: INodeNo, fh: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.request(header, Fsync, node).answer_always(reply, |req| {
            req.tree.sync((req.node, handle(fh)), data_only).and(req.mount.lower_path.check())
        });
    }

    fn syncfs(&self, header: &Request, node: INodeNo, reply: ReplyEmpty) {
        self.request(header, Syncfs, node).answer_always(reply, |req| req.tree.sync_all());
    }

    fn fallocate(
        &self, header: &Request, node: INodeNo, fh: FileHandle, offset: u64, len: u64, mode: i32, reply: ReplyEmpty,
    ) {
        let handle = handle(fh);
        self.request(header, Fallocate, node).answer(Opener(handle), reply, |req| req.fallocate(handle, offset, len, mode));
    }

    fn lseek(&self, header: &Request, node: INodeNo, fh: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        self.request(header, Lseek, node).lseek(handle(fh), offset, whence, reply);
    }

    fn opendir(&self, header: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        if !self.wants_opendir {
            return reply.error(Errno::ENOSYS);
        }
        self.request(header, Opendir, node).answer(Reader, reply, |req| Ok(self.dirs.open(req.tree, req.node)));
    }

    fn readdir(&self, header: &Request, node: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectory) {
        self.dirs.readdir(&self.request(header, Readdir, node), (handle(fh), offset), reply);
    }

    fn readdirplus(&self, header: &Request, node: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectoryPlus) {
        self.dirs.readdirplus(&self.request(header, Readdir, node), (handle(fh), offset), reply);
    }

    fn releasedir(&self, header: &Request, node: INodeNo, fh: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.request(header, Releasedir, node).answer_always(reply, |_| {
            self.dirs.close(handle(fh));
            Ok(())
        });
    }

    fn fsyncdir(&self, header: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.request(header, Fsyncdir, node).answer(Anyone, reply, |req| req.tree.sync_dir(req.node));
    }

    fn statfs(&self, header: &Request, node: INodeNo, reply: ReplyStatfs) {
        self.request(header, Statfs, node).answer_always(reply, |req| {
            Ok(req.mount.relay.answer_claim(header.pid(), req.tree.space()?))
        });
    }

    fn setxattr(
        &self, header: &Request, node: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty,
    ) {
        self.request(header, Setxattr, node).answer(Writer, reply, |req| req.setxattr(name.as_bytes(), value, flags));
    }

    fn getxattr(&self, header: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        self.request(header, Getxattr, node).answer(Principal::for_getxattr(name.as_bytes()), reply, |req| {
            Ok((req.tree.get_xattr(req.node, name.as_bytes())?, room))
        });
    }

    fn listxattr(&self, header: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        self.request(header, Listxattr, node).answer(Reader, reply, |req| Ok((req.listxattr()?, room)));
    }

    fn removexattr(&self, header: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.as_bytes();
        self.request(header, Removexattr, node).answer(Writer, reply, |req| req.tree.remove_xattr(req.node, name));
    }
}
