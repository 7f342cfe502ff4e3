//! Lists the files that another machine has written under a key which a rekey has retired.

use std::ops::ControlFlow;
use std::path::Path;

use crate::check::Paths;
use crate::copy::tree::Tree;
use crate::copy::{Listed, Reader};
use cryptfs_volume::{Key, Location, VolumeKey};

/// Gives `visit` each file, and each folder in which none is found.
pub fn for_each_file(
    location: &Location,
    retired: &[VolumeKey],
    mut visit: impl FnMut(Paths) -> ControlFlow<()>,
) {
    let _ = retired.iter().try_for_each(|key| files_of(location, key, &mut visit));
}

fn files_of(
    location: &Location,
    key: &VolumeKey,
    visit: &mut dyn FnMut(Paths) -> ControlFlow<()>,
) -> ControlFlow<()> {
    // The caller fails by itself if the lower folder cannot be read.
    let Ok(tree) = Tree::at(location, Some(&Key::Native(key.clone()))) else {
        return ControlFlow::Continue(());
    };
    let form = tree.form;
    let reader = Reader::of_tree(Tree { is_outside: Box::new(move |name| !form.claims(name)), ..tree });
    let mut open =
        Vec::from_iter(reader.find(Path::new("")).and_then(|top| reader.list(&top)).map(Iterator::peekable));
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
