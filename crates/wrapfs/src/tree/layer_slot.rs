//! Holds the layer, which can be taken out of a tree that stays mounted.
//!
//! Every call into the layer goes through [`catch_layer_panic`], so that whatever it does ends as an ordinary error, on whose
//! path lookups and handles are given back.

use std::io::{Error, ErrorKind, Result};
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{RwLock, RwLockReadGuard};
use rustix::io::Errno;

/// The kernel drops a reply with a larger `errno`, and the program would wait for ever.
const MAX_ERRNO: i32 = 511;

pub(crate) struct LayerSlot<L> {
    /// Each call holds this for reading. Those locks nest, and a waiting writer does not block them, so it has no place in
    /// the lock order. It is boxed so that moving it out leaves no copy of a key behind.
    layer: RwLock<Option<Box<L>>>,
    /// Refuses new calls, so that those under way come to an end.
    is_withdrawn: AtomicBool,
    /// Whether the layer was wanted while it was away, so that a change from outside may have gone unnoticed.
    was_missed: AtomicBool,
}

impl<L> LayerSlot<L> {
    pub(super) fn new(layer: Option<L>) -> Self {
        Self { layer: RwLock::new(layer.map(Box::new)), is_withdrawn: false.into(), was_missed: false.into() }
    }

    /// The layer, for the length of one call. Fails with `ENOKEY` while it is withdrawn.
    pub(crate) fn get(&self) -> Result<impl Deref<Target = L>> {
        let slot = self.layer.read_recursive();
        RwLockReadGuard::try_map(slot, |layer| layer.as_deref().filter(|_| !self.is_withdrawn.load(Relaxed)))
            .map_err(|_still_locked| {
                self.was_missed.store(true, Relaxed);
                Errno::NOKEY.into()
            })
    }

    /// Makes a call that takes none of the layer's state.
    pub(crate) fn call<T>(&self, call: impl FnOnce(&L) -> Result<T>) -> Result<T> {
        catch_layer_panic(|| call(&*self.get()?), || ())
    }

    /// Waits for the calls that are under way, and drops the layer.
    pub(super) fn withdraw(&self) {
        self.is_withdrawn.store(true, Relaxed);
        let layer = self.layer.write().take();
        drop(layer);
    }

    /// Returns whether the layer was wanted while it was away.
    pub(super) fn restore(&self, layer: L) -> bool {
        let mut slot = self.layer.write();
        *slot = Some(Box::new(layer));
        self.is_withdrawn.store(false, Relaxed);
        self.was_missed.swap(false, Relaxed)
    }
}

/// `after_panic` runs once the locks that `call` took have been released.
pub(crate) fn catch_layer_panic<T>(
    call: impl FnOnce() -> Result<T>,
    after_panic: impl FnOnce(),
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(with_errno),
        Err(_) => {
            after_panic();
            Err(Error::other("the layer panicked"))
        }
    }
}

/// An error that is left without an `errno` is logged, and answered with `EIO`.
fn with_errno(error: Error) -> Error {
    let errno = match (error.raw_os_error(), error.kind()) {
        (Some(1..=MAX_ERRNO), _) => return error,
        (Some(code), _) => return Error::other(format!("the layer failed with {code}, which is no errno")),
        (None, ErrorKind::NotFound) => Errno::NOENT,
        (None, ErrorKind::PermissionDenied) => Errno::ACCESS,
        (None, ErrorKind::AlreadyExists) => Errno::EXIST,
        (None, ErrorKind::InvalidInput) => Errno::INVAL,
        (None, ErrorKind::InvalidFilename) => Errno::NAMETOOLONG,
        (None, ErrorKind::Unsupported) => Errno::NOTSUP,
        (None, ErrorKind::ReadOnlyFilesystem) => Errno::ROFS,
        (None, ErrorKind::StorageFull) => Errno::NOSPC,
        (None, ErrorKind::QuotaExceeded) => Errno::DQUOT,
        (None, ErrorKind::FileTooLarge) => Errno::FBIG,
        (None, _) => return error,
    };
    if let Some(message) = error.get_ref() {
        tracing::warn!("{message}");
    }
    errno.into()
}
