//! Finding things in a lower folder, without the key.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{View, is_intent_log, walk};

/// The clear bytes in one stored page.
pub const PAGE: usize = 4048;

/// What `change` adds below `root`, relative to it. This finds stored names without the key.
pub fn added_by(root: &Path, change: impl FnOnce()) -> Vec<PathBuf> {
    let before = walk(root);
    change();
    walk(root).into_iter().filter(|path| !before.contains(path)).collect()
}

/// The one entry that `change` adds to the lower folder.
#[track_caller]
pub fn stored_by(view: &View, change: impl FnOnce()) -> PathBuf {
    let added = added_by(view.lower(), change);
    assert_eq!(added.len(), 1, "expected one new stored entry: {added:?}");
    view.lower().join(&added[0])
}

/// The intent logs at the top of a lower folder.
pub fn intent_logs(lower: &Path) -> Vec<PathBuf> {
    fs::read_dir(lower)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| is_intent_log(path))
        .collect()
}
