//! The files that another machine has written under a key which a rekey has retired.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::name::NameCipher;

use crate::check::Paths;
use crate::offline::tree::Tree;
use crate::offline::{Listed, Reader};
use crate::{Key, Location, Volume};

/// A volume's retired keys.
pub struct Retired {
    dir: PathBuf,
    /// The latest first.
    pub(crate) keys: Vec<VolumeKey>,
}

impl Retired {
    /// Those in the header. There are none if it is lost or not `key`'s.
    pub fn of(location: &Location, key: &Key) -> Self {
        let keys = match key {
            Key::Native(key) => Volume::open(location).and_then(|volume| volume.retired_keys(key)).ok(),
            Key::Gocryptfs(_) => None,
        };
        Self { dir: location.dir.clone(), keys: keys.unwrap_or_default() }
    }

    pub(crate) fn roots(&self) -> Vec<[u8; 9]> {
        self.keys.iter().map(|key| NameCipher::new(&key.master, key.name_limit).root_id().0).collect()
    }

    /// Gives `visit` each file, and each folder in which none is found.
    pub fn for_each_file(&self, mut visit: impl FnMut(Paths) -> ControlFlow<()>) {
        let _ = self.keys.iter().try_for_each(|key| self.files_of(key, &mut visit));
    }

    fn files_of(&self, key: &VolumeKey, visit: &mut dyn FnMut(Paths) -> ControlFlow<()>) -> ControlFlow<()> {
        // The caller fails by itself if the lower folder cannot be read.
        let Ok(tree) = Tree::open(&self.dir, Some(&Key::Native(key.clone()))) else {
            return ControlFlow::Continue(());
        };
        let form = tree.form;
        let reader = Reader::of_tree(Tree { is_outside: Box::new(move |name| !form.claims(name)), ..tree });
        let mut open = Vec::from_iter(
            reader.find(Path::new("")).and_then(|top| reader.list(&top)).map(Iterator::peekable),
        );
        while let Some(folder) = open.last_mut() {
            match folder.next() {
                None => drop(open.pop()),
                // It comes again as an entry if it has a made-up name.
                Some(Listed::Trouble(paths, _)) if paths.clear.is_none() => visit(paths)?,
                Some(Listed::Trouble(..)) => {}
                Some(Listed::Entry(found)) => {
                    let mut within = reader.list(&found).map(Iterator::peekable).ok();
                    match within.take_if(|within| within.peek().is_some()) {
                        Some(within) => open.push(within),
                        None => visit(found.paths)?,
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }
}
