//! The operations on names: looking them up, listing, creating, renaming and removing them.

mod create;
mod litter;
mod lookup;
mod readdir;
mod reaper;
mod remove;

use std::io::Result;
use std::sync::Arc;
use std::time::Instant;

use lowerfs::{Widening, inode};

pub(crate) use self::create::NewNode;
pub(crate) use self::readdir::{DirStream, ListedEntry, ListingDetail};
use self::reaper::Reaper;
use super::attributes::Attributes;
use super::coherence::Coherence;
use super::files::Files;
use super::ids::NodeId;
use super::superblock::Superblock;
use crate::Layer;

pub(crate) struct Directories<L: Layer> {
    sb: Arc<Superblock<L>>,
    coherence: Arc<dyn Coherence<L>>,
    files: Arc<Files<L>>,
    attributes: Arc<Attributes<L>>,
    reaper: Reaper,
}

impl<L: Layer> Directories<L> {
    pub(super) fn new(
        sb: Arc<Superblock<L>>,
        coherence: Arc<dyn Coherence<L>>,
        files: Arc<Files<L>>,
        attributes: Arc<Attributes<L>>,
    ) -> Result<Self> {
        Ok(Self { sb, coherence, files, attributes, reaper: Reaper::start()? })
    }

    pub(crate) fn is_watched(&self, dir: NodeId) -> bool {
        self.sb.inodes.get(dir).is_some_and(|node| node.is_watched())
    }

    /// Must precede a lookup in `dir` for a thread that was answered with `ESTALE` at `stale_at`. The kernel then follows the
    /// path again, but only once. So that attempt must see the present entry, which must stay within reach if it is deleted.
    pub(crate) fn note_retry(&self, dir: NodeId, stale_at: Instant) {
        if let Some(state) = self.sb.inodes.get(dir).as_ref().and_then(|node| node.dir()) {
            state.note_retry(stale_at);
        }
    }

    pub(crate) fn sync(&self, dir: NodeId) -> Result<()> {
        Ok(inode::sync_dir(self.sb.resolver.fd(&self.sb.inodes.live(dir)?)?, Widening::Always)?)
    }
}
