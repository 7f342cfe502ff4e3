//! Goes through a tree depth first and in the order of its stored names, with few descriptors and
//! no recursion. It knows nothing of what the names mean.

use std::collections::BinaryHeap;
use std::fs::File;
use std::io::Result;
use std::sync::Arc;

use rustix::fs::{FileType, RawMode};

use super::place::Place;
use crate::disk;

/// How many of the innermost folders stay open.
const OPEN_FOLDERS: usize = 32;
/// How many of a folder's names are held at once. A larger folder is listed once for each batch.
const BATCH: usize = if cfg!(test) { 4 } else { 100_000 };

/// `S` is whatever the caller has learned about a folder.
pub(crate) struct Walk<'a, S> {
    root: &'a File,
    frames: Vec<Frame<S>>,
}

/// A name with its kind, in a form that can be sorted.
type Listed = (Vec<u8>, RawMode);

struct Frame<S> {
    place: Arc<Place>,
    state: Arc<S>,
    dir: Option<Arc<File>>,
    /// In falling order.
    names: Vec<Listed>,
    /// The name that the next batch follows, unless this batch is the last.
    resume: Option<Vec<u8>>,
}

/// An entry, or the reason why the rest of the folder at `place` cannot be listed.
pub(crate) struct Step<S> {
    pub(crate) place: Arc<Place>,
    pub(crate) state: Arc<S>,
    pub(crate) entry: Result<(Arc<File>, Vec<u8>)>,
    /// What the listing says that the entry is.
    pub(crate) kind: FileType,
}

impl<'a, S> Walk<'a, S> {
    pub(crate) fn new(root: &'a File) -> Self {
        Self { root, frames: Vec::new() }
    }

    /// Makes a folder's entries come next. It is the root, or the entry that came last.
    pub(crate) fn enter(&mut self, place: Arc<Place>, dir: File, state: S) {
        if let Some(outer) = self.frames.len().checked_sub(OPEN_FOLDERS) {
            self.frames[outer].dir = None;
        }
        let (state, dir) = (Arc::new(state), Some(Arc::new(dir)));
        self.frames.push(Frame { place, state, dir, names: Vec::new(), resume: Some(Vec::new()) });
    }

    fn next_in_top_folder(&mut self) -> Result<Option<(Arc<File>, Listed)>> {
        let top = self.frames.len() - 1;
        if self.frames[top].names.is_empty() && self.frames[top].resume.is_none() {
            return Ok(None);
        }
        let dir = self.frames[top].dir.clone().map_or_else(|| self.reopen(), Ok)?;
        let frame = &mut self.frames[top];
        if let Some(after) = frame.resume.take_if(|_| frame.names.is_empty()) {
            frame.names = batch(&dir, &after)?;
            frame.resume =
                frame.names.first().filter(|_| frame.names.len() == BATCH).map(|(name, _)| name.clone());
        }
        Ok(frame.names.pop().map(|name| (dir, name)))
    }

    /// Comes down from the root, since `..` leads elsewhere once a folder has moved.
    fn reopen(&mut self) -> Result<Arc<File>> {
        let first_kept = self.frames.len().saturating_sub(OPEN_FOLDERS);
        let mut dir = Arc::new(self.root.try_clone()?);
        for (depth, frame) in self.frames.iter_mut().enumerate() {
            dir = Arc::new(disk::open_folder(&*dir, &frame.place.stored)?);
            frame.dir = (depth >= first_kept).then(|| dir.clone());
        }
        Ok(dir)
    }
}

impl<S> Iterator for Walk<'_, S> {
    type Item = Step<S>;

    fn next(&mut self) -> Option<Step<S>> {
        loop {
            let top = self.frames.last()?;
            let (place, state) = (top.place.clone(), top.state.clone());
            let entry = self.next_in_top_folder().transpose();
            if !matches!(entry, Some(Ok(_))) {
                self.frames.pop();
            }
            if let Some(entry) = entry {
                let kind =
                    entry.as_ref().map_or(FileType::Unknown, |(_, (_, kind))| FileType::from_raw_mode(*kind));
                return Some(Step { place, state, entry: entry.map(|(dir, (name, _))| (dir, name)), kind });
            }
        }
    }
}

/// The lowest names above `after`, in falling order.
fn batch(dir: &File, after: &[u8]) -> Result<Vec<Listed>> {
    let mut lowest = BinaryHeap::new();
    for entry in disk::entries(dir)? {
        let entry = entry.map(|(name, kind)| (name, kind.as_raw_mode()))?;
        if *entry.0 > *after && (lowest.len() < BATCH || Some(&entry) < lowest.peek()) {
            lowest.push(entry);
            if lowest.len() > BATCH {
                lowest.pop();
            }
        }
    }
    let mut names = lowest.into_vec();
    names.sort_unstable_by(|a, b| b.cmp(a));
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_several_batches_is_listed_once_and_in_order() {
        for count in [0, BATCH, 3 * BATCH + 1] {
            let top = tempfile::tempdir().unwrap();
            let names: Vec<_> = (0..count).map(|number| format!("{number:03}")).collect();
            names.iter().for_each(|name| std::fs::write(top.path().join(name), "").unwrap());
            let root = File::open(top.path()).unwrap();
            let mut walk = Walk::new(&root);
            walk.enter(Place::root(), root.try_clone().unwrap(), ());
            let seen: Vec<_> = walk.map(|step| String::from_utf8(step.entry.unwrap().1).unwrap()).collect();
            assert_eq!(seen, names);
        }
    }
}
