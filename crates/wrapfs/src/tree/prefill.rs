//! Hands a small file to the kernel whole when it is first opened. That saves the request to read
//! it, and the one for the access time that a read makes the kernel ask for.
//!
//! The kernel takes such contents without question, over dirty pages and past the size that it
//! knows. So this happens only at a node's first opening, when it has no pages, and every other
//! opening waits for it. Nothing changes a file without opening it.

use std::cell::Cell;

use super::Tree;
use super::node::Node;
use crate::Layer;

/// The kernel would read this far ahead anyway.
const LARGEST: u64 = 128 << 10;

/// Puts a file's contents in the kernel's cache.
pub(crate) type Prefill<'a> = &'a dyn Fn(&[u8]);

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl<L: Layer> Tree<L> {
    /// Every opening must end with this.
    pub(super) fn opened(&self, node: &Node<L>, stored_size: u64, prefill: Option<Prefill<'_>>) {
        node.first_opening.call_once_force(|_| {
            let Some(prefill) = prefill.filter(|_| !self.is_shared()) else { return };
            self.scout.read();
            let Ok(size @ 1..=LARGEST) = self.ask(|layer| Ok(layer.clear_size(stored_size))) else { return };
            let mut buffer = BUFFER.take();
            buffer.resize(buffer.len().max(size as usize), 0);
            let contents = &mut buffer[..size as usize];
            // After a failure the kernel asks as usual, and gets the pages that can be had.
            if self.read(node.id, contents, 0).is_ok_and(|len| len == contents.len()) {
                prefill(contents);
            }
            BUFFER.set(buffer);
        });
    }
}
