//! Requests that must come after what programs have written to mappings.
//!
//! The kernel says nothing of a mapping, and sends its pages when it likes. All that is known is which files are
//! open with `O_RDWR`, as a mapping needs them to be.

use std::collections::HashMap;
use std::io::Result;
use std::sync::Arc;

use fuser::{FileHandle, INodeNo, OpenAccMode, OpenFlags};
use parking_lot::Mutex;

use super::answer::attempt;
use super::background::Job;
use super::reply::Reply;
use super::server::Server;
use crate::Layer;
use crate::tree::{NodeId, Tree};

/// The handles that a mapping may be written through.
#[derive(Default)]
pub(super) struct Mappings(Mutex<HashMap<NodeId, Vec<FileHandle>>>);

pub(super) fn can_map(flags: OpenFlags) -> bool {
    flags.acc_mode() == OpenAccMode::O_RDWR
}

impl Mappings {
    pub(super) fn opened(&self, file: NodeId, handle: FileHandle, flags: OpenFlags) {
        if can_map(flags) {
            self.0.lock().entry(file).or_default().push(handle);
        }
    }

    pub(super) fn closed(&self, file: NodeId, handle: FileHandle) {
        let mut files = self.0.lock();
        let Some(handles) = files.get_mut(&file) else { return };
        handles.retain(|&other| other != handle);
        if handles.is_empty() {
            files.remove(&file);
        }
    }

    pub(super) fn files(&self) -> Vec<NodeId> {
        self.0.lock().keys().copied().collect()
    }

    pub(super) fn has(&self, file: NodeId) -> bool {
        self.0.lock().contains_key(&file)
    }
}

impl<L: Layer> Server<L> {
    /// Replies with the result of `operation`, which runs once the file's dirty pages have been stored.
    pub(super) fn after_mappings<T>(
        &self,
        file: NodeId,
        reply: impl Reply<T> + Send + 'static,
        operation: impl FnOnce(&Tree<L>) -> Result<T> + Send + 'static,
    ) {
        let (tree, door) = (Arc::clone(&self.tree), Arc::clone(&self.door));
        // The view may have been locked while the request waited.
        let admitted = move |tree: &Tree<L>| door.enter(true).and_then(|_inside| operation(tree));
        let run = move || reply.send(attempt(&tree, INodeNo(file.0), || admitted(&tree)));
        if self.mappings.has(file) {
            // Sending fails only once the mount is gone.
            let _ = self.flushes.send(Job::Flush(file, Box::new(run)));
        } else {
            run();
        }
    }
}
