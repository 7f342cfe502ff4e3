//! Searches the lower folder for an inode number. It reads listings only, and notes the place of all that it passes.

use std::io::{Error, Result};
use std::os::fd::AsFd;
use std::sync::Arc;

use lowerfs::{Dir, DirReader, Identity, ListingOrder, Status, Walk, Widening, storage};
use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::places::{CAPACITY, Place, Places};
use crate::tree::Superblock;
use crate::{Layer, StoredName};

/// Whether an error says that a path leads nowhere. Any other must not make a handle stale.
pub(super) fn is_dead_end(error: &Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::NOENT | Errno::NOTDIR | Errno::STALE | Errno::ACCESS | Errno::LOOP))
}

/// Offers `follow` each path to the inode until it takes one. The search then goes on for a while, since a client that
/// reads a tree will ask for the neighbours next.
pub(super) fn find<L: Layer, T>(
    sb: &Superblock<L>,
    places: &Mutex<Places>,
    number: u64,
    may_go_on: &dyn Fn() -> Result<()>,
    follow: impl Fn(&[StoredName]) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let walk = Walk::empty(ListingOrder::Sorted);
    let mut search = Search { sb, places, number, walk, above: Vec::new(), path: Vec::new(), noted: 0 };
    let (mut found, mut end) = (None, usize::MAX);
    let mut next = Some(Ok(Dir::new(Arc::clone(&sb.resolver.root_fd), None, Widening::Never)));
    while let Some(dir) = next.filter(|_| search.noted < end) {
        match may_go_on().and(dir).and_then(|dir| search.list(dir, end)) {
            Ok(paths) => {
                for path in paths {
                    if found.is_none() {
                        found = follow(&path)?;
                        end = if found.is_some() { search.noted + CAPACITY / 2 } else { end };
                    }
                }
            }
            Err(error) if is_dead_end(&error) => {}
            Err(error) => return found.map(Some).ok_or(error),
        }
        next = search.walk.next().map(|step| step.entry.and_then(|(dir, entry)| dir.open_dir(&entry.name)));
        if let Some(Ok(_)) = next {
            search.above.truncate(search.walk.depth() + 1);
            search.path.truncate(search.walk.depth());
        }
    }
    search.note_path();
    Ok(found)
}

struct Search<'a, L: Layer> {
    sb: &'a Superblock<L>,
    places: &'a Mutex<Places>,
    number: u64,
    /// It is given only the names of directories, since it does not tell inode numbers.
    walk: Walk<()>,
    /// The numbers of the directories that the walk is in, from the root on.
    above: Vec<u64>,
    /// Their names. The root has none.
    path: Vec<StoredName>,
    /// How many entries have been passed.
    noted: usize,
}

impl<L: Layer> Search<'_, L> {
    /// Notes the entries of `dir`, up to the `end` of the search, and enters it. Returns the paths to the wanted number.
    fn list(&mut self, dir: Dir, end: usize) -> Result<Vec<Vec<StoredName>>> {
        let (inodes, identity) = (&self.sb.inodes, Status::of(&dir)?.identity);
        let own = inodes.number_of_identity(identity);
        if self.above.contains(&own)
            || (identity.device != inodes.root.identity.device && storage::is_remote(dir.as_fd())?)
        {
            return Ok(Vec::new());
        }
        let mut reader = DirReader::open(dir.as_fd(), 0, OFlags::NOATIME, Widening::Always)?;
        self.above.push(own);
        self.path.extend(dir.name().cloned());
        self.note_last_of_path();
        // The parent's listing has another number for a mount point or a subvolume.
        let (mut paths, mut subdirs) =
            (Vec::from_iter((own == self.number).then(|| self.path.clone())), Vec::new());
        while let Some(raw) = reader.peek()?.filter(|_| self.noted < end) {
            if let Ok(name) = StoredName::new(raw.name.as_slice()) {
                let number = inodes.number_of_identity(Identity { inode: raw.inode, ..identity });
                if number == self.number {
                    paths.push([self.path.as_slice(), std::slice::from_ref(&name)].concat());
                }
                if matches!(raw.kind, FileType::Directory | FileType::Unknown) {
                    subdirs.push(name.clone());
                }
                self.places.lock().set(number, Place::In(own, name));
                self.noted += 1;
                if self.noted.is_multiple_of(CAPACITY / 2) {
                    self.note_path();
                }
            }
            reader.advance();
        }
        self.walk.enter_only(dir, (), subdirs);
        Ok(paths)
    }

    /// An entry's place is of no use without those of the directories above it, so they must not be dropped first.
    fn note_path(&self) {
        (0..self.path.len()).for_each(|depth| self.note_dir(depth));
    }

    fn note_last_of_path(&self) {
        self.path.len().checked_sub(1).into_iter().for_each(|depth| self.note_dir(depth));
    }

    fn note_dir(&self, depth: usize) {
        self.places.lock().set(self.above[depth + 1], Place::In(self.above[depth], self.path[depth].clone()));
    }
}
