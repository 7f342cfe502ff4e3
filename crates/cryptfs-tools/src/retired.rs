//! Finds the files that another machine has written under a key which a rekey has retired.

use std::ops::ControlFlow;
use std::path::Path;

use cryptfs_format::name::FolderId;
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::{Key, Location, VolumeKey};

use crate::layered::LayeredTree;
use crate::paths::Paths;
use crate::read::{VolumeReader, fatal_at};

/// Gives `visit` each file, and each folder in which none is found.
pub fn for_each_file(
    location: &Location,
    retired: &[VolumeKey],
    mut visit: impl FnMut(Paths) -> ControlFlow<()>,
) {
    // If the lower folder cannot be read, the caller fails by itself.
    let mut trees =
        retired.iter().flat_map(|key| LayeredTree::open(location, Some(&Key::Native(key.clone()))));
    let _ = trees.try_for_each(|tree| {
        let root_id = tree.root_id;
        let reader = VolumeReader::of_tree(
            tree.excluding(move |name| FolderId::claimed_by(name.as_bytes()) != root_id),
        );
        let Ok(mut walk) = reader.find(Path::new("")).and_then(|root| reader.walk(&root)) else {
            return ControlFlow::Continue(());
        };
        while let Some(listed) = walk.next() {
            match listed {
                Ok(entry) if !matches!(walk.enter(&entry), Ok(1..)) => visit(entry.paths)?,
                Err((paths, _)) if paths.clear.is_none() => visit(paths)?,
                _ => {}
            }
        }
        ControlFlow::Continue(())
    });
}

/// Whether the root of the volume has an entry under `key`, even one whose name is lost.
pub fn has_files(location: &Location, key: &Key) -> Result<bool> {
    let tree = LayeredTree::open(location, Some(key))?;
    let first = tree.root.lower.names().and_then(|mut names| {
        names.find_map(|stored| stored.and_then(|it| tree.root.clear_name(&it)).transpose()).transpose()
    });
    Ok(first.map_err(fatal_at(location.dir()))?.is_some())
}
