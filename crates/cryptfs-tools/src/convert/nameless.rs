//! Gives the root's recovered entries stored names of their own, before clear files appear beside them.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cryptfs_format::name::is_made_up_for;
use wrapfs::{Durability, StoredName};

use crate::check::Paths;
use crate::copy::pairs::names_for;
use crate::copy::report::Reporter;
use crate::copy::tree::{Folder, Seen, Tree};
use crate::copy::{Damage, Trouble};

/// Each keeps the name that it shows under. Says whether there were any.
pub(super) fn store_names(tree: &Tree, reporter: &Reporter<'_>) -> io::Result<bool> {
    let (root, mut found) = (&*tree.root, Vec::new());
    for stored in root.stored_names()? {
        let stored = stored?;
        if let Seen::Entry(clear) = tree.see(root, &stored)?
            && tree.is_recovered(&clear, &stored)
        {
            found.push((stored, clear));
        }
    }
    for (stored, clear) in &found {
        // While the entry has its old stored name, the layer gives that one for `clear`.
        let interim = names_for(clear).nth(1).expect("the names never end");
        rename(root, &rename(root, stored, &interim)?, clear)?;
        if is_made_up_for(clear.as_bytes(), stored.as_bytes()) {
            let paths = Paths { clear: Some(PathBuf::new()), stored: PathBuf::new() };
            reporter.tell([paths.join(stored, Some(clear))], Trouble::Damaged(Damage::MadeUpName));
        }
    }
    if found.is_empty() { Ok(false) } else { root.sync().map(|()| true) }
}

fn rename(folder: &Folder, from: &StoredName, clear: &OsStr) -> io::Result<StoredName> {
    let to = folder.stored_name(clear)?;
    folder.prepare(clear, &to, Durability::Synced)?;
    folder.rename(from, folder, &to, false).map(|()| to)
}
