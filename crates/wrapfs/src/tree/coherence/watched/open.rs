//! The steps of opening a file.

use std::cell::Cell;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lowerfs::{File, Status, Widening};

use super::Watched;
use crate::Layer;
use crate::layer::read_fully;
use crate::tree::coherence::Prefill;
use crate::tree::open_file::{BackingFile, KnownSize, Shadow, WatchedFile};
use crate::tree::{AccessMode, Atime, HandleId, Node, OpenFile};

/// No larger file is prefilled. The kernel would read this far ahead anyway.
const MAX_PREFILL: u64 = 128 << 10;

thread_local! {
    static PREFILL_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl<L: Layer> Watched<L> {
    /// What the first read of a new descriptor will most likely need, so that its flag need not be changed. Only a
    /// program's own reads may move the access time, and not those for a prefill or a shadow.
    pub(super) fn atime_at_open(&self, node: &Node<L>, handle: HandleId) -> Atime {
        let stored_size = node.lock().freshness.stamp().size();
        let is_small = || self.clear_size(stored_size).is_ok_and(|size| size <= MAX_PREFILL);
        let reads_by_itself = handle.is_writer() || (!node.first_open.state().done() && is_small());
        self.sb.resolver.atime.apply(if reads_by_itself { Atime::Keep } else { Atime::Update })
    }

    /// Adds a handle that uses the node's lower descriptor, or the `offered` one if the node has none that allows enough.
    /// Returns false if it would need one, and none is offered.
    pub(super) fn attach(
        &self,
        node: &Node<L>,
        handle: HandleId,
        offered: Option<(OwnedFd, (AccessMode, Atime))>,
    ) -> bool {
        // One that is not needed is closed here, outside the node's lock.
        let mut offered = offered.map(|(fd, (access, atime))| {
            let file = File::new(fd, Widening::Always).as_image(self.sb.holds_images);
            (BackingFile::new(file, self.sb.errors_of(node), atime), access)
        });
        self.sb.inodes.add_handle(node, handle, |open| match open.and_then(|open| open.as_watched()) {
            Some(earlier) if handle.access() <= earlier.access => open.cloned(),
            earlier => {
                let (backing, access) = offered.take()?;
                // Calls may still be under way on an earlier one that was only for reading, so the two share a lock.
                let layer_state = earlier.map(|file| Arc::clone(&file.layer_state)).unwrap_or_default();
                let file = WatchedFile {
                    backing,
                    access,
                    layer_state,
                    shadow: None.into(),
                    owes_atime: false.into(),
                };
                Some(Arc::new(OpenFile::Watched(file)))
            }
        })
    }

    /// Hands a small file to the kernel whole. That saves the READ, and the GETATTR for the atime that follows a READ.
    ///
    /// The kernel takes such contents without question, over dirty pages and past the size that it
    /// knows. So this may happen only at a node's first opening, when it has no pages, and every other
    /// opening must wait for it. Nothing changes a file without opening it.
    ///
    /// The program may yet set `O_NOATIME` with `fcntl`, as restic does. So the access time moves only when it closes the file.
    pub(super) fn prefill(&self, node: &Node<L>, status: &Status, prefill: Prefill<'_>) {
        self.prefetcher.note_first_read();
        let Ok(size @ 1..=MAX_PREFILL) = self.clear_size(status.size) else { return };
        let Ok(open) = node.readable_file() else { return };
        let mut buffer = PREFILL_BUFFER.take();
        buffer.resize(buffer.len().max(size as usize), 0);
        let contents = &mut buffer[..size as usize];
        open.backing().set_atime(Atime::Keep);
        let read = open.inspect(&self.sb.layer, None, |layer, state, file| {
            read_fully(layer, state, &KnownSize { file, size: status.size }, contents, 0)
        });
        // After a failure the kernel sends READs as usual, and gets the pages that can be had.
        if read.is_ok_and(|len| len == contents.len()) {
            prefill(contents);
            let is_due = self.sb.resolver.atime.is_due(status);
            open.as_watched().iter().for_each(|file| file.owes_atime.store(is_due, Relaxed));
        }
        PREFILL_BUFFER.set(buffer);
    }

    /// Must follow each opening for writing.
    pub(super) fn begin_shadow(&self, node: &Node<L>, stored_size: u64) {
        let open = node.open_file();
        let file = open.as_deref().and_then(OpenFile::as_watched);
        let Some(file) = file.filter(|file| file.shadow.lock().is_none()) else { return };
        let Ok(size) = self.clear_size(stored_size) else { return };
        let mut start = vec![0; Shadow::start_len(size)];
        // A damaged file can still be overwritten.
        let len = self.read_start(node, &mut start).unwrap_or(0);
        start.truncate(len);
        // Another writer's opening may have made one meanwhile.
        file.shadow.lock().get_or_insert_with(|| Shadow::new(size, start));
    }

    fn clear_size(&self, stored_size: u64) -> Result<u64> {
        self.sb.layer.call(|layer| Ok(layer.clear_size(stored_size)))
    }

    fn read_start(&self, node: &Node<L>, buffer: &mut [u8]) -> Result<usize> {
        let open = node.readable_file()?;
        if !buffer.is_empty() {
            open.backing().set_atime(Atime::Keep);
        }
        open.read(&self.sb.layer, None, buffer, 0)
    }
}
