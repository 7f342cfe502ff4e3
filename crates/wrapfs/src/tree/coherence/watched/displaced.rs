//! Tells a [displaced](crate::tree::displaced) file from one that has only been renamed from outside.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use lowerfs::Status;

use super::Watched;
use super::progress::EVENT_TIMEOUT;
use crate::Layer;
use crate::tree::dentries;
use crate::tree::displaced::{VisibleDirs, modified_file};
use crate::tree::node::{Node, ParentLink};

impl<L: Layer> Watched<L> {
    pub(super) fn save_unless_in_place(&self, node: &Arc<Node<L>>, visible: &VisibleDirs) -> Result<()> {
        let Some(open) = modified_file(node) else { return Ok(()) };
        // The watch may not have reported a rewrite yet. If the writers cannot be spared, their loss is recorded.
        if let Ok(status) = Status::of(open.backing()) {
            let _ = self.check_stamp(node, &status);
        }
        let lost = self.link_lost_for_good(node, open.backing().as_fd(), visible);
        lost.map_or(Ok(()), |link| self.displaced.save(node, &open, link))
    }

    /// In any other order, each file would cost as much as it is deep.
    pub(super) fn save_all_top_down(&self) -> Result<()> {
        let nodes = self.displaced.modified_files();
        let mut by_dir = HashMap::<_, Vec<_>>::default();
        for node in &nodes {
            by_dir.entry(node.parent().map(|dir| dir.id)).or_default().push(node);
        }
        let (mut visible, mut first_error) = (VisibleDirs::default(), None);
        let mut save = |nodes: Vec<_>, visible: &VisibleDirs| {
            for node in nodes {
                first_error = first_error.take().or(self.save_unless_in_place(node, visible).err());
            }
        };
        dentries::for_each_dir_above(&self.sb, &nodes, |dir| {
            self.displaced.note_if_visible(dir, &mut visible);
            save(by_dir.remove(&Some(dir.id)).unwrap_or_default(), &visible);
        });
        by_dir.into_values().for_each(|nodes| save(nodes, &visible));
        first_error.map_or(Ok(()), Err)
    }

    /// A file that still has a link may only have been renamed, which the watch is about to report.
    fn link_lost_for_good(
        &self,
        node: &Node<L>,
        fd: BorrowedFd<'_>,
        visible: &VisibleDirs,
    ) -> Option<ParentLink<L>> {
        let mut deadline = None;
        loop {
            let count = self.progress.count();
            let link = self.displaced.lost_link(node, visible)?;
            let is_linked = Status::of(fd).is_ok_and(|status| status.links > 0);
            // The kernel has forgotten the directory of a hard link, so nothing says that the link is gone.
            if is_linked && link.parent.is_none() {
                return None;
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + EVENT_TIMEOUT);
            if node.lock().displacement.has_copy() || !is_linked || Instant::now() >= deadline {
                return Some(link);
            }
            self.progress.wait_past(count, deadline);
        }
    }
}
