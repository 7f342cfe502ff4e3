//! Finds the listings that the kernel would finish from old parts.
//!
//! It checks a cached listing against the folder only once that is complete, and only for a program at its start. So
//! a program that begins after a change could be served the rest from what another had read before it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::Tree;
use super::node::NodeId;
use crate::Layer;

const AT_REST: u8 = 0;
const HALF_LISTED: u8 = 1;
const CHANGED_SINCE: u8 = 2;

#[derive(Default)]
pub(super) struct Progress(AtomicU8);

impl Progress {
    pub(super) fn listed(&self, is_over: bool) {
        self.0.update(Relaxed, Relaxed, |state| if is_over { AT_REST } else { state.max(HALF_LISTED) });
    }

    pub(super) fn entry_came_or_went(&self) {
        let _ = self.0.compare_exchange(HALF_LISTED, CHANGED_SINCE, Relaxed, Relaxed);
    }
}

impl<L: Layer> Tree<L> {
    /// To be asked when a listing begins. If so, the kernel must drop what it has of the folder.
    pub(crate) fn has_outdated_part(&self, id: NodeId) -> bool {
        let take =
            |it: &Progress| it.0.compare_exchange(CHANGED_SINCE, HALF_LISTED, Relaxed, Relaxed).is_ok();
        !self.is_shared()
            && self.node(id).is_ok_and(|node| node.folder.as_ref().is_some_and(|part| take(&part.progress)))
    }
}
