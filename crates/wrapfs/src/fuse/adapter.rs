//! Routes each FUSE request to the tree.
//!
//! `statx` and `copy_file_range` are left to fuser's `ENOSYS`, after which the kernel stops asking.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::*;

use super::access::Principal::{self, Anyone, Opener, Reader, Writer};
use super::convert::{self, handle, id};
use super::locks::{LockRequest, LockWaiters};
use super::opcode::Opcode::{self, *};
use super::readdir::{DirHandles, ReaddirRequest};
use super::scheduler::RequestCost;
use super::state::MountState;
use super::syncer::Syncer;
use super::{caller, files, init, lookup, setattr};
use crate::Layer;
use crate::tree::{AccessMode, AttrChanges, LockRange, NewNode};

pub(super) struct FuseAdapter<L: Layer> {
    mount: Arc<MountState<L>>,
    dirs: DirHandles,
    /// If not, the kernel opens and closes directories by itself, which saves two requests for each.
    wants_opendir: bool,
    lock_waiters: Arc<LockWaiters>,
    syncer: Arc<Syncer>,
}

impl<L: Layer> FuseAdapter<L> {
    pub(super) fn new(
        mount: Arc<MountState<L>>,
        dirs: DirHandles,
        wants_opendir: bool,
        syncer: Arc<Syncer>,
    ) -> Self {
        Self { mount, dirs, wants_opendir, lock_waiters: Arc::default(), syncer }
    }

    /// This drops the layer's state, which could panic. The kernel expects no reply.
    fn forget_node(&self, node: INodeNo, lookups: u64) {
        let _ = self.mount.attempt(id(node), || {
            self.mount.tree.dirs().evicted(id(node), self.dirs.counted_lookups(id(node), lookups));
            Ok(())
        });
    }
}

#[rustfmt::skip]
impl<L: Layer> Filesystem for FuseAdapter<L> {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        init::negotiate(config, self.mount.tree.policy(), self.mount.admission.has_policy())?;
        self.wants_opendir |= !config.capabilities().contains(InitFlags::FUSE_NO_OPENDIR_SUPPORT);
        if config.capabilities().contains(init::HAS_SYNCFS) {
            self.syncer.stop();
        }
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let lookup = || lookup::lookup(&self.mount, request, id(parent), name);
        self.mount.answer((request, Lookup, id(parent)), Anyone, reply, lookup);
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        self.mount.dispatcher.run(Opcode::Forget, RequestCost::Light, || self.forget_node(node, lookups));
    }

    fn batch_forget(&self, _: &Request, nodes: &[fuser::Forget]) {
        let forget = || nodes.iter().for_each(|node| self.forget_node(node.ino(), node.nlookup()));
        self.mount.dispatcher.run(Opcode::Forget, RequestCost::Light, forget);
    }

    fn getattr(&self, request: &Request, node: INodeNo, fh: Option<FileHandle>, reply: ReplyAttr) {
        let principal = Principal::for_getattr(id(node), fh.map(handle));
        self.mount.answer((request, Getattr, id(node)), principal, reply, || self.mount.tree.attributes().get(id(node)));
    }

    fn setattr(
        &self, request: &Request, node: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>, _: Option<SystemTime>,
        fh: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, kills_privileges: bool, reply: ReplyAttr,
    ) {
        let (accessed, modified) = (atime.map(convert::timespec), mtime.map(convert::timespec));
        // `open(O_RDONLY | O_TRUNC)` truncates with a handle that is for reading.
        let handle = fh.map(handle).filter(|handle| handle.access() == AccessMode::Write);
        let changes = AttrChanges { uid, gid, size, mode, accessed, modified, handle };
        setattr::setattr(&self.mount, request, id(node), changes, kills_privileges, reply);
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        self.mount.answer((request, Readlink, id(node)), Reader, reply, || self.mount.tree.attributes().read_link(id(node)));
    }

    fn mknod(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32, owner: Owner,
        reply: ReplyEntry,
    ) {
        let device = convert::device(rdev);
        let make = |mode| self.mount.tree.dirs().make(id(parent), name, NewNode::Special { mode, device });
        self.mount.answer((request, Mknod, id(parent)), Writer, reply, || caller::creating(owner, mode, umask, make));
    }

    fn mkdir(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, owner: Owner, reply: ReplyEntry,
    ) {
        let make = |mode| self.mount.tree.dirs().make(id(parent), name, NewNode::Dir { mode });
        self.mount.answer((request, Mkdir, id(parent)), Writer, reply, || caller::creating(owner, mode, umask, make));
    }

    fn symlink(&self, request: &Request, parent: INodeNo, name: &OsStr, to: &Path, owner: Owner, reply: ReplyEntry) {
        let target = to.as_os_str().as_bytes();
        let make = |_| self.mount.tree.dirs().make(id(parent), name, NewNode::Symlink { target });
        self.mount.answer((request, Symlink, id(parent)), Writer, reply, || caller::creating(owner, 0, 0, make));
    }

    fn link(&self, request: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let link = || self.mount.tree.dirs().make(id(parent), name, NewNode::HardLink { to: id(node) });
        self.mount.answer((request, Link, id(parent)), Writer, reply, link);
    }

    fn create(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32, _: bool,
        owner: Owner, reply: ReplyCreate,
    ) {
        let create = || files::create(&self.mount, request, (id(parent), Some(name)), (owner, mode, umask), OpenFlags(flags));
        self.mount.answer((request, Create, id(parent)), Writer, reply, create);
    }

    fn tmpfile(
        &self, request: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool, owner: Owner,
        reply: ReplyCreate,
    ) {
        let create = || files::create(&self.mount, request, (id(parent), None), (owner, mode, umask), OpenFlags(flags));
        self.mount.answer((request, Create, id(parent)), Writer, reply, create);
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let unlink = || self.mount.tree.dirs().unlink(id(parent), name);
        self.mount.answer((request, Unlink, id(parent)), Writer, reply, unlink);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let rmdir = || self.mount.tree.dirs().rmdir(id(parent), name);
        self.mount.answer((request, Rmdir, id(parent)), Writer, reply, rmdir);
    }

    fn rename(
        &self, request: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, whiteout_owner: Option<Owner>, reply: ReplyEmpty,
    ) {
        let flags = lowerfs::entry::RenameFlags::from_bits_retain(flags.bits());
        let rename = |_| self.mount.tree.dirs().rename((id(parent), name), (id(new_parent), new_name), flags);
        self.mount.answer((request, Rename, id(parent)), Writer, reply, || match whiteout_owner {
            Some(owner) => caller::creating(owner, 0, 0, rename),
            None => rename(0),
        });
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let principal = if convert::access(flags) == AccessMode::Write { Writer } else { Reader };
        let open = || files::open(&self.mount, request, id(node), flags);
        self.mount.answer((request, Open, id(node)), principal, reply, open);
    }

    fn read(
        &self, request: &Request, node: INodeNo, fh: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        files::read(&self.mount, request, (id(node), handle(fh)), offset, size as usize, reply);
    }

    fn write(
        &self, request: &Request, node: INodeNo, fh: FileHandle, offset: u64, data: &[u8], flags: WriteFlags,
        open_flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        files::write(&self.mount, request, (id(node), handle(fh)), offset, data, (flags, open_flags), reply);
    }

    fn flush(&self, request: &Request, node: INodeNo, fh: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        let flush = || self.mount.tree.files().flush(id(node), handle(fh), owner.0);
        self.mount.answer_always((request, Flush, id(node)), reply, flush);
    }

    fn getlk(
        &self, request: &Request, node: INodeNo, fh: FileHandle, owner: LockOwner, first: u64, last: u64, kind: i32,
        pid: u32, reply: ReplyLock,
    ) {
        let range = LockRange::of_records(first..=last);
        let lock = LockRequest { file: id(node), handle: handle(fh), owner: owner.0, pid, range, kind };
        self.mount.answer((request, Lock, id(node)), Opener(handle(fh)), reply, || lock.test(&self.mount));
    }

    fn setlk(
        &self, request: &Request, node: INodeNo, fh: FileHandle, owner: LockOwner, first: u64, last: u64,
        kind: i32, pid: u32, may_wait: bool, reply: ReplyEmpty,
    ) {
        let range = LockRange::of_records(first..=last);
        let lock = LockRequest { file: id(node), handle: handle(fh), owner: owner.0, pid, range, kind };
        lock.set(&self.mount, &self.lock_waiters, request, may_wait, reply);
    }

    fn flock(
        &self, request: &Request, node: INodeNo, fh: FileHandle, owner: LockOwner, kind: i32, pid: u32,
        may_wait: bool, reply: ReplyEmpty,
    ) {
        let range = LockRange::WHOLE_FILE;
        let lock = LockRequest { file: id(node), handle: handle(fh), owner: owner.0, pid, range, kind };
        lock.set(&self.mount, &self.lock_waiters, request, may_wait, reply);
    }

    /// Only a wait for a lock can be interrupted.
    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.lock_waiters.interrupt(request.0);
        if self.mount.tree.policy().passes_locks_down { Ok(()) } else { Err(Errno::ENOSYS) }
    }

    fn release(
        &self, request: &Request, node: INodeNo, fh: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        self.mount.answer_always((request, Release, id(node)), reply, || {
            files::release(&self.mount, id(node), handle(fh));
            Ok(())
        });
    }

    fn fsync(&self, request: &Request, node: INodeNo, fh: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.mount.answer_always((request, Fsync, id(node)), reply, || {
            self.mount.tree.files().sync((id(node), handle(fh)), data_only).and(self.mount.lower_path.check())
        });
    }

    fn syncfs(&self, request: &Request, node: INodeNo, reply: ReplyEmpty) {
        self.mount.answer_always((request, Syncfs, id(node)), reply, || self.mount.tree.sync_all());
    }

    fn fallocate(
        &self, request: &Request, node: INodeNo, fh: FileHandle, offset: u64, len: u64, mode: i32, reply: ReplyEmpty,
    ) {
        let fallocate = || files::fallocate(&self.mount, (id(node), handle(fh)), offset, len, mode);
        self.mount.answer((request, Fallocate, id(node)), Opener(handle(fh)), reply, fallocate);
    }

    fn lseek(&self, request: &Request, node: INodeNo, fh: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        files::lseek(&self.mount, request, (id(node), handle(fh)), offset, whence, reply);
    }

    fn opendir(&self, request: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        if !self.wants_opendir {
            return reply.error(Errno::ENOSYS);
        }
        let open = || Ok(self.dirs.open(&self.mount.tree, id(node)));
        self.mount.answer((request, Opendir, id(node)), Reader, reply, open);
    }

    fn readdir(&self, request: &Request, node: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectory) {
        let at = ReaddirRequest { dir: id(node), handle: fh, offset };
        at.answer(&self.mount, request, reply, |reply| self.dirs.fill(&self.mount.tree, at, reply));
    }

    fn readdirplus(&self, request: &Request, node: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectoryPlus) {
        let at = ReaddirRequest { dir: id(node), handle: fh, offset };
        at.answer(&self.mount, request, reply, |reply| self.dirs.fill_plus(&self.mount.tree, at, reply));
    }

    fn releasedir(&self, request: &Request, node: INodeNo, fh: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.mount.answer_always((request, Releasedir, id(node)), reply, || {
            self.dirs.close(fh);
            Ok(())
        });
    }

    fn fsyncdir(&self, request: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.mount.answer((request, Fsyncdir, id(node)), Anyone, reply, || self.mount.tree.dirs().sync(id(node)));
    }

    fn statfs(&self, request: &Request, node: INodeNo, reply: ReplyStatfs) {
        self.mount.answer_always((request, Statfs, id(node)), reply, || self.mount.tree.space());
    }

    fn setxattr(
        &self, request: &Request, node: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty,
    ) {
        let set = || setattr::setxattr(&self.mount, request, id(node), name.as_bytes(), value, flags);
        self.mount.answer((request, Setxattr, id(node)), Writer, reply, set);
    }

    fn getxattr(&self, request: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let get = || Ok((self.mount.tree.attributes().get_xattr(id(node), name.as_bytes())?, room));
        self.mount.answer((request, Getxattr, id(node)), Principal::for_getxattr(name.as_bytes()), reply, get);
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        let list = || Ok((setattr::listxattr(&self.mount, request, id(node))?, room));
        self.mount.answer((request, Listxattr, id(node)), Reader, reply, list);
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let remove = || self.mount.tree.attributes().remove_xattr(id(node), name.as_bytes());
        self.mount.answer((request, Removexattr, id(node)), Writer, reply, remove);
    }
}
