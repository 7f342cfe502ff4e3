//! What can be done to a mount from outside its requests: flushing it, locking it, and emptying its caches.
//!
//! All of it waits for the kernel, which waits for requests. So no thread that serves those may call it.

use std::fs::File;
use std::io::Result;
use std::os::fd::AsFd;
use std::sync::Arc;

use fuser::{INodeNo, Notifier};
use lowerfs::storage;

use super::background::notify;
use super::barrier::Barrier;
use super::door::Door;
use super::gate::Passes;
use super::lower_path::{LowerPath, LowerState};
use super::mappings::Mappings;
use super::meter::{Meter, Reading};
use super::pace::Pace;
use super::place::Place;
use super::usage::{Pauses, Usage};
use crate::Layer;
use crate::tree::{KnownName, Lost, NodeId, Notice, Tree};
use crate::watch::Coverage;

/// The controls that do not depend on the layer's type.
pub trait Controls: Send + Sync {
    /// Stores what programs have written, drops the kernel's caches, and drops the layer. The view
    /// then answers `ENOKEY`.
    fn lock(&self);

    /// Has the kernel send what programs have written to mappings.
    fn flush(&self);

    /// Syncs the lower file system.
    fn sync_lower(&self) -> Result<()>;

    /// The writes that have been lost since the mount.
    fn losses(&self) -> Option<Lost>;

    /// The same, if there has been one since the last call.
    fn take_new_losses(&self) -> Option<Lost>;

    /// Whether any file is open for writing.
    fn has_writers(&self) -> bool;

    /// To be called when a [`Pass`](super::gate::Pass) has lost a right.
    fn enforce_passes(&self);

    /// Since the mount, or since it was last unlocked.
    fn pauses(&self) -> Pauses;

    /// The requests since the mount.
    fn requests(&self) -> Vec<Reading>;

    /// Where changes from outside are heard of.
    fn coverage(&self) -> Coverage;

    /// Whether the view has stopped because its lower folder was deleted or replaced.
    fn lower_state(&self) -> LowerState;

    /// Refuses requests for good, detaches the view, and stores what programs have written.
    fn end(&self) -> Result<()>;
}

/// A mount's [`Controls`].
pub struct Served<L: Layer> {
    pub(super) tree: Arc<Tree<L>>,
    pub(super) door: Arc<Door>,
    pub(super) passes: Arc<Passes>,
    pub(super) usage: Arc<Usage>,
    pub(super) pace: Arc<Pace>,
    pub(super) barrier: Arc<Barrier>,
    pub(super) mappings: Arc<Mappings>,
    pub(super) meter: Arc<Meter>,
    pub(super) kernel: Notifier,
    pub(super) place: Place,
    pub(super) lower_path: Arc<LowerPath>,
    pub(super) read_only: bool,
}

impl<L: Layer> Served<L> {
    /// Undoes [`Controls::lock`]. `layer` must store everything as the one before it did.
    pub fn unlock(&self, layer: L) {
        self.tree.restore_layer(layer);
        self.tree.set_haste(false);
        self.usage.restart();
        self.door.unlock();
    }

    /// Waits until the dirty pages of mappings have arrived. Without the open `view` they come one at a time.
    fn drain(&self, view: Option<&File>) {
        let files = self.mappings.files();
        if let Some(view) = view.filter(|_| !files.is_empty()) {
            // This sends them in large requests, and does not wait. What fails goes on the tree's record.
            let _ = storage::syncfs(view.as_fd());
        }
        files.iter().for_each(|&file| notify(&self.kernel, Notice::Contents(file)));
        self.barrier.wait(&files);
    }

    /// The kernel cannot be told to drop the names that lead nowhere. They are out of reach once
    /// their folder's attributes are gone.
    fn drop_names(&self, names: Vec<KnownName>) {
        for known in names {
            if known.may_be_in_use {
                // Dropping it would break `getcwd` there, even after the unlock.
                let _ = self.kernel.expire_entry(INodeNo(known.parent.0), &known.name);
            } else {
                let _ = self.kernel.inval_entry(INodeNo(known.parent.0), &known.name);
            }
        }
    }
}

impl<L: Layer> Controls for Served<L> {
    fn lock(&self) {
        let view = self.place.open();
        self.tree.set_haste(true);
        self.door.lock();
        notify(&self.kernel, Notice::Attributes(NodeId::ROOT));
        self.drain(view.as_ref());
        self.tree.node_ids().into_iter().for_each(|node| notify(&self.kernel, Notice::Contents(node)));
        let names = self.tree.all_known_names();
        // A mapping may have been written to since.
        self.drain(view.as_ref());
        self.tree.withdraw_layer();
        self.pace.await_wiped();
        // Last, since the kernel takes each folder's lock for this, which a stuck program can hold.
        self.drop_names(names);
    }

    fn flush(&self) {
        self.drain(self.place.open().as_ref());
    }

    fn sync_lower(&self) -> Result<()> {
        if self.read_only { Ok(()) } else { self.tree.sync_all() }
    }

    fn take_new_losses(&self) -> Option<Lost> {
        self.tree.take_new_losses()
    }

    fn losses(&self) -> Option<Lost> {
        self.tree.losses()
    }

    fn has_writers(&self) -> bool {
        !self.tree.open_for_writing().is_empty()
    }

    fn enforce_passes(&self) {
        for file in self.passes.void_files() {
            // The kernel then names the handle before each `read` that reaches the end.
            self.tree.make_volatile(file);
            notify(&self.kernel, Notice::Contents(file));
        }
    }

    fn pauses(&self) -> Pauses {
        self.usage.pauses()
    }

    fn requests(&self) -> Vec<Reading> {
        self.meter.readings()
    }

    fn coverage(&self) -> Coverage {
        self.tree.coverage()
    }

    fn lower_state(&self) -> LowerState {
        self.lower_path.state()
    }

    fn end(&self) -> Result<()> {
        let view = self.place.open();
        // Once the connection has ended, another view can have its device number.
        let detached = if self.pace.has_ended() { Ok(()) } else { self.place.detach() };
        self.tree.set_haste(true);
        self.door.end();
        self.drain(view.as_ref());
        detached
    }
}
