//! What it takes to tell programs of changes from outside.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rustix::fs::FileType;
use rustix::io::Errno;

use crate::tree::coherence::{ChangeObserver, OutsideChange};
use crate::tree::{DirRef, Node, NodeId, Tree};
use crate::{Layer, StoredName};

/// A node that a name led to before a change from outside. Programs may still watch it, but none can use it any more.
#[derive(Clone, Copy)]
pub(crate) struct FormerNode {
    pub(crate) id: NodeId,
    pub(crate) generation: u32,
    pub(crate) kind: FileType,
    /// Whether its inode was changed in place, and so still has the name.
    pub(crate) has_name: bool,
}

impl<L: Layer> Tree<L> {
    /// Handles the reports of changes from outside, if there can be any, until `stop` becomes readable.
    pub(crate) fn follow_changes(&self, stop: BorrowedFd<'_>, report: &dyn Fn(OutsideChange)) -> Result<()> {
        self.coherence.follow_changes(
            stop,
            &ChangeObserver {
                reconnect: &|dir| _ = self.reconnect(dir, &|| self.sb.layer.get().map(drop)),
                report,
            },
        )
    }

    /// The clear names that lead from the root to a directory.
    pub(crate) fn path_of(&self, dir: NodeId) -> Result<Vec<OsString>> {
        let (mut node, mut path) = (self.sb.inodes.live(dir)?, Vec::new());
        while node.id != NodeId::ROOT {
            // Renames from outside can leave the remembered links in a circle.
            let link = node.lock().links.newest();
            let link = link.filter(|_| path.len() < self.sb.inodes.count()).ok_or(Errno::STALE)?;
            node = link.parent.ok_or(Errno::STALE)?;
            path.push(
                DirRef::open(&self.sb, Arc::clone(&node))?.clear_name(&link.name)?.ok_or(Errno::STALE)?,
            );
        }
        path.reverse();
        Ok(path)
    }

    /// The kind of an entry, if it exists, and whether a program has it open. This counts no lookup.
    pub(crate) fn peek(&self, dir: NodeId, name: &OsStr) -> Result<Option<(FileType, bool)>> {
        let (dir, stored) = DirRef::locate(&self.sb, dir, name)?;
        let is_open = |node: Arc<Node<L>>| node.lock().handles() > 0;
        Ok(dir.status_of(&stored)?.map(|it| (it.kind, self.sb.inodes.find(&it).is_some_and(is_open))))
    }

    /// The former nodes of each change, with a lookup counted for each. This takes time for every node that there is.
    pub(crate) fn former_nodes(&self, changes: &[OutsideChange]) -> Vec<Vec<FormerNode>> {
        let inodes = &self.sb.inodes;
        let mut by_name = HashMap::default();
        for (at, change) in changes.iter().enumerate() {
            by_name.extend(change.stored.iter().map(|stored| ((change.dir, stored), at)));
        }
        let dirs =
            HashSet::from_iter(changes.iter().filter_map(|it| Some(Arc::as_ptr(&inodes.get(it.dir)?))));
        let mut former = vec![Vec::new(); changes.len()];
        for node in inodes.all() {
            let links = node.lock().links.in_dirs(|dir| dirs.contains(&dir));
            for link in links {
                if let Some(dir) = link.parent
                    && let Some(&at) = by_name.get(&(dir.id, &link.name))
                    && self.retire(&node)
                    && let Ok(has_name) = self.has_name(&node, dir, &link.name)
                    && inodes.table().acquire_again(&node)
                {
                    let Node { id, generation, kind, .. } = *node;
                    former[at].push(FormerNode { id, generation, kind, has_name });
                }
            }
        }
        former
    }

    /// Counts one more lookup of a node that the caller holds one of. Does nothing for an ID that no node has.
    pub(crate) fn lookup_again(&self, id: NodeId) {
        self.sb.inodes.get(id).iter().for_each(|node| _ = self.sb.inodes.table().acquire_again(node));
    }

    /// Returns whether the node is of no more use, and if so makes sure that it cannot be opened again.
    fn retire(&self, node: &Node<L>) -> bool {
        let status = self.sb.resolver.status(node);
        let mut state = node.lock();
        if node.kind.is_dir() {
            // One that cannot be reached may only have moved, with programs in it.
            return state.is_stale() || status.is_ok_and(|status| status.links == 0);
        }
        if state.handles() == 0 && status.is_err_and(|error| error == Errno::STALE) {
            self.sb.inodes.mark_stale(node, &mut state);
        }
        state.handles() == 0 && state.is_stale()
    }

    fn has_name(&self, node: &Node<L>, dir: Arc<Node<L>>, name: &StoredName) -> Result<bool> {
        Ok(DirRef::open(&self.sb, dir)?.status_of(name)?.is_some_and(|status| node.is(&status)))
    }
}
