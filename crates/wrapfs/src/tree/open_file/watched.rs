//! An open file in watched mode: all handles share one descriptor and one state of the layer's.

use std::io::Result;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};

use super::ContentChange;
use super::backing::BackingFile;
use super::shadow::Shadow;
use crate::tree::ids::AccessMode;
use crate::{Layer, LowerFile};

pub(crate) struct WatchedFile<L: Layer> {
    backing: BackingFile,
    access: AccessMode,
    /// Each call into the layer holds this, for writing if it must have the file to itself. Second in the lock order.
    layer_state: Arc<RwLock<L::File>>,
    /// There is one while the file has writers. It changes with the file, under `layer_state`. A leaf lock.
    shadow: Mutex<Option<Shadow>>,
}

impl<L: Layer> WatchedFile<L> {
    /// If it replaces an `earlier` one that was only for reading, the two share the layer's state and its lock.
    pub(crate) fn new(backing: BackingFile, access: AccessMode, earlier: Option<&Self>) -> Self {
        let layer_state = earlier.map(|file| Arc::clone(&file.layer_state)).unwrap_or_default();
        Self { backing, access, layer_state, shadow: Mutex::default() }
    }

    pub(crate) fn allows(&self, access: AccessMode) -> bool {
        access <= self.access
    }

    pub(crate) fn backing(&self) -> &BackingFile {
        &self.backing
    }

    pub(crate) fn lock_exclusive(&self) -> RwLockWriteGuard<'_, L::File> {
        self.layer_state.write()
    }

    pub(crate) fn has_shadow(&self) -> bool {
        self.shadow.lock().is_some()
    }

    pub(crate) fn take_shadow(&self) -> Option<Shadow> {
        self.shadow.lock().take()
    }

    pub(crate) fn set_shadow(&self, shadow: Option<Shadow>) {
        *self.shadow.lock() = shadow;
    }

    /// Leaves a shadow that another writer's opening has made meanwhile.
    pub(crate) fn init_shadow(&self, shadow: impl FnOnce() -> Shadow) {
        self.shadow.lock().get_or_insert_with(shadow);
    }

    pub(super) fn inspect<T>(&self, call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<T>) -> Result<T> {
        call(&self.layer_state.read(), &self.backing)
    }

    pub(super) fn change(
        &self,
        layer: &L,
        change: ContentChange<'_>,
        call: impl FnOnce(&L::File, &dyn LowerFile) -> Result<()>,
    ) -> Result<()> {
        let apply = |state: &L::File| {
            let result = call(state, &self.backing);
            self.update_shadow(layer, Some(change).filter(|_| result.is_ok()));
            result
        };
        if matches!(change, ContentChange::Exclusive) || !layer.writes_in_parallel() {
            apply(&self.layer_state.write())
        } else {
            apply(&self.layer_state.read())
        }
    }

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
