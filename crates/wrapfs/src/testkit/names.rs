//! Takes many names through their whole life, each made and removed by a second mount.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::mem;
use std::path::Path;
use std::sync::mpsc;

use super::step_log::{StepLog, explain, show};
use crate::tree::{AccessMode, Invalidation, NewNode, NodeId, Tree};
use crate::{Layer, StoredName};

const FOLDER: &str = "n";

/// Leaves `lower` as it was.
pub(super) fn try_each<L: Layer>([first, second]: [L; 2], lower: &Path, names: &[OsString], log: &StepLog) {
    log.add("make a folder to try names in".into());
    let (queue, invalidations) = mpsc::channel();
    let watcher = expect_ok(Tree::unmounted(first, lower, false, move |it| drop(queue.send(it))));
    let made = watcher.make(NodeId::ROOT, FOLDER.as_ref(), NewNode::Dir { mode: 0o700 });
    let folder = expect_ok(made).id;
    let outsider = expect_ok(Tree::unmounted(second, lower, true, drop));
    let found = expect_ok(outsider.lookup(NodeId::ROOT, FOLDER.as_ref()));
    let same_folder = found.expect("stored_name finds it again").id;

    let finds = |name| {
        let found = expect_ok(watcher.lookup(folder, name));
        found.inspect(|entry| watcher.forget(entry.id, 1)).is_some()
    };
    // Stands in for the watch, which does not report what its own process does. Returns whether the kernel would be
    // told about `name`.
    let tell_watcher = |stored: &mut HashSet<StoredName>, name: &OsStr| {
        let before = mem::replace(stored, expect_ok(watcher.stored_names(folder)));
        for changed in stored.symmetric_difference(&before) {
            expect_ok(watcher.stored_entry_changed(folder, changed));
        }
        let sent = Vec::from_iter(invalidations.try_iter());
        // Without a watch nothing is cached for long, and a layer's state is not kept.
        sent.contains(&Invalidation::Dentry(folder, name.into())) || !watcher.is_watched(folder)
    };

    let (mut stored, mut idle) = (expect_ok(watcher.stored_names(folder)), None);
    for name in names.iter().map(OsString::as_os_str) {
        log.add(format!("create, list and unlink {}", show(name.as_ref())));
        assert!(!finds(name), "stored_name leads to an entry before there is one");
        let file = expect_ok(outsider.create(same_folder, name, 0o600, AccessMode::Write)).id;
        outsider.close(file, AccessMode::Write);
        outsider.forget(file, 1);
        let is_told = tell_watcher(&mut stored, name);
        assert!(finds(name), "stored_name does not lead to the entry that another mount made");

        let listed = expect_ok(watcher.names(folder));
        let shown: Vec<_> = listed.iter().map(|name| show(name.as_ref())).collect();
        assert!(listed == [name], "clear_name lists [{}], and should list that name alone", shown.join(" "));
        assert!(is_told, "changed_outside does not give the name of an entry that another program made");

        expect_ok(outsider.unlink(same_folder, name));
        let is_told = tell_watcher(&mut stored, name);
        assert!(is_told, "changed_outside does not give the name of an entry that another program removed");
        // The first entry may bring a side file that serves the whole folder.
        let leaks = stored.len() > *idle.get_or_insert(stored.len());
        assert!(!leaks, "a side file outlives its entry: after_remove must remove it");
    }
    log.add("remove that folder, which is empty: is_litter must own up to its side files".into());
    expect_ok(watcher.rmdir(NodeId::ROOT, FOLDER.as_ref()));
}

#[track_caller]
pub(super) fn expect_ok<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("the layer failed: {}", explain(&error)),
    }
}
