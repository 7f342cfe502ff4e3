//! Goes through a tree depth first, to any depth, with few descriptors and no recursion.

use std::collections::BinaryHeap;
use std::io::Result;
use std::path::PathBuf;

use rustix::fs::FileType;

use crate::{Dir, DirEntry, Entries, StoredName, descriptor_limit};

/// How many of a folder's names a sorted walk holds at once. A larger folder is listed once for each batch.
const BATCH: usize = if cfg!(test) { 4 } else { 100_000 };

/// The order of a folder's entries in a [`Walk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListingOrder {
    /// By the bytes of their names.
    Sorted,
    /// As the storage lists them, so that a walk which stops early has read little more than it has seen.
    Unsorted,
}

impl ListingOrder {
    /// How many of the innermost folders stay open, beside the first, under this `RLIMIT_NOFILE`.
    ///
    /// An unfinished listing takes a second descriptor, and its rest must be read into memory when its folder is closed.
    /// So an unsorted walk may take a sixteenth of the limit.
    fn open_folders(self, limit: Option<u64>) -> usize {
        if self == Self::Sorted { 32 } else { (limit.unwrap_or(u64::MAX) / 32).clamp(8, 1024) as usize }
    }
}

/// Gives the entries of the folders that the caller [enters](Self::enter). `S` is what the caller keeps about a folder.
pub struct Walk<S> {
    order: ListingOrder,
    open_folders: usize,
    frames: Vec<Frame<S>>,
}

/// An entry with its folder, or the reason why the rest of a folder cannot be listed.
pub struct WalkStep<S> {
    /// What the caller gave when it entered the folder.
    pub state: S,
    /// The folder, and the entry in it.
    pub entry: Result<(Dir, DirEntry)>,
}

struct Frame<S> {
    name: Option<StoredName>,
    state: S,
    /// `None` while the walk is too deep to keep it open.
    dir: Option<Dir>,
    /// The next entries, last first.
    pending: Vec<Result<DirEntry>>,
    rest: Rest,
}

/// Where the entries after the pending ones come from.
enum Rest {
    Unread,
    Listing(Entries),
    /// The next batch of a sorted walk.
    After(StoredName),
    Nothing,
}

impl<S: Clone> Walk<S> {
    /// Begins with the entries of `root`.
    pub fn new(root: Dir, state: S, order: ListingOrder) -> Self {
        let mut walk = Self::empty(order);
        walk.enter(root, state);
        walk
    }

    /// A walk whose root is the first folder that it enters.
    pub fn empty(order: ListingOrder) -> Self {
        Self { order, open_folders: order.open_folders(descriptor_limit()), frames: Vec::new() }
    }

    /// Makes the entries of `dir` come next. It must have been opened from the entry that came last.
    pub fn enter(&mut self, dir: Dir, state: S) {
        self.push(dir, state, Vec::new(), Rest::Unread);
    }

    /// The same, but `dir` is not listed. These names come instead, in this order, whether or not they exist.
    pub fn enter_only(&mut self, dir: Dir, state: S, names: Vec<StoredName>) {
        let entries = names.into_iter().rev().map(|name| Ok(DirEntry { name, kind: FileType::Unknown }));
        self.push(dir, state, entries.collect(), Rest::Nothing);
    }

    fn push(&mut self, dir: Dir, state: S, pending: Vec<Result<DirEntry>>, rest: Rest) {
        if let Some(outer @ 1..) = self.frames.len().checked_sub(self.open_folders) {
            self.frames[outer].close();
        }
        let name = dir.name().cloned();
        self.frames.push(Frame { name, state, dir: Some(dir), pending, rest });
    }

    /// How many folders lie between the root and the entry that came last.
    pub fn depth(&self) -> usize {
        self.frames.len().saturating_sub(1)
    }

    /// The path from the root to the entry that came last, which has this name.
    pub fn path_to(&self, name: &StoredName) -> PathBuf {
        let folders = self.frames.iter().skip(1).filter_map(|frame| frame.name.as_ref());
        folders.chain([name]).map(StoredName::as_os_str).collect()
    }

    fn next_in_top_folder(&mut self) -> Result<Option<(Dir, DirEntry)>> {
        let top = self.frames.len() - 1;
        if self.frames[top].pending.is_empty() && matches!(self.frames[top].rest, Rest::Nothing) {
            return Ok(None);
        }
        let dir = self.frames[top].dir.clone().map_or_else(|| self.reopen(), Ok)?;
        Ok(self.frames[top].next(&dir, self.order)?.map(|entry| (dir, entry)))
    }

    /// Comes down from the root, since `..` leads elsewhere once a folder has moved.
    fn reopen(&mut self) -> Result<Dir> {
        let first_kept = self.frames.len().saturating_sub(self.open_folders);
        let mut dir = self.frames[0].dir.clone().expect("the root stays open");
        for (depth, frame) in self.frames.iter_mut().enumerate().skip(1) {
            dir = dir.open_dir(frame.name.as_ref().expect("it was opened by name"))?;
            frame.dir = (depth >= first_kept).then(|| dir.clone());
        }
        Ok(dir)
    }
}

impl<S: Clone> Iterator for Walk<S> {
    type Item = WalkStep<S>;

    fn next(&mut self) -> Option<WalkStep<S>> {
        loop {
            let state = self.frames.last()?.state.clone();
            let entry = self.next_in_top_folder().transpose();
            if !matches!(entry, Some(Ok(_))) {
                self.frames.pop();
            }
            if let Some(entry) = entry {
                return Some(WalkStep { state, entry });
            }
        }
    }
}

impl<S> Frame<S> {
    fn next(&mut self, dir: &Dir, order: ListingOrder) -> Result<Option<DirEntry>> {
        while self.pending.is_empty() {
            match &mut self.rest {
                Rest::Nothing => break,
                Rest::Listing(entries) => return entries.next().transpose(),
                Rest::Unread if order == ListingOrder::Unsorted => self.rest = Rest::Listing(dir.entries()?),
                Rest::Unread => (self.pending, self.rest) = batch(dir, None)?,
                Rest::After(last) => (self.pending, self.rest) = batch(dir, Some(last))?,
            }
        }
        self.pending.pop().transpose()
    }

    /// Gives up the descriptors. A listing cannot be taken up again on all storage, so its rest is read now.
    fn close(&mut self) {
        self.dir = None;
        if let Rest::Listing(entries) = &mut self.rest {
            self.pending = entries.collect();
            self.pending.reverse();
            self.rest = Rest::Nothing;
        }
    }
}

/// The lowest names above `after`, last first.
fn batch(dir: &Dir, after: Option<&StoredName>) -> Result<(Vec<Result<DirEntry>>, Rest)> {
    let mut lowest = BinaryHeap::new();
    for entry in dir.entries()? {
        let entry = entry.map(|DirEntry { name, kind }| (name, kind.as_raw_mode()))?;
        if Some(&entry.0) > after && (lowest.len() < BATCH || Some(&entry) < lowest.peek()) {
            lowest.push(entry);
            if lowest.len() > BATCH {
                lowest.pop();
            }
        }
    }
    let last = lowest.peek().filter(|_| lowest.len() == BATCH);
    let rest = last.map_or(Rest::Nothing, |(name, _)| Rest::After(name.clone()));
    let entries = lowest.into_sorted_vec().into_iter().rev();
    Ok((
        entries.map(|(name, kind)| Ok(DirEntry { name, kind: FileType::from_raw_mode(kind) })).collect(),
        rest,
    ))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::Widening;

    const OPEN_FOLDERS: usize = 8;

    fn paths_in(root: &Path, order: ListingOrder) -> Vec<PathBuf> {
        let (mut walk, mut paths) =
            (Walk::new(Dir::open(root, Widening::Never).unwrap(), (), order), Vec::new());
        walk.open_folders = OPEN_FOLDERS;
        while let Some(step) = walk.next() {
            let (dir, entry) = step.entry.unwrap();
            paths.push(walk.path_to(&entry.name));
            if let Ok(inner) = dir.open_dir(&entry.name) {
                walk.enter(inner, ());
            }
        }
        paths
    }

    #[test]
    fn a_folder_of_several_batches_is_listed_once_and_in_order() {
        for count in [0, BATCH, 3 * BATCH + 1] {
            let root = tempfile::tempdir().unwrap();
            let names: Vec<PathBuf> = (0..count).map(|number| format!("{number:03}").into()).collect();
            names.iter().for_each(|name| std::fs::write(root.path().join(name), "").unwrap());
            assert_eq!(paths_in(root.path(), ListingOrder::Sorted), names);
        }
    }

    #[test]
    fn given_names_come_in_place_of_a_listing_and_in_their_order() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("listed"), "").unwrap();
        let (mut walk, names) = (Walk::empty(ListingOrder::Sorted), ["z", "a"].map(crate::known_name));
        walk.enter_only(Dir::open(root.path(), Widening::Never).unwrap(), (), names.to_vec());
        assert_eq!(Vec::from_iter(walk.map(|step| step.entry.unwrap().1.name)), names);
    }

    #[test]
    fn an_unsorted_walk_keeps_more_folders_open_under_a_higher_limit() {
        let open = [Some(64), Some(1024), None].map(|limit| ListingOrder::Unsorted.open_folders(limit));
        assert_eq!(open, [8, 32, 1024]);
    }

    #[test]
    fn folders_that_were_closed_for_the_depth_lose_no_entry() {
        let root = tempfile::tempdir().unwrap();
        let (mut folder, mut expected) = (PathBuf::new(), Vec::new());
        for _ in 0..12 * OPEN_FOLDERS {
            for name in ["a", "b", "x", "y", "z"] {
                expected.push(folder.join(name));
                std::fs::write(root.path().join(&folder).join(name), "").unwrap();
            }
            folder.push("m");
            std::fs::create_dir(root.path().join(&folder)).unwrap();
            expected.push(folder.clone());
        }
        expected.sort();
        assert_eq!(paths_in(root.path(), ListingOrder::Sorted), expected);
        let mut unsorted = paths_in(root.path(), ListingOrder::Unsorted);
        unsorted.sort();
        assert_eq!(unsorted, expected);
    }
}
