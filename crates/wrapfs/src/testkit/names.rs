//! Takes many names through their whole life, each made and removed by a second mount.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use super::step_log::{StepLog, explain, show};
use crate::tree::{AccessMode, Invalidation, NewNode, NodeId, Tree};
use crate::{Layer, StoredName};

const FOLDER: &str = "n";

/// Two mounts of one folder, each with its node for it.
struct MountPair<L: Layer> {
    watcher: (Tree<L>, NodeId),
    outsider: (Tree<L>, NodeId),
    invalidations: Receiver<Invalidation>,
    stored: HashSet<StoredName>,
}

/// Leaves `lower` as it was.
pub(super) fn try_each<L: Layer>([first, second]: [L; 2], lower: &Path, names: &[OsString], log: &StepLog) {
    log.add("make a folder to try names in".into());
    let (queue, invalidations) = mpsc::channel();
    let watcher = expect_ok(Tree::unmounted(first, lower, false, move |it| drop(queue.send(it))));
    let folder =
        expect_ok(watcher.dirs().make(NodeId::ROOT, FOLDER.as_ref(), NewNode::Dir { mode: 0o700 })).id;
    let outsider = expect_ok(Tree::unmounted(second, lower, true, drop));
    let same = expect_ok(outsider.dirs().lookup(NodeId::ROOT, FOLDER.as_ref()))
        .expect("stored_name finds it again")
        .id;
    let stored = expect_ok(watcher.stored_names(folder));
    let mut pair =
        MountPair { watcher: (watcher, folder), outsider: (outsider, same), invalidations, stored };

    let mut idle = None;
    for name in names {
        log.add(format!("create, list and unlink {}", show(name.as_ref())));
        pair.try_name(name);
        // The first entry may bring a side file that serves the whole folder.
        let leaks = pair.stored.len() > *idle.get_or_insert(pair.stored.len());
        assert!(!leaks, "a side file outlives its entry: after_remove must remove it");
    }
    log.add("remove that folder, which is empty: is_litter must own up to its side files".into());
    expect_ok(pair.watcher.0.dirs().rmdir(NodeId::ROOT, FOLDER.as_ref()));
}

impl<L: Layer> MountPair<L> {
    fn try_name(&mut self, name: &OsStr) {
        assert!(!self.finds(name), "stored_name leads to an entry before there is one");
        let (outsider, folder) = &self.outsider;
        let file = expect_ok(outsider.dirs().create(*folder, name, 0o600, AccessMode::Write)).id;
        outsider.files().close(file, AccessMode::Write);
        outsider.dirs().forget(file, 1);
        let is_told = self.tell_watcher(name);
        assert!(self.finds(name), "stored_name does not lead to the entry that another mount made");

        let listed = expect_ok(self.watcher.0.names(self.watcher.1));
        let shown: Vec<_> = listed.iter().map(|name| show(name.as_ref())).collect();
        assert!(listed == [name], "clear_name lists [{}], and should list that name alone", shown.join(" "));
        assert!(is_told, "changed_outside does not give the name of an entry that another program made");

        expect_ok(self.outsider.0.dirs().unlink(self.outsider.1, name));
        let is_told = self.tell_watcher(name);
        assert!(is_told, "changed_outside does not give the name of an entry that another program removed");
    }

    fn finds(&self, name: &OsStr) -> bool {
        let (watcher, folder) = &self.watcher;
        expect_ok(watcher.dirs().lookup(*folder, name))
            .inspect(|entry| watcher.dirs().forget(entry.id, 1))
            .is_some()
    }

    /// Stands in for the watch, which does not report what its own process does. Returns
    /// whether the kernel would be told about `name`.
    fn tell_watcher(&mut self, name: &OsStr) -> bool {
        let (watcher, folder) = &self.watcher;
        let stored = expect_ok(watcher.stored_names(*folder));
        for changed in stored.symmetric_difference(&self.stored) {
            expect_ok(watcher.stored_entry_changed(*folder, changed));
        }
        self.stored = stored;
        let invalidations: Vec<_> = self.invalidations.try_iter().collect();
        // Without a watch nothing is cached for long, and a layer's state is not kept.
        invalidations.contains(&Invalidation::Dentry(*folder, name.into()))
            || !watcher.dirs().is_watched(*folder)
    }
}

#[track_caller]
pub(super) fn expect_ok<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("the layer failed: {}", explain(&error)),
    }
}
