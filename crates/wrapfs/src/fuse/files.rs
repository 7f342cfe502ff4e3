//! Answers the requests that open, read, write and close files.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io::{ErrorKind, Result};
use std::sync::Arc;
use std::time::Instant;

use fuser::{FopenFlags, OpenFlags, Owner, ReplyData, ReplyLseek, ReplyWrite, Request, WriteFlags};
use rustix::io::Errno;

use super::access::Principal;
use super::opcode::Opcode;
use super::reply::SendResult;
use super::scheduler::RequestCost;
use super::state::MountState;
use super::writeback::can_map;
use super::{caller, convert, setattr};
use crate::tree::{AccessMode, HandleId, NodeAttrs, NodeId};
use crate::{Layer, Region};

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn open<L: Layer>(
    mount: &MountState<L>,
    request: &Request,
    file: NodeId,
    flags: OpenFlags,
) -> Result<(HandleId, FopenFlags)> {
    let handle = mount.tree.files().new_handle(convert::access(flags));
    mount.lower_path.check_sampled()?;
    let store = |contents: &[u8]| mount.kernel.store(file, contents);
    let will_read_cache = handle.access() == AccessMode::Read && flags.0 & libc::O_DIRECT == 0;
    mount.tree.files().open(file, handle, will_read_cache.then_some(&store))?;
    if mount.tree.policy().trusts_kernel_cache {
        return Ok((handle, register(mount, request, file, handle, flags)));
    }
    mount.kernel.invalidate_attributes(file);
    Ok((handle, register(mount, request, file, handle, flags) - FopenFlags::FOPEN_KEEP_CACHE))
}

/// Without a `name`, the file is made as by `O_TMPFILE`.
pub(super) fn create<L: Layer>(
    mount: &MountState<L>,
    request: &Request,
    (parent, name): (NodeId, Option<&OsStr>),
    (owner, mode, umask): (Owner, u32, u32),
    flags: OpenFlags,
) -> Result<(NodeAttrs, HandleId, FopenFlags)> {
    let tree = &mount.tree;
    let handle = tree.files().new_handle(convert::access(flags));
    let entry = caller::creating(owner, mode, umask, |mode| {
        let Some(name) = name else { return tree.dirs().create_unnamed(parent, mode, handle) };
        let began = Instant::now();
        match tree.dirs().create(parent, name, mode, handle) {
            // Another program has made the file since the kernel's LOOKUP. On ESTALE the kernel looks again,
            // and checks the caller's right to open what it finds.
            Err(error) if error.kind() == ErrorKind::AlreadyExists && flags.0 & libc::O_EXCL == 0 => {
                Err(Errno::STALE.into())
            }
            Ok(entry) if flags.0 & (libc::O_EXCL | libc::O_APPEND) == libc::O_EXCL => {
                tree.files().created_exclusively(entry.id, began.elapsed());
                Ok(entry)
            }
            created => created,
        }
    })?;
    Ok((entry, handle, register(mount, request, entry.id, handle, flags)))
}

/// Notes a new handle, and returns the flags for the reply.
fn register<L: Layer>(
    mount: &MountState<L>,
    request: &Request,
    file: NodeId,
    handle: HandleId,
    flags: OpenFlags,
) -> FopenFlags {
    mount.admission.opened(request, file, handle);
    mount.writeback.opened(file, handle, flags);
    // Where writes go straight through, only a mapping leaves anything for `close` to store or to report.
    let needs_flush = mount.tree.policy().buffers_writes || can_map(flags);
    FopenFlags::FOPEN_KEEP_CACHE | if needs_flush { FopenFlags::empty() } else { FopenFlags::FOPEN_NOFLUSH }
}

pub(super) fn release<L: Layer>(mount: &MountState<L>, file: NodeId, handle: HandleId) {
    mount.admission.closed(handle);
    mount.writeback.closed(file, handle);
    mount.tree.files().close(file, handle);
}

pub(super) fn read<L: Layer>(
    mount: &MountState<L>,
    request: &Request,
    (file, handle): (NodeId, HandleId),
    offset: u64,
    len: usize,
    reply: ReplyData,
) {
    mount.dispatcher.run(Opcode::Read, RequestCost::of_transfer(len), || {
        READ_BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(len), 0);
            let read = || mount.tree.files().read((file, handle), &mut buffer[..len], offset);
            let len = mount.attempt(file, || mount.admission.admit_read(request, handle, read));
            reply.send(len.map(|len| &buffer[..len]));
        })
    });
}

pub(super) fn write<L: Layer>(
    mount: &MountState<L>,
    request: &Request,
    (file, handle): (NodeId, HandleId),
    offset: u64,
    data: &[u8],
    (flags, open_flags): (WriteFlags, OpenFlags),
    reply: ReplyWrite,
) {
    let is_writeback = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
    let write = || {
        mount.lower_path.check_sampled()?;
        if flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID) {
            setattr::kill_privileges(mount, request, file)?;
        }
        if !is_writeback && open_flags.0 & libc::O_APPEND != 0 {
            mount.tree.files().append((file, handle), data, offset)
        } else {
            mount.tree.files().write((file, handle), data, offset)
        }
    };
    let arrived = is_writeback.then(|| mount.writeback.arrive(file, data.len()));
    mount.dispatcher.run(Opcode::Write, RequestCost::of_transfer(data.len()), || {
        let written = if is_writeback {
            mount.attempt(file, || {
                write().inspect_err(|error| mount.tree.files().record_failed_writeback(file, error))
            })
        } else {
            let written =
                mount.attempt(file, || mount.admission.admit(request, Principal::Opener(handle), write));
            written.inspect_err(|_| mount.writeback.discard_refused_bytes(file))
        };
        reply.send(written.map(|()| data.len() as u32));
        drop(arrived);
    });
}

pub(super) fn fallocate<L: Layer>(
    mount: &MountState<L>,
    file: (NodeId, HandleId),
    offset: u64,
    len: u64,
    mode: i32,
) -> Result<()> {
    mount.lower_path.check_sampled()?;
    let (tree, range) = (&mount.tree, offset..offset.checked_add(len).ok_or(Errno::FBIG)?);
    let grows = mode & libc::FALLOC_FL_KEEP_SIZE == 0;
    match mode & !libc::FALLOC_FL_KEEP_SIZE {
        libc::FALLOC_FL_PUNCH_HOLE => tree.files().punch_hole(file, range),
        libc::FALLOC_FL_ZERO_RANGE => {
            // Reserving first finds a lack of space before anything is lost.
            tree.files().allocate(file, range.clone(), false)?;
            tree.files().punch_hole(file, range.clone())?;
            tree.files().allocate(file, range, grows)
        }
        0 => tree.files().allocate(file, range, grows),
        _ => Err(Errno::NOTSUP.into()),
    }
}

pub(super) fn lseek<L: Layer>(
    mount: &Arc<MountState<L>>,
    request: &Request,
    (file, handle): (NodeId, HandleId),
    offset: i64,
    whence: i32,
    reply: ReplyLseek,
) {
    let region = if whence == libc::SEEK_DATA { Region::Data } else { Region::Hole };
    mount.dispatcher.run(Opcode::Lseek, RequestCost::Light, || {
        if let Err(errno) = mount.attempt(file, || mount.admission.admit_read(request, handle, || Ok(()))) {
            return reply.error(errno);
        }
        // The kernel does not write back before it asks, and `cp` would take a mapping's dirty pages for a hole.
        mount.answer_after_writeback(file, reply, move |tree| {
            let offset = offset.try_into().map_err(|_| Errno::NXIO)?;
            Ok(tree.files().find_region((file, handle), region, offset)?.ok_or(Errno::NXIO)?)
        });
    });
}
