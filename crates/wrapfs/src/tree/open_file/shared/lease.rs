//! A stretch of time in which only one handle, on one machine, changes a file.
//!
//! Locking, revalidating, publishing and unlocking cost a round trip each. So a lease outlasts its first change, and those
//! that follow closely cost no more than they would without a layer.

use std::io::Result;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lowerfs::locks::LockKind;

use super::handle::SharedHandle;
use super::lease_lock::LeaseLock;
use super::write_buffer::WriteBuffer;
use crate::{Layer, LowerFile};

/// A lease expires after this long without a change.
const IDLE_TIMEOUT: Duration = Duration::from_millis(100);
/// It expires after this long in any case, so that other machines can get one.
const MAX_LEASE_TIME: Duration = Duration::from_secs(5);

/// Dropping it publishes its writes, and then unlocks.
pub(super) struct WriteLease<L: Layer> {
    handle: Arc<SharedHandle>,
    layer_state: L::File,
    buffer: WriteBuffer,
    pub(super) began: Instant,
    last_change: Instant,
    is_published: bool,
    /// After a later write error, what the lease knows of the file may not be what the server has.
    error_sample: u64,
    /// This must be the last field, so that it is dropped last.
    lock: LeaseLock,
}

impl<L: Layer> WriteLease<L> {
    pub(super) fn acquire(handle: &Arc<SharedHandle>) -> Result<Self> {
        let lock = handle.lock(LockKind::Write)?;
        Ok(Self::new(handle, handle.revalidate()?, lock))
    }

    /// For a file that a program has created with `O_EXCL` this instant, as `tar`, `cp` and `git` do. No
    /// other machine can have finished a write to it, so the first one here need not wait for the lock.
    pub(super) fn of_untouched_file(handle: &Arc<SharedHandle>) -> Result<Self> {
        Ok(Self::new(handle, 0, LeaseLock::request(&handle.backing.file)?))
    }

    fn new(handle: &Arc<SharedHandle>, size: u64, lock: LeaseLock) -> Self {
        Self {
            handle: Arc::clone(handle),
            layer_state: L::File::default(),
            buffer: WriteBuffer::new(Arc::clone(&handle.backing), handle.id, size),
            began: Instant::now(),
            last_change: Instant::now(),
            is_published: true,
            error_sample: handle.backing.errors.sample(),
            lock,
        }
    }

    pub(super) fn continues_for(&mut self, handle: &Arc<SharedHandle>) -> bool {
        self.is_of(handle) && !self.has_expired() && !self.lock.was_refused()
    }

    pub(super) fn is_of(&self, handle: &Arc<SharedHandle>) -> bool {
        Arc::ptr_eq(&self.handle, handle)
    }

    /// The stored size, unless a failure has left it unknown.
    pub(super) fn size(&self) -> Option<u64> {
        self.buffer.known_size()
    }

    pub(super) fn has_expired(&self) -> bool {
        self.handle.backing.errors.since(self.error_sample).is_some()
            || self.last_change.elapsed() > IDLE_TIMEOUT
            || self.began.elapsed() > MAX_LEASE_TIME
    }

    pub(super) fn inspect<T>(&self, call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<T>) -> Result<T> {
        call(&self.layer_state, &self.buffer)
    }

    pub(super) fn change(&mut self, call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<()>) -> Result<()> {
        self.handle.is_unsynced.store(true, Relaxed);
        self.is_published = false;
        self.buffer.may_buffer = self.handle.context.may_buffer(&self.handle.backing.file);
        let result = self.inspect(call);
        self.last_change = Instant::now();
        result
    }

    /// Hands the storage's client what is buffered. The buffer records a failure.
    pub(super) fn send(&self) {
        let _ = self.buffer.send();
    }

    /// Returns once the server has the writes. A failure is recorded, for `close`, `fsync` or the next write to report.
    pub(super) fn publish(&mut self) {
        if !std::mem::replace(&mut self.is_published, true)
            && self.buffer.send().is_ok()
            && let Err(error) = self.handle.publish()
        {
            self.handle.record_loss(&error);
        }
    }
}

impl<L: Layer> Drop for WriteLease<L> {
    fn drop(&mut self) {
        self.publish();
    }
}
