//! The grouped names by which `fuse` calls the operations.

use std::io::Result;
use std::ops::Deref;
use std::time::Instant;

use super::{AttrChanges, NodeAttrs, NodeId, Tree};
use crate::Layer;

pub(crate) struct Grouped<'a, L: Layer>(&'a Tree<L>);

impl<L: Layer> Tree<L> {
    pub(crate) fn dirs(&self) -> Grouped<'_, L> {
        Grouped(self)
    }

    pub(crate) fn attributes(&self) -> Grouped<'_, L> {
        Grouped(self)
    }

    pub(crate) fn files(&self) -> &Self {
        self
    }
}

impl<L: Layer> Deref for Grouped<'_, L> {
    type Target = Tree<L>;

    fn deref(&self) -> &Tree<L> {
        self.0
    }
}

impl<L: Layer> Grouped<'_, L> {
    pub(crate) fn get(&self, id: NodeId) -> Result<NodeAttrs> {
        self.getattr(id)
    }

    pub(crate) fn set(&self, id: NodeId, changes: &AttrChanges) -> Result<NodeAttrs> {
        self.setattr(id, changes)
    }

    pub(crate) fn sync(&self, id: NodeId) -> Result<()> {
        self.sync_dir(id)
    }

    pub(crate) fn note_retry(&self, _: NodeId, _: Instant) {
        self.expect_retry();
    }
}
