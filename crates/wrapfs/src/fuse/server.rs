//! What requests need beyond one call into the tree.

use std::ffi::OsStr;
use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fuser::{
    FileHandle, FopenFlags, INodeNo, InitFlags, KernelConfig, Notifier, OpenFlags, Request, WriteFlags,
};
use lowerfs::xattr::XattrFlags;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::answer::attempt;
use super::background::{Job, notify};
use super::barrier::Barrier;
use super::door::Door;
use super::gate::Passes;
use super::listings::Listings;
use super::locks::Waiters;
use super::lower_path::LowerPath;
use super::mappings::{Mappings, can_map};
use super::meter::Meter;
use super::pace::Pace;
use super::syncer::Syncer;
use super::usage::Usage;
use super::{caller, convert};
use crate::Layer;
use crate::tree::{Access, Changes, Entry, Handle, NodeId, Notice, Tree, Via};

/// The largest read or write request.
pub(super) const MAX_TRANSFER: u32 = 1 << 20;
/// `FUSE_HAS_SYNCFS`, which fuser has no name for. The kernel offers it to daemons with `CAP_SYS_ADMIN`.
const HAS_SYNCFS: InitFlags = InitFlags::from_bits_retain(1 << 43);
const SET_GID: u32 = 0o2000;
// The modes of `fallocate`, as FUSE sends them.
const KEEP_SIZE: i32 = 0x01;
const PUNCH_HOLE: i32 = 0x02;
const ZERO_RANGE: i32 = 0x10;

pub(super) struct Server<L: Layer> {
    pub(super) tree: Arc<Tree<L>>,
    pub(super) pace: Arc<Pace>,
    pub(super) barrier: Arc<Barrier>,
    pub(super) meter: Arc<Meter>,
    /// Apart from the notices: the kernel holds a file's lock while it seeks, and a notice about a
    /// name can wait for a program that wants that lock.
    pub(super) flushes: Sender<Job>,
    pub(super) mappings: Arc<Mappings>,
    pub(super) kernel: Arc<OnceLock<Notifier>>,
    pub(super) syncer: Arc<Syncer>,
    pub(super) listings: Listings,
    /// If not, the kernel opens and closes folders by itself, which saves two requests for each.
    pub(super) sees_folders_open: bool,
    pub(super) waiters: Arc<Waiters>,
    pub(super) door: Arc<Door>,
    pub(super) lower_path: Arc<LowerPath>,
    pub(super) passes: Arc<Passes>,
    pub(super) usage: Arc<Usage>,
}

impl<L: Layer> Server<L> {
    pub(super) fn negotiate(&mut self, config: &mut KernelConfig) -> io::Result<()> {
        let needed = InitFlags::FUSE_DO_READDIRPLUS | InitFlags::FUSE_POSIX_ACL | InitFlags::FUSE_DONT_MASK;
        // Not ATOMIC_O_TRUNC: with it the kernel empties its own copy a second time, after letting go
        // of the file's lock, and so can lose track of what was stored in between.
        //
        // Not WRITEBACK_CACHE: with it `write` succeeds before anyone knows whether there is room.
        let mut wanted = InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_ASYNC_DIO
            | HAS_SYNCFS;
        wanted |= if self.tree.is_shared() {
            InitFlags::FUSE_AUTO_INVAL_DATA | InitFlags::FUSE_POSIX_LOCKS | InitFlags::FUSE_FLOCK_LOCKS
        } else {
            // With READDIRPLUS_AUTO, a listing has attributes past its first part only if the program looks at them.
            InitFlags::FUSE_CACHE_SYMLINKS | InitFlags::FUSE_READDIRPLUS_AUTO
        };
        if self.passes.has_gate() {
            // A stranger who gets inside the view would read the cached targets.
            wanted -= InitFlags::FUSE_CACHE_SYMLINKS;
        }
        config
            .add_capabilities(needed | (wanted & config.capabilities()))
            .map_err(|missing| io::Error::other(format!("this kernel's FUSE lacks {missing:?}")))?;
        self.sees_folders_open |= !config.capabilities().contains(InitFlags::FUSE_NO_OPENDIR_SUPPORT);
        if config.capabilities().contains(HAS_SYNCFS) {
            self.syncer.stop();
        }
        config.set_max_write(MAX_TRANSFER).expect("fuser allows larger writes");
        config.set_max_background(64).expect("fuser allows any limit but zero");
        Ok(())
    }

    pub(super) fn open(&self, id: NodeId, handle: Handle, flags: OpenFlags) -> io::Result<FopenFlags> {
        self.lower_path.check_sampled()?;
        // A refusal only means that the kernel will ask.
        let store =
            |contents: &[u8]| drop(self.kernel.get().map(|kernel| kernel.store(INodeNo(id.0), 0, contents)));
        let will_read = handle.access() == Access::Read
            && !OFlags::from_bits_retain(flags.0 as u32).contains(OFlags::DIRECT);
        if self.tree.open(id, handle, will_read.then_some(&store))? {
            return Ok(self.flags_for(flags));
        }
        self.expire_attributes(id);
        Ok(self.flags_for(flags) - FopenFlags::FOPEN_KEEP_CACHE)
    }

    /// Outside shared mode only a mapping leaves anything for `close` to store or report.
    pub(super) fn flags_for(&self, flags: OpenFlags) -> FopenFlags {
        let needs_flush = self.tree.is_shared() || can_map(flags);
        FopenFlags::FOPEN_KEEP_CACHE
            | if needs_flush { FopenFlags::empty() } else { FopenFlags::FOPEN_NOFLUSH }
    }

    pub(super) fn create(
        &self,
        parent: NodeId,
        name: &OsStr,
        mode: u32,
        handle: Handle,
        flags: OpenFlags,
    ) -> io::Result<Entry> {
        let began = Instant::now();
        match self.tree.create(parent, name, mode, handle) {
            // It arrived from outside since the kernel looked. On ESTALE the kernel looks again,
            // and checks the caller's right to open what it finds.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && flags.0 & libc::O_EXCL == 0 => {
                Err(Errno::STALE.into())
            }
            Ok(entry) if flags.0 & (libc::O_EXCL | libc::O_APPEND) == libc::O_EXCL => {
                self.tree.claim(entry.id, began.elapsed());
                Ok(entry)
            }
            result => result,
        }
    }

    pub(super) fn write(
        &self,
        request: &Request,
        via: Via,
        data: &[u8],
        offset: u64,
        (flags, open_flags): (WriteFlags, OpenFlags),
    ) -> io::Result<()> {
        let is_writeback = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
        let write = || {
            self.lower_path.check_sampled()?;
            self.drop_privileges_if(flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID), request, via.node)?;
            if self.tree.is_shared() && !is_writeback && open_flags.0 & libc::O_APPEND != 0 {
                self.tree.append(via, data, offset)
            } else {
                self.tree.write(via, data, offset)
            }
        };
        let result = write();
        if is_writeback && let Err(error) = &result {
            self.tree.note_failed_writeback(via.node, error);
        }
        result
    }

    /// To be called before a failed `write` is answered. The kernel has put its bytes into the cache, and Linux 7.3 leaves
    /// them there for reads. The writer may keep the last page locked until it has its answer, so the wait must be short.
    /// Such a page is not valid, and all before it have gone by then.
    pub(super) fn drop_refused_bytes(&self, file: NodeId) {
        const PATIENCE: Duration = Duration::from_millis(50);
        let (done, dropped) = mpsc::channel();
        if self.flushes.send(Job::Flush(file, Box::new(move || _ = done.send(())))).is_ok() {
            let _ = dropped.recv_timeout(PATIENCE);
        }
    }

    /// What must precede a change.
    pub(super) fn prepare_change(
        &self,
        request: &Request,
        id: NodeId,
        changes: &Changes,
        drop_privileges: bool,
    ) -> io::Result<()> {
        self.lower_path.check_sampled()?;
        // This is how the kernel passes on `chown(-1, -1)`, and the loss of privileges that
        // `fallocate` causes.
        self.drop_privileges_if(drop_privileges || changes.is_empty(), request, id)
    }

    /// A daemon that is root would not lose a file its set-ID bits by writing to it.
    pub(super) fn drop_privileges_if(&self, wanted: bool, request: &Request, id: NodeId) -> io::Result<()> {
        if !wanted {
            return Ok(());
        }
        let status = self.tree.metadata(id)?.status;
        if status.kind.is_dir() {
            return Ok(());
        }
        self.narrow_mode(id, status.mode, caller::mode_after_write(request, status.mode, status.gid))
    }

    pub(super) fn set_attribute(
        &self,
        request: &Request,
        id: NodeId,
        name: &[u8],
        value: &[u8],
        flags: i32,
    ) -> io::Result<()> {
        self.tree.set_attribute(id, name, value, XattrFlags::from_bits_retain(flags as u32))?;
        if name == b"system.posix_acl_access" {
            let status = self.tree.metadata(id)?.status;
            if status.mode & SET_GID != 0 && !caller::is_in_group(request, status.gid) {
                self.narrow_mode(id, status.mode, status.mode & !SET_GID)?;
            }
        }
        Ok(())
    }

    /// The names that the caller may see, each ended by a NUL.
    pub(super) fn attribute_list(&self, request: &Request, id: NodeId) -> io::Result<Vec<u8>> {
        let names = self.tree.attribute_names(id)?.into_iter();
        let visible = names.filter(|name| caller::is_root(request) || !name.starts_with(b"trusted."));
        Ok(visible.flat_map(|name| name.into_iter().chain([0])).collect())
    }

    pub(super) fn fallocate(&self, via: Via, offset: u64, len: u64, mode: i32) -> io::Result<()> {
        self.lower_path.check_sampled()?;
        let range = offset..offset.checked_add(len).ok_or(Errno::FBIG)?;
        let grow = mode & KEEP_SIZE == 0;
        match mode & !KEEP_SIZE {
            PUNCH_HOLE => self.tree.punch_hole(via, range),
            ZERO_RANGE => {
                // Reserving first finds a lack of space before anything is lost.
                self.tree.allocate(via, range.clone(), false)?;
                self.tree.punch_hole(via, range.clone())?;
                self.tree.allocate(via, range, grow)
            }
            0 => self.tree.allocate(via, range, grow),
            _ => Err(Errno::NOTSUP.into()),
        }
    }

    /// This drops the layer's state, which could panic. The kernel expects no answer.
    pub(super) fn forget_lookups(&self, node: INodeNo, lookups: u64) {
        let id = convert::id(node);
        let _ = attempt(&self.tree, node, || {
            self.tree.evicted(id, self.listings.real_lookups(id, lookups));
            Ok(())
        });
    }

    pub(super) fn open_listing(&self, id: NodeId) -> (FileHandle, FopenFlags) {
        let cached = FopenFlags::FOPEN_CACHE_DIR | FopenFlags::FOPEN_KEEP_CACHE;
        (self.listings.open(), if self.tree.is_watched(id) { cached } else { FopenFlags::empty() })
    }

    fn narrow_mode(&self, id: NodeId, old: u32, new: u32) -> io::Result<()> {
        if new != old {
            match self.tree.change(id, &Changes { mode: Some(new), ..Changes::default() }) {
                // A daemon that may not change the mode loses the bits by writing.
                Err(error) if error.raw_os_error() == Some(libc::EPERM) => {}
                result => drop(result?),
            }
            self.expire_attributes(id);
        }
        Ok(())
    }

    /// Unlike other notices this takes no lock that a request holds, so it can precede the reply.
    pub(super) fn expire_attributes(&self, id: NodeId) {
        if let Some(kernel) = self.kernel.get() {
            notify(kernel, Notice::Attributes(id));
        }
    }
}
