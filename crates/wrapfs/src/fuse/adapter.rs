//! Routes each FUSE request to the tree.
//!
//! Left to fuser's `ENOSYS`, after which the kernel stops asking: `statx` and `copy_file_range`. Outside
//! shared mode the kernel keeps locks.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use fuser::*;

use super::admission::{self, reader, writer};
use super::answer::attempt;
use super::caller;
use super::convert::{self, id};
use super::gate::Asker;
use super::listings::Cursor;
use super::locks::Wanted;
use super::meter::Kind::{self, *};
use super::pace::Weight;
use super::reply::Reply;
use super::server::Server;
use crate::Layer;
use crate::tree::{Access, Changes, NewEntry, Span, Via};

fn via(node: INodeNo, handle: FileHandle) -> Via {
    (id(node), convert::handle(handle)).into()
}

impl<L: Layer> Filesystem for Server<L> {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.negotiate(config)
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.answer_always(Lookup, parent, reply, || self.lookup_for(request, id(parent), name));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        self.serve(Kind::Forget, Weight::Light, || self.forget_lookups(node, lookups));
    }

    fn batch_forget(&self, _: &Request, nodes: &[fuser::Forget]) {
        self.serve(Kind::Forget, Weight::Light, || {
            nodes.iter().for_each(|node| self.forget_lookups(node.ino(), node.nlookup()))
        });
    }

    fn getattr(&self, request: &Request, node: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        self.answer(Getattr, node, admission::for_status(request, id(node), handle), reply, || {
            self.tree.metadata(id(node))
        });
    }

    #[rustfmt::skip]
    fn setattr(
        &self, request: &Request, node: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>, _: Option<SystemTime>,
        handle: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, drop_privileges: bool, reply: ReplyAttr,
    ) {
        let (accessed, modified) = (atime.map(convert::timespec), mtime.map(convert::timespec));
        // `open(O_RDONLY | O_TRUNC)` truncates with a handle that is for reading.
        let handle = handle.filter(|&handle| convert::handle(handle).access() == Access::Write);
        let changes = Changes {
            uid, gid, size, mode, accessed, modified, handle: handle.map(convert::handle),
        };
        let asker = handle.map_or(writer(request), Asker::Handle);
        let prepare = || self.prepare_change(request, id(node), &changes, drop_privileges);
        if !changes.is_undone_by_a_write() || !self.mappings.has(id(node)) {
            return self.answer(Setattr, node, asker, reply, || prepare().and_then(|()| self.tree.change(id(node), &changes)));
        }
        self.serve(Setattr, Weight::Light, || match attempt(&self.tree, node, || self.admitted(asker, prepare)) {
            Ok(()) => self.after_mappings(id(node), reply, move |tree| tree.change(id(node), &changes)),
            Err(errno) => reply.error(errno),
        });
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        self.answer(Readlink, node, reader(request), reply, || self.tree.read_link(id(node)));
    }

    #[rustfmt::skip]
    fn mknod(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32, owner: Owner,
        reply: ReplyEntry,
    ) {
        let device = convert::device(rdev);
        let make = |mode| self.tree.make(id(parent), name, NewEntry::Special { mode, device });
        self.answer(Mknod, parent, writer(request), reply, || caller::creating(owner, mode, umask, make));
    }

    #[rustfmt::skip]
    fn mkdir(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, owner: Owner, reply: ReplyEntry,
    ) {
        let make = |mode| self.tree.make(id(parent), name, NewEntry::Folder { mode });
        self.answer(Mkdir, parent, writer(request), reply, || caller::creating(owner, mode, umask, make));
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        to: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let make =
            |_| self.tree.make(id(parent), name, NewEntry::Symlink { target: to.as_os_str().as_bytes() });
        self.answer(Symlink, parent, writer(request), reply, || caller::creating(owner, 0, 0, make));
    }

    fn link(&self, request: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.answer(Link, parent, writer(request), reply, || {
            self.tree.make(id(parent), name, NewEntry::HardLink { to: id(node) })
        });
    }

    #[rustfmt::skip]
    fn create(
        &self, request: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32, _: bool,
        owner: Owner, reply: ReplyCreate,
    ) {
        let flags = OpenFlags(flags);
        self.answer(Create, parent, writer(request), reply, || self.opening(request, flags, |handle| {
            let create = |mode| self.create(id(parent), name, mode, handle, flags);
            caller::creating(owner, mode, umask, create).map(|entry| (entry.id, (entry, self.flags_for(flags))))
        }));
    }

    #[rustfmt::skip]
    fn tmpfile(
        &self, request: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool, owner: Owner,
        reply: ReplyCreate,
    ) {
        let flags = OpenFlags(flags);
        self.answer(Create, parent, writer(request), reply, || self.opening(request, flags, |handle| {
            let create = |mode| self.tree.create_unnamed(id(parent), mode, handle);
            caller::creating(owner, mode, umask, create).map(|entry| (entry.id, (entry, self.flags_for(flags))))
        }));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.answer(Unlink, parent, writer(request), reply, || self.tree.unlink(id(parent), name));
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.answer(Rmdir, parent, writer(request), reply, || self.tree.remove_folder(id(parent), name));
    }

    #[rustfmt::skip]
    fn rename(
        &self, request: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, whiteout_owner: Option<Owner>, reply: ReplyEmpty,
    ) {
        let flags = lowerfs::entry::RenameFlags::from_bits_retain(flags.bits());
        let rename = |_| self.tree.rename((id(parent), name), (id(new_parent), new_name), flags);
        self.answer(Rename, parent, writer(request), reply, || match whiteout_owner {
            Some(owner) => caller::creating(owner, 0, 0, rename),
            None => rename(0),
        });
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let access = convert::access(flags);
        self.answer(Open, node, Asker::Caller(request, access), reply, || {
            self.opening(request, flags, |handle| Ok((id(node), self.open(id(node), handle, flags)?)))
        });
    }

    #[rustfmt::skip]
    fn read(
        &self, _: &Request, node: INodeNo, handle: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        self.answer_read(node, handle, offset, size as usize, reply);
    }

    #[rustfmt::skip]
    fn write(
        &self, request: &Request, node: INodeNo, handle: FileHandle, offset: u64, data: &[u8], flags: WriteFlags,
        open_flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let write = || self.write(request, via(node, handle), data, offset, (flags, open_flags)).map(|()| data.len() as u32);
        let is_writeback = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
        let arrival = is_writeback.then(|| self.barrier.arrive(id(node), data.len()));
        self.serve(Write, Weight::of_transfer(data.len()), || {
            let written = attempt(&self.tree, node, || {
                if is_writeback { write() } else { self.admitted(Asker::Handle(handle), write) }
            });
            if written.is_err() && !is_writeback {
                self.drop_refused_bytes(id(node));
            }
            reply.send(written);
            drop(arrival);
        });
    }

    fn flush(&self, _: &Request, node: INodeNo, handle: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        self.answer_always(Flush, node, reply, || {
            let flushed = if self.tree.is_shared() { self.flush(node, handle, owner) } else { Ok(()) };
            flushed.and(self.tree.report_loss_to_close(via(node, handle)))
        });
    }

    #[rustfmt::skip]
    fn getlk(
        &self, _: &Request, node: INodeNo, handle: FileHandle, owner: LockOwner, first: u64, last: u64, kind: i32,
        pid: u32, reply: ReplyLock,
    ) {
        let wanted = Wanted { handle, owner, pid, span: Span::of_records(first..=last), kind };
        self.answer(Lock, node, Asker::Handle(handle), reply, || self.conflict(node, wanted));
    }

    #[rustfmt::skip]
    fn setlk(
        &self, request: &Request, node: INodeNo, handle: FileHandle, owner: LockOwner, first: u64, last: u64,
        kind: i32, pid: u32, may_wait: bool, reply: ReplyEmpty,
    ) {
        let wanted = Wanted { handle, owner, pid, span: Span::of_records(first..=last), kind };
        self.serve(Lock, Weight::Light, || self.set_lock(request, node, wanted, may_wait, reply));
    }

    #[rustfmt::skip]
    fn flock(
        &self, request: &Request, node: INodeNo, handle: FileHandle, owner: LockOwner, kind: i32, pid: u32,
        may_wait: bool, reply: ReplyEmpty,
    ) {
        let wanted = Wanted { handle, owner, pid, span: Span::WHOLE_FILE, kind };
        self.serve(Lock, Weight::Light, || self.set_lock(request, node, wanted, may_wait, reply));
    }

    /// Only a wait for a lock can be interrupted.
    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.waiters.interrupt(request.0);
        if self.tree.is_shared() { Ok(()) } else { Err(Errno::ENOSYS) }
    }

    #[rustfmt::skip]
    fn release(
        &self, _: &Request, node: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        self.answer_always(Release, node, reply, || {
            self.closed(id(node), handle);
            Ok(())
        });
    }

    fn fsync(&self, _: &Request, node: INodeNo, handle: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.answer_always(Fsync, node, reply, || {
            self.tree.sync(via(node, handle), data_only).and(self.lower_path.check())
        });
    }

    fn syncfs(&self, _: &Request, node: INodeNo, reply: ReplyEmpty) {
        self.answer_always(Syncfs, node, reply, || self.tree.sync_all());
    }

    #[rustfmt::skip]
    fn fallocate(
        &self, _: &Request, node: INodeNo, handle: FileHandle, offset: u64, len: u64, mode: i32, reply: ReplyEmpty,
    ) {
        self.answer(Fallocate, node, Asker::Handle(handle), reply, || self.fallocate(via(node, handle), offset, len, mode));
    }

    fn lseek(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        self.answer_seek(node, handle, offset, whence, reply);
    }

    fn opendir(&self, request: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        if !self.sees_folders_open {
            return reply.error(Errno::ENOSYS);
        }
        self.answer(Opendir, node, reader(request), reply, || Ok(self.open_listing(id(node))));
    }

    fn readdir(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        reply: ReplyDirectory,
    ) {
        let at = Cursor { folder: id(node), handle, offset };
        self.answer_listing(at, reader(request), reply, |reply| {
            self.listings.fill_names(&self.tree, at, reply)
        });
    }

    #[rustfmt::skip]
    fn readdirplus(&self, request: &Request, node: INodeNo, handle: FileHandle, offset: u64, reply: ReplyDirectoryPlus) {
        let at = Cursor { folder: id(node), handle, offset };
        self.answer_listing(at, reader(request), reply, |reply| self.listings.fill(&self.tree, at, reply));
    }

    fn releasedir(&self, _: &Request, node: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.answer_always(Releasedir, node, reply, || {
            self.listings.close(handle);
            Ok(())
        });
    }

    fn fsyncdir(&self, _: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.answer(Fsyncdir, node, Asker::Anyone, reply, || self.tree.sync_folder(id(node)));
    }

    fn statfs(&self, _: &Request, node: INodeNo, reply: ReplyStatfs) {
        self.answer_always(Statfs, node, reply, || self.tree.space());
    }

    #[rustfmt::skip]
    fn setxattr(
        &self, request: &Request, node: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty,
    ) {
        self.answer(Setxattr, node, writer(request), reply, || self.set_attribute(request, id(node), name.as_bytes(), value, flags));
    }

    fn getxattr(&self, request: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        self.answer(Getxattr, node, admission::for_attribute(request, name.as_bytes()), reply, || {
            Ok((self.tree.attribute(id(node), name.as_bytes())?, room))
        });
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        self.answer(Listxattr, node, reader(request), reply, || {
            Ok((self.attribute_list(request, id(node))?, room))
        });
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.answer(Removexattr, node, writer(request), reply, || {
            self.tree.remove_attribute(id(node), name.as_bytes())
        });
    }
}
