//! Takes the layer out of a tree that stays mounted, and puts another in its place.

use std::io::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;

use super::{NodeId, Tree};
use crate::Layer;

pub(super) struct Slot<L> {
    layer: RwLock<Option<Arc<L>>>,
    /// Whether the layer was wanted while it was away, so that a change may have gone unnoticed.
    missed: AtomicBool,
}

impl<L> Slot<L> {
    pub(super) fn new(layer: Option<L>) -> Self {
        Self { layer: RwLock::new(layer.map(Arc::new)), missed: AtomicBool::new(false) }
    }

    /// To be held for one call.
    pub(super) fn get(&self) -> Result<Arc<L>> {
        let layer = self.layer.read();
        layer.clone().ok_or_else(|| {
            self.missed.store(true, Ordering::Relaxed);
            rustix::io::Errno::NOKEY.into()
        })
    }
}

impl<L: Layer> Tree<L> {
    /// Returns once the layer, all of its state and all shadows have been dropped. Whatever needs it then fails
    /// with `ENOKEY`.
    pub(crate) fn withdraw_layer(&self) {
        // What cannot be kept now is tried again by the sync that follows, which reports it.
        let _ = self.keep_all_displaced();
        let layer = self.layer.layer.write().take();
        while layer.as_ref().is_some_and(|layer| Arc::strong_count(layer) > 1) {
            std::thread::sleep(Duration::from_millis(1));
        }
        drop(layer);
        for node in self.node_ids().into_iter().filter_map(|id| self.table.lock().get(id)) {
            node.forget_folder_state();
            self.forget_layer_state(&node);
            node.open_file().iter().for_each(|open| *open.shadow.lock() = None);
        }
    }

    /// `layer` must store everything as the one before it did.
    pub(crate) fn restore_layer(&self, layer: L) {
        *self.layer.layer.write() = Some(Arc::new(layer));
        if self.layer.missed.swap(false, Ordering::Relaxed) && !self.is_shared() {
            self.distrust_everything();
        }
        for node in self.open_for_writing().into_iter().filter_map(|id| self.node(id).ok()) {
            if let Ok(status) = self.status(&node) {
                self.begin_shadow(&node, status.size);
            }
        }
    }

    /// Retired nodes too.
    pub(crate) fn node_ids(&self) -> Vec<NodeId> {
        self.table.lock().ids()
    }
}
