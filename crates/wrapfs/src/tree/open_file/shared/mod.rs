//! An open file in shared mode, which other machines may use at the same time.
//!
//! Each handle has a lower descriptor of its own, since opening is what makes network storage revalidate its caches, and an
//! older descriptor may have died with its connection. Changes are made under a [lease](lease::WriteLease), during which no
//! other machine makes any.

mod context;
mod handle;
mod lease;
mod lease_lock;
mod lock_layout;
mod lock_table;
mod locks;
mod write_buffer;

use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;
use lowerfs::remote;
use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;

pub(crate) use self::context::SharedContext;
use self::handle::SharedHandle;
use self::lease::WriteLease;
#[cfg(feature = "internal")]
pub use self::lock_layout::LEASE_BYTE;
pub(crate) use self::lock_table::{FileLock, LockRange};
use self::locks::FileLocks;
use super::backing::BackingFile;
use crate::tree::{AccessMode, Atime, HandleId};
use crate::{Layer, LowerFile};

/// The longest that a file [counts as untouched](SharedFile::note_created_exclusively).
const UNTOUCHED_TIME: Duration = Duration::from_millis(2);
/// The rest of another machine's write arrives within this time. The storage does not report when.
const GROWTH_PAUSE: Duration = Duration::from_millis(50);
/// How long a read goes on trying while the file grows.
const GROWTH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the timer waits to end a lease. The thread that has the file may be waiting for another machine, and this
/// machine's other leases must still end meanwhile.
const EXPIRY_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct SharedFile<L: Layer> {
    /// The oldest is first. A handle's known size is locked under this.
    handles: Mutex<Vec<Arc<SharedHandle>>>,
    /// Each call into the layer holds this, for writing if it changes the file. Second in the lock order.
    lease: RwLock<Option<WriteLease<L>>>,
    locks: FileLocks,
    /// Until then no other machine can have written to the file. The first change or lock clears it.
    untouched_until: Mutex<Option<Instant>>,
    context: Arc<SharedContext>,
}

impl<L: Layer> SharedFile<L> {
    pub(crate) fn new(context: Arc<SharedContext>) -> Self {
        let (handles, lease, locks, untouched_until) = Default::default();
        Self { handles, lease, locks, untouched_until, context }
    }

    /// `access` is that of `backing`, and `size` the stored size at its opening.
    pub(crate) fn add_handle(&self, id: HandleId, backing: Arc<BackingFile>, access: AccessMode, size: u64) {
        let (opened, known_size, context) =
            (Instant::now(), Mutex::new(Some(size)), Arc::clone(&self.context));
        let handle =
            SharedHandle { id, backing, access, opened, known_size, is_unsynced: false.into(), context };
        self.handles.lock().push(Arc::new(handle));
    }

    /// Ends a handle, with its lease and its locks.
    pub(crate) fn remove_handle(&self, id: HandleId) {
        let Ok(handle) = self.handle(Some(id)) else { return };
        if handle.may_write() {
            self.lease.write().take_if(|lease| lease.is_of(&handle));
        }
        self.release_locks_of(id);
        // The next handle may have the same ID.
        let _ = handle.take_write_error();
        self.handles.lock().retain(|it| !Arc::ptr_eq(it, &handle));
    }

    /// Whether the handle has changed the file since its last `fsync`.
    pub(crate) fn is_unsynced(&self, id: HandleId) -> bool {
        self.handle(Some(id)).is_ok_and(|handle| handle.is_unsynced.load(Relaxed))
    }

    /// Notes that the file has just been created with `O_EXCL`.
    ///
    /// Creating it `took` a round trip or two, and another machine needs three before it can write. So for half that time,
    /// a first write need not wait for the lease lock.
    pub(crate) fn note_created_exclusively(&self, took: Duration) {
        *self.untouched_until.lock() = Some(Instant::now() + UNTOUCHED_TIME.min(took / 2));
    }

    /// Hands the storage's client the writes that are buffered.
    pub(crate) fn send_buffered(&self) {
        self.lease.read().iter().for_each(WriteLease::send);
    }

    /// Lets other machines see what was written through the handle, and releases the record locks of `lock_owner`.
    pub(crate) fn flush(&self, id: HandleId, lock_owner: u64) -> Result<()> {
        let handle = self.handle(Some(id))?;
        if handle.may_write()
            && let Some(lease) = self.lease.write().as_mut().filter(|lease| lease.is_of(&handle))
        {
            lease.publish();
        }
        // `close` does not report a failure to unlock.
        let _ = self.unlock(lock_owner, LockRange::of_records(0..=i64::MAX as u64));
        Ok(())
    }

    /// Makes all that was written through open handles durable, or records its loss.
    pub(crate) fn sync_writers(&self) {
        self.end_lease();
        let handles = self.handles.lock().clone();
        for handle in handles.iter().filter(|handle| handle.may_write()) {
            let _ = handle.backing.sync(false).inspect_err(|error| handle.record_loss(error));
        }
    }

    /// `fsync` reports any loss, so the next write need not.
    pub(super) fn note_synced(&self, id: Option<HandleId>) -> Result<()> {
        let handle = self.handle(id)?;
        handle.is_unsynced.store(false, Relaxed);
        let _ = handle.take_write_error();
        Ok(())
    }

    /// Without the lease, nothing that the layer has learned is trusted in the next call.
    pub(super) fn inspect<T>(
        &self,
        id: Option<HandleId>,
        call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<T>,
    ) -> Result<T> {
        let handle = self.handle(id)?;
        match &*self.lease.read() {
            Some(lease) if lease.is_of(&handle) => lease.inspect(call),
            other => {
                other.iter().for_each(WriteLease::send);
                call(&L::File::default(), &*handle.backing)
            }
        }
    }

    pub(super) fn set_atime(&self, id: HandleId, atime: Atime) {
        self.handle(Some(id)).iter().for_each(|handle| handle.backing.set_atime(atime));
    }

    /// Repeats a read that has failed. It may have met half of another machine's change, or a cache that was half out of
    /// date. The lease lock and a refresh rule out both. Where locks do not cross machines, the read is repeated for as long
    /// as the file's size keeps changing.
    pub(super) fn read_again<T>(
        &self,
        id: Option<HandleId>,
        mut read: impl FnMut(&L::File, &dyn LowerFile) -> Result<T>,
    ) -> Result<T> {
        let handle = self.handle(id)?;
        let backing = &*handle.backing;
        self.without_lease(|| {
            let _lock = handle.lock(LockKind::Read)?;
            let fresh_size = || {
                remote::revalidate(backing.as_fd());
                remote::refresh(backing.as_fd())
            };
            let (mut size, began) = (fresh_size()?, Instant::now());
            loop {
                let result = read(&L::File::default(), backing);
                if result.is_ok() || !backing.file.is_remote() || began.elapsed() > GROWTH_TIMEOUT {
                    return result;
                }
                std::thread::sleep(GROWTH_PAUSE);
                if std::mem::replace(&mut size, fresh_size()?) == size {
                    return result;
                }
            }
        })
    }

    pub(super) fn change(
        self: &Arc<Self>,
        id: Option<HandleId>,
        call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<()>,
    ) -> Result<()> {
        let handle = self.handle(id)?;
        let mut slot = self.lease.write();
        slot.take_if(|lease| !lease.continues_for(&handle));
        handle.take_write_error()?;
        let is_untouched = self.untouched_until.lock().take().is_some_and(|until| Instant::now() < until);
        // While it is out of the slot, an error or a panic ends the lease, since what it knows may then be wrong.
        let (mut lease, is_new) = match slot.take() {
            Some(lease) => (lease, false),
            None if is_untouched => (WriteLease::of_untouched_file(&handle)?, true),
            None => (WriteLease::acquire(&handle)?, true),
        };
        let size_before = lease.size();
        let result = lease.change(call);
        // Handles that agreed on the size are taken to be of one file.
        let size = lease.size();
        for other in self.handles.lock().iter() {
            let mut known = other.known_size.lock();
            if Arc::ptr_eq(other, &handle) || *known == size_before {
                *known = size;
            }
        }
        result?;
        if is_new {
            let (file, began) = (Arc::downgrade(self), lease.began);
            self.context.repeat(move || file.upgrade().is_some_and(|file| file.tick_lease(began)));
        }
        *slot = Some(lease);
        Ok(())
    }

    pub(super) fn end_lease(&self) {
        self.without_lease(|| ());
    }

    /// Ends the lease, and lets no call use the file until `work` returns.
    pub(super) fn without_lease<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut lease = self.lease.write();
        *lease = None;
        work()
    }

    /// Ends the lease that began then if it has expired, and else sends its writes. Returns whether it may still exist.
    fn tick_lease(&self, began: Instant) -> bool {
        let Some(slot) = self.lease.try_read() else { return true };
        match slot.as_ref().filter(|lease| lease.began == began) {
            Some(lease) if lease.has_expired() => drop(slot),
            lease => return lease.inspect(|lease| lease.send()).is_some(),
        }
        if let Some(mut slot) = self.lease.try_write_for(EXPIRY_TIMEOUT) {
            slot.take_if(|lease| lease.has_expired());
        }
        true
    }

    /// Without an ID, this gives the newest handle that may write, or else the newest.
    fn handle(&self, id: Option<HandleId>) -> Result<Arc<SharedHandle>> {
        let handles = self.handles.lock();
        let fitting = handles.iter().filter(|it| id.is_none_or(|id| it.id == id));
        Ok(fitting.max_by_key(|it| it.may_write()).cloned().ok_or(Errno::BADF)?)
    }
}
