//! Answers the requests that open, read, write and close files.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{ErrorKind, Result};
use std::time::Instant;

use fuser::{FopenFlags, OpenFlags, Owner, ReplyData, ReplyLseek, ReplyWrite, WriteFlags};
use rustix::io::Errno;

use super::access::Principal;
use super::convert;
use super::reply::SendResult;
use super::request::FuseRequest;
use super::request_barrier::InFlight;
use super::scheduler::RequestCost;
use super::writeback::can_map;
use crate::sys::thread::creating_as;
use crate::tree::{AccessMode, Atime, HandleId, NodeAttrs, NodeId};
use crate::{Layer, Region};

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl<L: Layer> FuseRequest<'_, L> {
    pub(super) fn open(&self, flags: OpenFlags) -> Result<(HandleId, FopenFlags)> {
        let handle = self.tree.new_handle(convert::access(flags));
        self.mount.lower_path.check_sampled()?;
        let store = |contents: &[u8]| self.mount.device.store(self.node, contents);
        let will_read_cache = handle.access() == AccessMode::Read && flags.0 & libc::O_DIRECT == 0;
        self.tree.open(self.node, handle, will_read_cache.then_some(&store))?;
        let mut reply_flags = self.register(self.node, handle, flags);
        if !self.tree.policy().trusts_kernel_cache {
            self.mount.device.invalidate_attributes(self.node);
            reply_flags -= FopenFlags::FOPEN_KEEP_CACHE;
        }
        Ok((handle, reply_flags))
    }

    /// Without a `name`, the file is made as by `O_TMPFILE`.
    pub(super) fn create(
        &self,
        name: Option<&OsStr>,
        (owner, mode, umask): (Owner, u32, u32),
        flags: OpenFlags,
    ) -> Result<(NodeAttrs, HandleId, FopenFlags)> {
        let (tree, handle) = (self.tree, self.tree.new_handle(convert::access(flags)));
        let entry = creating_as(owner, mode, umask, |mode| {
            let Some(name) = name else { return tree.create_unnamed(self.node, mode, handle) };
            let began = Instant::now();
            match tree.create(self.node, name, mode, handle) {
                // Another program has made the file since the kernel's LOOKUP. On ESTALE the kernel looks again,
                // and checks the caller's right to open what it finds.
                Err(error) if error.kind() == ErrorKind::AlreadyExists && flags.0 & libc::O_EXCL == 0 => {
                    Err(Errno::STALE.into())
                }
                Ok(entry) if flags.0 & (libc::O_EXCL | libc::O_APPEND) == libc::O_EXCL => {
                    self.tree.created_exclusively(entry.id, began.elapsed());
                    Ok(entry)
                }
                created => created,
            }
        })?;
        Ok((entry, handle, self.register(entry.id, handle, flags)))
    }

    /// Notes a new handle, and returns the flags for the reply.
    fn register(&self, file: NodeId, handle: HandleId, flags: OpenFlags) -> FopenFlags {
        self.mount.permits.opened(self.header, file, handle);
        self.mount.idle.opened();
        self.tree.keep_atime_if_asked(file, handle, convert::atime(flags));
        self.mount.writeback.opened(file, handle, flags);
        // Where writes go straight through, only a mapping leaves anything for `close` to store or to report.
        let needs_flush = self.tree.policy().buffers_writes || can_map(flags);
        FopenFlags::FOPEN_KEEP_CACHE
            | if needs_flush { FopenFlags::empty() } else { FopenFlags::FOPEN_NOFLUSH }
    }

    pub(super) fn release(&self, handle: HandleId, flags: OpenFlags) -> Result<()> {
        if !handle.is_writer() && convert::atime(flags) == Atime::Update {
            self.tree.settle_atime(self.node);
        }
        self.mount.permits.closed(handle);
        self.mount.idle.closed();
        self.mount.writeback.closed(self.node, handle);
        self.tree.close(self.node, handle);
        Ok(())
    }

    pub(super) fn read(&self, handle: HandleId, offset: u64, len: usize, flags: OpenFlags, reply: ReplyData) {
        self.dispatch(RequestCost::of_transfer(len), || {
            READ_BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(len), 0);
                let len = self.attempt(|| {
                    let _in_flight = self.admit_read(handle)?;
                    self.tree.set_atime(self.node, handle, convert::atime(flags));
                    self.tree.read((self.node, handle), &mut buffer[..len], offset)
                });
                reply.send(len.map(|len| &buffer[..len]));
            })
        });
    }

    pub(super) fn lseek(&self, handle: HandleId, offset: i64, whence: i32, reply: ReplyLseek) {
        let file = (self.node, handle);
        let region = if whence == libc::SEEK_DATA { Region::Data } else { Region::Hole };
        let admit = || self.admit_read(handle).map(drop);
        // The kernel does not write back before it asks, and `cp` would take a mapping's dirty pages for a hole.
        self.answer_after_writeback(admit, reply, move |tree| {
            let offset = offset.try_into().map_err(|_| Errno::NXIO)?;
            Ok(tree.find_region(file, region, offset)?.ok_or(Errno::NXIO)?)
        });
    }

    /// READ and LSEEK still work during an unmount, since programs that were started from the view need them for their
    /// page faults.
    fn admit_read(&self, handle: HandleId) -> Result<InFlight<'_>> {
        let in_flight = self.mount.barrier.enter_unless_locked()?;
        self.mount.permits.check(self.header, Principal::Opener(handle)).map(|()| in_flight)
    }

    pub(super) fn write(
        &self,
        handle: HandleId,
        offset: u64,
        data: &[u8],
        (flags, open_flags): (WriteFlags, OpenFlags),
        reply: ReplyWrite,
    ) {
        let (file, tree, writeback) = (self.node, self.tree, &self.mount.writeback);
        let is_writeback = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
        let write = || {
            self.mount.lower_path.check_sampled()?;
            if flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID) {
                self.kill_privileges()?;
            }
            tree.keep_atime_if_asked(file, handle, convert::atime(open_flags));
            if !is_writeback && open_flags.0 & libc::O_APPEND != 0 {
                tree.append((file, handle), data, offset)
            } else {
                tree.write((file, handle), data, offset)
            }
        };
        let arrived = is_writeback.then(|| writeback.barrier.arrive(file, data.len()));
        self.dispatch(RequestCost::of_transfer(data.len()), || {
            let written = if is_writeback {
                self.attempt(|| write().inspect_err(|error| tree.record_failed_writeback(file, error)))
            } else {
                let admitted = || self.admit(Principal::Opener(handle)).and_then(|_in_flight| write());
                self.attempt(admitted).inspect_err(|_| writeback.discard_refused_bytes(file))
            };
            reply.send(written.map(|()| data.len() as u32));
            drop(arrived);
        });
    }

    pub(super) fn fallocate(&self, handle: HandleId, offset: u64, len: u64, mode: i32) -> Result<()> {
        self.mount.lower_path.check_sampled()?;
        let (file, tree) = ((self.node, handle), self.tree);
        let range = offset..offset.checked_add(len).ok_or(Errno::FBIG)?;
        let grows = mode & libc::FALLOC_FL_KEEP_SIZE == 0;
        match mode & !libc::FALLOC_FL_KEEP_SIZE {
            libc::FALLOC_FL_PUNCH_HOLE => tree.punch_hole(file, range),
            libc::FALLOC_FL_ZERO_RANGE => {
                // Reserving first finds a lack of space before anything is lost.
                tree.allocate(file, range.clone(), false)?;
                tree.punch_hole(file, range.clone())?;
                tree.allocate(file, range, grows)
            }
            0 => tree.allocate(file, range, grows),
            _ => Err(Errno::NOTSUP.into()),
        }
    }
}
