//! Counts a node's handles. It has an open file exactly while it has any.

use std::sync::Arc;

use crate::Layer;
use crate::tree::ids::HandleId;
use crate::tree::open_file::OpenFile;

pub(crate) struct Opens<L: Layer> {
    file: Option<Arc<OpenFile<L>>>,
    handles: u32,
    writers: u32,
}

impl<L: Layer> Opens<L> {
    pub(super) fn new() -> Self {
        Self { file: None, handles: 0, writers: 0 }
    }

    pub(crate) fn file(&self) -> Option<&Arc<OpenFile<L>>> {
        self.file.as_ref()
    }

    pub(crate) fn handles(&self) -> u32 {
        self.handles
    }

    pub(crate) fn writers(&self) -> u32 {
        self.writers
    }

    pub(crate) fn has_writers(&self) -> bool {
        self.writers > 0
    }

    /// All handles use `file` from now on. Returns the open file before it.
    pub(crate) fn add(&mut self, handle: HandleId, file: Arc<OpenFile<L>>) -> Option<Arc<OpenFile<L>>> {
        self.handles += 1;
        self.writers += u32::from(handle.is_writer());
        self.file.replace(file)
    }

    /// Returns the open file if this was its last handle.
    pub(crate) fn remove(&mut self, handle: HandleId) -> Option<Arc<OpenFile<L>>> {
        self.handles = self.handles.saturating_sub(1);
        self.writers = self.writers.saturating_sub(handle.is_writer().into());
        if handle.is_writer() && self.writers == 0 {
            self.file.iter().for_each(|file| file.drop_shadow());
        }
        self.file.take_if(|_| self.handles == 0)
    }
}
