//! Keeps what programs write to a file that another program has replaced or deleted below.
//!
//! Their descriptors go on working, but on an inode that no name in the view leads to. Such an inode cannot
//! be linked again. So whenever they sync or close it, its stored bytes are copied to a conflict copy.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use lowerfs::xattr::XattrFlags;
use lowerfs::{File, Status, Widening, entry, inode, side_file, xattr};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::folder::Folder;
use super::freshness::VERDICT_TIME;
use super::node::{Node, NodeId, State};
use super::shadow::Gaps;
use super::{MAX_NAME_LEN, Notice, Tree, errno};
use crate::{Layer, LowerFile, StoredName};

/// The latest copy, as it was left.
pub(super) struct Kept {
    folder: NodeId,
    stored: StoredName,
    status: Status,
}

/// Folders that have just been found to be [shown](Tree::is_shown).
type Shown = HashSet<NodeId>;

/// Where a file was last seen.
struct Place<L: Layer> {
    folder: Option<Arc<Node<L>>>,
    stored: StoredName,
}

impl<L: Layer> Place<L> {
    fn all_of(state: &State<L>) -> Vec<Self> {
        state
            .links()
            .iter()
            .map(|link| Self { folder: link.parent.upgrade(), stored: link.name.clone() })
            .collect()
    }
}

impl<L: Layer> Tree<L> {
    /// To be called while a writer's handle is still counted. The writer cannot hear of a failure any more.
    pub(super) fn keep_at_close(&self, node: &Arc<Node<L>>) {
        if let Err(error) = self.keep_if_displaced(node) {
            self.note_loss(node, errno(&error).unwrap_or(Errno::IO));
        }
        let mut state = node.state.lock();
        if state.writers <= 1 {
            (state.is_at_stake, state.copy) = (false, None);
        }
    }

    /// For all open files, whose closing may come too late.
    pub(super) fn keep_all_displaced(&self) -> Result<()> {
        let nodes = self.open_for_writing().into_iter().filter_map(|id| self.node(id).ok());
        let nodes = Vec::from_iter(nodes.filter(|node| node.state.lock().is_at_stake));
        let mut by_folder = HashMap::<_, Vec<_>>::default();
        for node in &nodes {
            by_folder.entry(node.state.lock().parent().map(|folder| folder.id)).or_default().push(node);
        }
        let (mut shown, mut result) = (Shown::default(), Ok(()));
        let mut keep = |nodes: Vec<_>, shown: &Shown| {
            for node in nodes {
                let kept = self.keep_unless_in_place(node, shown);
                if result.is_ok() {
                    result = kept;
                }
            }
        };
        // From the top down, or each file would cost as much as it is deep. Shared mode looks at no folder.
        if !self.is_shared() {
            self.for_each_folder_above(&nodes, |folder| {
                if self.has_heard_of_moves.load(Relaxed) && self.is_shown(Some(Arc::clone(folder)), &shown) {
                    shown.insert(folder.id);
                }
                keep(by_folder.remove(&Some(folder.id)).unwrap_or_default(), &shown);
            });
        }
        by_folder.into_values().for_each(|nodes| keep(nodes, &shown));
        result
    }

    /// Returns once the copy is durable, if one is needed.
    pub(super) fn keep_if_displaced(&self, node: &Arc<Node<L>>) -> Result<()> {
        self.keep_unless_in_place(node, &Shown::default())
    }

    fn keep_unless_in_place(&self, node: &Arc<Node<L>>, shown: &Shown) -> Result<()> {
        let Some(open) = node.open_file().filter(|_| node.state.lock().is_at_stake) else {
            return Ok(());
        };
        // The watch may not have told of a rewrite yet. One that the writers cannot outlast goes on record.
        if let Some(Ok(status)) = (!self.is_shared()).then(|| Status::of(open.below.as_fd())) {
            let _ = self.check_unchanged_now(node, &status);
        }
        let Some(place) = self.lost_for_good(node, open.fd().as_fd(), shown) else { return Ok(()) };
        open.alone(|file| {
            // It stays at stake meanwhile, so that another thread's `fsync` waits for this copy.
            if node.state.lock().is_at_stake {
                self.keep(node, file, place)?;
                node.state.lock().is_at_stake = false;
            }
            Ok(())
        })
    }

    /// A file that still has a link may only have been renamed, which the watch is about to tell.
    fn lost_for_good(&self, node: &Arc<Node<L>>, fd: BorrowedFd<'_>, shown: &Shown) -> Option<Place<L>> {
        let mut began = None;
        loop {
            let place = self.lost_place(node, fd, shown)?;
            let is_linked = Status::of(fd).is_ok_and(|status| status.links > 0);
            // The kernel has forgotten the folder of a hard link, so nothing is known against it.
            if is_linked && place.folder.is_none() {
                return None;
            }
            if node.state.lock().copy.is_some()
                || !is_linked
                || began.get_or_insert_with(Instant::now).elapsed() > VERDICT_TIME
            {
                return Some(place);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Where the file was, if the view no longer shows it and did not remove it itself.
    fn lost_place(&self, node: &Arc<Node<L>>, fd: BorrowedFd<'_>, shown: &Shown) -> Option<Place<L>> {
        // There a lookup costs a round trip, and inode numbers may not last.
        if self.is_shared() && Status::of(fd).ok()?.links > 0 {
            return None;
        }
        loop {
            let state = node.state.lock();
            let (places, version) = (Place::all_of(&state), state.links_version);
            let is_aside = state.aside.is_some();
            drop(state);
            // A rename from outside adds a link, perhaps under a name that the layer hides.
            if !is_aside
                && places.iter().any(|place| {
                    self.leads_to(node, place, places.len() > 1) && self.is_shown(place.folder.clone(), shown)
                })
            {
                return None;
            }
            // A rename or removal of our own holds this lock until the links are true again.
            let state = node.state.lock();
            if state.links_version == version {
                // A lookup that raced with such a removal can have put the link back.
                return places.into_iter().next().filter(|_| !state.was_deleted_here() && !state.retired);
            }
        }
    }

    /// Whether the view still has a way to the folder, which a tool may have moved to its trash with all that is in it.
    fn is_shown(&self, folder: Option<Arc<Node<L>>>, shown: &Shown) -> bool {
        let is_in_place = |folder: Arc<Node<L>>| {
            let places = Place::all_of(&folder.state.lock());
            folder.id == NodeId::ROOT
                || places.iter().any(|place| self.leads_to(&folder, place, places.len() > 1))
        };
        !self.has_heard_of_moves.load(Relaxed)
            || self.upwards_from(folder).take_while(|it| !shown.contains(&it.id)).all(is_in_place)
    }

    fn upwards_from(&self, folder: Option<Arc<Node<L>>>) -> impl Iterator<Item = Arc<Node<L>>> {
        // Renames from outside can leave the remembered links in a circle.
        std::iter::successors(folder, |folder| folder.state.lock().parent()).take(self.node_count())
    }

    /// True unless it is known not to.
    fn leads_to(&self, node: &Node<L>, place: &Place<L>, may_be_hidden: bool) -> bool {
        let look = || -> Result<bool> {
            let folder = self.folder(place.folder.clone().ok_or(Errno::STALE)?)?;
            Ok(folder.status_of(&place.stored)?.is_some_and(|status| node.is(&status))
                && (!may_be_hidden || folder.clear_name(&place.stored)?.is_some()))
        };
        look().unwrap_or_else(|error| !is_gone(&error))
    }

    /// If the file's folder has gone too, the copy goes to the nearest one above.
    fn keep(&self, node: &Node<L>, file: &File, place: Place<L>) -> Result<()> {
        let name =
            place.folder.clone().and_then(|it| self.folder(it).ok()?.clear_name(&place.stored).ok()?);
        let name = name.unwrap_or_else(|| "file".into());
        let shown = self
            .upwards_from(place.folder.clone())
            .filter(|it| self.is_shown(Some(Arc::clone(it)), &Shown::default()));
        for parent in shown.chain([Arc::clone(&self.root)]) {
            let is_home = place.folder.as_ref().is_some_and(|home| Arc::ptr_eq(home, &parent));
            match self.folder(parent).and_then(|folder| self.keep_in(&folder, node, file, &name, is_home)) {
                Err(error) if is_gone(&error) => {}
                result => return result,
            }
        }
        Err(Errno::NOENT.into())
    }

    fn keep_in(
        &self,
        folder: &Folder<'_, L>,
        node: &Node<L>,
        file: &File,
        name: &OsStr,
        is_home: bool,
    ) -> Result<()> {
        let is_whole = node.state.lock().aside.is_none_or(|gaps| gaps == Gaps::Zeros);
        let name = conflict_name(name, if is_whole { "" } else { ".incomplete" });
        let mut stored = folder.ask(|layer, state| layer.stored_name(state, folder, &name))?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let create = || Ok(self.making_room(|| entry::open(folder.as_fd(), &stored, flags, 0o600))?);
        let copy = File::new(folder.creating(&name, &stored, create)?, Widening::Always);
        let filled = lowerfs::copy::sparse(file, &copy)
            .and_then(|()| copy_status(file.as_fd(), copy.as_fd(), is_home));
        if let Err(error) = filled.and_then(|()| copy.sync(false)) {
            let _ = side_file::remove(folder.as_fd(), &stored, Widening::Always);
            folder.tidy_if_gone(&stored);
            return Err(error);
        }

        // It takes the place of the copy before, unless someone has made use of that.
        let is_as_left = |kept: &Kept| {
            let now = folder.status_of(&kept.stored).ok().flatten();
            kept.folder == folder.node.id
                && now.is_some_and(|now| {
                    (now.identity, now.stamp()) == (kept.status.identity, kept.status.stamp())
                })
        };
        let earlier = node.state.lock().copy.take();
        let replace = |kept: &Kept| {
            entry::rename((folder, &stored), (folder, &kept.stored), entry::RenameFlags::empty())
        };
        if let Some(kept) = earlier.filter(|kept| is_as_left(kept) && replace(kept).is_ok()) {
            folder.tidy_after(&std::mem::replace(&mut stored, kept.stored));
        } else {
            let (inode, stored) = (node.identity.inode, stored.as_bytes().escape_ascii());
            tracing::warn!(inode, %stored, "a file was replaced, rewritten or deleted from outside while it was written, and is kept as a conflict copy");
        }
        // The watch leaves out what this process does.
        folder.expire(folder.clear_name(&stored)?.into_iter().chain([name]));
        (self.notify)(Notice::Contents(folder.node.id));
        let kept = Kept { folder: folder.node.id, stored, status: Status::of(copy.as_fd())? };
        node.state.lock().copy = Some(Box::new(kept));
        Ok(inode::sync_dir(folder.as_fd(), Widening::Always)?)
    }
}

fn is_gone(error: &std::io::Error) -> bool {
    matches!(errno(error), Some(Errno::NOENT | Errno::STALE))
}

/// `report.txt` gives `report.conflict-1f0c9a3e.txt`, with random digits and `note` after them.
fn conflict_name(name: &OsStr, note: &str) -> OsString {
    let name = name.as_bytes();
    let mark = format!(".conflict-{:08x}{note}", RandomState::new().hash_one(()) as u32);
    let room = MAX_NAME_LEN - mark.len();
    let dot =
        name.iter().rposition(|&byte| byte == b'.').filter(|&dot| dot > 0 && name.len() - dot < room / 2);
    let (base, extension) = name.split_at(dot.unwrap_or(name.len()));
    let room = room - extension.len();
    let len = str::from_utf8(base).map_or(room.min(base.len()), |base| base.floor_char_boundary(room));
    OsString::from_vec([&base[..len], mark.as_bytes(), extension].concat())
}

/// As far as the storage allows. Away from `is_home`, no folder keeps others out, so the mode must.
pub(super) fn copy_status(from: BorrowedFd<'_>, to: BorrowedFd<'_>, is_home: bool) -> Result<()> {
    let status = Status::of(from)?;
    let is_owned = inode::set_owner(to, Some(status.uid), Some(status.gid)).is_ok();
    let names = xattr::list(from).unwrap_or_default();
    for name in &names {
        if name.starts_with(b"user.") || (is_home && is_owned && xattr::passes_through(name)) {
            let _ = xattr::get(from, name, Widening::Always)
                .and_then(|it| xattr::set(to, name, &it, XattrFlags::empty(), Widening::Never));
        }
    }
    let _ = inode::set_mode(to, status.mode & if is_home && is_owned { 0o777 } else { 0o700 });
    let _ = inode::set_times(to, Some(status.accessed), Some(status.modified));
    Ok(())
}
