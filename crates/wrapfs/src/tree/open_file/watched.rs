//! An open file in watched mode: all handles share one descriptor and one state of the layer's.

use std::io::Result;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::ContentChange;
use super::backing::BackingFile;
use super::shadow::Shadow;
use crate::tree::AccessMode;
use crate::{Layer, LowerFile};

pub(crate) struct WatchedFile<L: Layer> {
    pub(crate) backing: BackingFile,
    /// That of `backing`.
    pub(crate) access: AccessMode,
    /// Each call into the layer holds this, for writing if it must have the file to itself. Second in the lock order.
    pub(crate) layer_state: Arc<RwLock<L::File>>,
    /// There is one while the file has writers. It changes with the file, under `layer_state`. A leaf lock.
    pub(crate) shadow: Mutex<Option<Shadow>>,
}

impl<L: Layer> WatchedFile<L> {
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
