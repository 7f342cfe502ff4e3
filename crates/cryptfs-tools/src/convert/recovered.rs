//! Gives valid stored names to the root's entries that only their contents prove to be the volume's. This must happen
//! before `decrypt` puts clear files beside them.

use std::ffi::OsStr;
use std::io;

use cryptfs_layers::Resolved;
use lowerfs::{Durability, Replace, StoredName};

use crate::copy::{Reporter, candidate_names};
use crate::layered::{EntryName, LayeredDir, LayeredTree};
use crate::paths::top_paths;
use crate::read::{DamagedPart, EntryError};

/// Each keeps the clear name that it shows under. Says whether there were any.
pub(super) fn store_names(tree: &LayeredTree, reporter: &Reporter<'_>) -> io::Result<bool> {
    let (root, mut found) = (&tree.root, Vec::new());
    for stored in root.lower.names()? {
        let stored = stored?;
        if let EntryName::Clear(clear) = tree.classify(root, &stored)?
            && let resolved = root.resolve(&stored)?
            && tree.is_recovered(&resolved)
        {
            found.push((stored, clear, resolved));
        }
    }
    for (stored, clear, resolved) in &found {
        // While the entry has its old stored name, the layer gives that one for `clear`.
        let interim = candidate_names(clear).nth(1).expect("the names never end");
        rename(root, &rename(root, stored, &interim)?, clear)?;
        if let Resolved::Nameless(_) = resolved {
            let paths = top_paths().join(stored, Some(clear));
            reporter.report([paths], EntryError::Damaged(DamagedPart::MadeUpName));
        }
    }
    if found.is_empty() { Ok(false) } else { root.lower.sync().map(|()| true) }
}

fn rename(dir: &LayeredDir, from: &StoredName, clear: &OsStr) -> io::Result<StoredName> {
    let to = dir.stored_name(clear)?;
    dir.before_create(clear, &to, Durability::Synced)?;
    dir.lower.rename(from, &dir.lower, &to, Replace::No).map(|()| to)
}
