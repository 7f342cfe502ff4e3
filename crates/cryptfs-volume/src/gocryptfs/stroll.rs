//! A look through a tree that can stop at any entry, having listed no more than it has seen.

use std::fs::File;
use std::io::Result;
use std::rc::Rc;

use cryptfs_format::gocryptfs::config::FILE_NAME;
use rustix::fs::{FileType, Stat};

use super::names;
use crate::disk;
use crate::entries::Kind;

/// Each level holds two descriptors.
const MAX_DEPTH: usize = 100;

type Listing = Box<dyn Iterator<Item = Result<Vec<u8>>>>;

pub struct Stroll {
    open: Vec<(Rc<File>, Listing)>,
}

pub struct Seen {
    pub dir: Rc<File>,
    pub name: Vec<u8>,
    pub stat: Stat,
}

impl Stroll {
    /// Gives every entry that could be the volume's, and an error for whatever it has to leave out.
    pub fn new(root: &File) -> Self {
        let mut stroll = Self { open: Vec::new() };
        // The caller has opened the root for reading.
        let _ = root.try_clone().and_then(|root| stroll.enter(root));
        stroll
    }

    fn enter(&mut self, dir: File) -> Result<()> {
        if self.open.len() == MAX_DEPTH {
            return Err(rustix::io::Errno::LOOP.into());
        }
        let dir = Rc::new(dir);
        self.open.push((dir.clone(), Box::new(disk::names(dir)?)));
        Ok(())
    }

    fn look(&mut self, dir: Rc<File>, name: Vec<u8>) -> Result<Seen> {
        let stat = disk::stat(&dir, &name)?;
        if disk::kind(&stat) == FileType::Directory {
            let inner = disk::open_folder(&dir, &name)?;
            if names::looks_stored(&name) || !is_a_volume(&inner) {
                self.enter(inner)?;
            }
        }
        Ok(Seen { dir, name, stat })
    }
}

/// A volume's parent would otherwise pass for a volume with plain names.
fn is_a_volume(dir: &File) -> bool {
    names::holds_iv(dir)
        || matches!(disk::read_small(dir, FILE_NAME.as_bytes(), 0), Ok(Some(first)) if first == b"{")
}

impl Iterator for Stroll {
    type Item = Result<Seen>;

    fn next(&mut self) -> Option<Result<Seen>> {
        loop {
            let (dir, listing) = self.open.last_mut()?;
            let dir = dir.clone();
            match listing.next() {
                Some(Ok(name)) if Kind::of(&name) == Kind::Housekeeping => {}
                Some(Ok(name)) => return Some(self.look(dir, name)),
                end => {
                    self.open.pop();
                    if let Some(Err(error)) = end {
                        return Some(Err(error));
                    }
                }
            }
        }
    }
}
