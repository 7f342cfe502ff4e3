//! An open file, and the calls into the layer on its contents.

mod backing;
mod known_size;
mod shadow;
mod shared;

use std::io::Result;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;

pub(super) use self::backing::BackingFile;
pub(super) use self::known_size::KnownSize;
pub(super) use self::shadow::{Gaps, Shadow};
#[cfg(feature = "internal")]
pub use self::shared::LEASE_BYTE;
pub(crate) use self::shared::{FileLock, LockRange};
pub(super) use self::shared::{SharedContext, SharedFile};
use super::layer_slot::{LayerSlot, catch_layer_panic};
use super::{AccessMode, Atime, HandleId};
use crate::layer::read_fully;
use crate::{Layer, LowerFile};

/// What all handles of a node have in common. A tree has only one of the two kinds.
pub(crate) enum OpenFile<L: Layer> {
    /// All handles use one descriptor, and writes go straight through.
    Watched(WatchedFile<L>),
    /// Each handle has a descriptor of its own, and writes are made under a lease. The newest descriptor is here too, and
    /// serves only to reach the inode.
    Shared(Arc<SharedFile<L>>, Arc<BackingFile>),
}

pub(crate) struct WatchedFile<L: Layer> {
    pub(crate) backing: BackingFile,
    /// That of `backing`.
    pub(crate) access: AccessMode,
    /// Each call into the layer holds this, for writing if it must have the file to itself. Second in the lock order.
    pub(crate) layer_state: Arc<RwLock<L::File>>,
    /// There is one while the file has writers. It changes with the file, under `layer_state`. A leaf lock.
    pub(crate) shadow: Mutex<Option<Shadow>>,
    /// Whether the kernel was handed the contents, and the access time has yet to show that.
    pub(crate) owes_atime: AtomicBool,
}

/// What a call does to a file's contents.
#[derive(Clone, Copy)]
pub(crate) enum ContentChange<'a> {
    /// It puts these bytes at this offset.
    Write(&'a [u8], u64),
    Resize(u64),
    Punch(&'a Range<u64>),
    /// It depends on the file's size, so no other call may use the file meanwhile.
    Exclusive,
}

impl<L: Layer> OpenFile<L> {
    pub(super) fn as_watched(&self) -> Option<&WatchedFile<L>> {
        if let Self::Watched(file) = self { Some(file) } else { None }
    }

    pub(super) fn as_shared(&self) -> Option<&Arc<SharedFile<L>>> {
        if let Self::Shared(file, _) = self { Some(file) } else { None }
    }

    pub(super) fn backing(&self) -> &BackingFile {
        match self {
            Self::Watched(file) => &file.backing,
            Self::Shared(_, newest) => newest,
        }
    }

    pub(super) fn fd(&self) -> Arc<OwnedFd> {
        self.backing().file.shared_fd()
    }

    /// Holds for what is read for `handle` from now on, and for whoever shares its descriptor.
    pub(super) fn set_atime(&self, handle: HandleId, atime: Atime) {
        match self {
            Self::Watched(file) => file.backing.set_atime(atime),
            Self::Shared(file, _) => file.set_atime(handle, atime),
        }
    }

    pub(super) fn read(
        &self,
        slot: &LayerSlot<L>,
        handle: Option<HandleId>,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let mut read = |layer: &L, state: &L::File, below: &dyn LowerFile| {
            read_fully(layer, state, below, buffer, offset)
        };
        match (self.inspect(slot, handle, &mut read), self) {
            (Err(error), Self::Shared(file, _))
                if Errno::from_io_error(&error).is_none_or(|it| it == Errno::IO) =>
            {
                slot.call(|layer| file.read_again(handle, |state, below| read(layer, state, below)))
            }
            (result, _) => result,
        }
    }

    /// Makes a call that leaves the contents as they are.
    pub(super) fn inspect<T>(
        &self,
        slot: &LayerSlot<L>,
        handle: Option<HandleId>,
        call: impl FnOnce(&L, &L::File, &dyn LowerFile) -> Result<T>,
    ) -> Result<T> {
        self.with_layer(slot, |layer| match self {
            Self::Watched(file) => call(layer, &file.layer_state.read(), &file.backing),
            Self::Shared(file, _) => file.inspect(handle, |state, below| call(layer, state, below)),
        })
    }

    pub(super) fn change(
        &self,
        slot: &LayerSlot<L>,
        handle: Option<HandleId>,
        change: ContentChange<'_>,
        call: impl FnOnce(&L, &L::File, &dyn LowerFile) -> Result<()>,
    ) -> Result<()> {
        self.with_layer(slot, |layer| match self {
            Self::Watched(file) => {
                let apply = |state: &L::File| {
                    let result = call(layer, state, &file.backing);
                    file.update_shadow(layer, Some(change).filter(|_| result.is_ok()));
                    result
                };
                if matches!(change, ContentChange::Exclusive) || !layer.writes_in_parallel() {
                    apply(&file.layer_state.write())
                } else {
                    apply(&file.layer_state.read())
                }
            }
            Self::Shared(file, _) => file.change(handle, |state, below| call(layer, state, below)),
        })
    }

    pub(super) fn sync(&self, slot: &LayerSlot<L>, handle: Option<HandleId>, data_only: bool) -> Result<()> {
        let result = self.inspect(slot, handle, |layer, state, below| layer.sync(state, below, data_only));
        self.as_shared().map_or(Ok(()), |file| file.note_synced(handle)).and(result)
    }

    /// Runs `work` while no call into the layer uses the file, and nothing is buffered.
    pub(super) fn exclusively<T>(&self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Watched(file) => {
                let _exclusive = file.layer_state.write();
                work()
            }
            Self::Shared(file, _) => file.without_lease(work),
        }
    }

    pub(super) fn forget_layer_state(&self) {
        match self {
            Self::Watched(file) => *file.layer_state.write() = L::File::default(),
            Self::Shared(file, _) => file.end_lease(),
        }
    }

    pub(super) fn drop_shadow(&self) {
        self.as_watched().iter().for_each(|file| *file.shadow.lock() = None);
    }

    /// A panic may leave the layer's state half changed, or a lock in it poisoned.
    fn with_layer<T>(&self, slot: &LayerSlot<L>, call: impl FnOnce(&L) -> Result<T>) -> Result<T> {
        catch_layer_panic(|| call(&*slot.get()?), || self.forget_layer_state())
    }
}

impl<L: Layer> WatchedFile<L> {
    /// `done` is `None` for a change that failed.
    fn update_shadow(&self, layer: &L, done: Option<ContentChange<'_>>) {
        let is_unknown = matches!(done, None | Some(ContentChange::Exclusive));
        let size = is_unknown.then(|| self.backing.size().ok()).flatten().map(|size| layer.clear_size(size));
        let Some(shadow) = &mut *self.shadow.lock() else { return };
        match done {
            Some(ContentChange::Write(data, offset)) => shadow.write(data, offset),
            Some(ContentChange::Resize(size)) => shadow.set_size(size),
            Some(ContentChange::Punch(range)) => shadow.erase(range.clone()),
            Some(ContentChange::Exclusive) | None => size.into_iter().for_each(|size| shadow.set_size(size)),
        }
    }
}
