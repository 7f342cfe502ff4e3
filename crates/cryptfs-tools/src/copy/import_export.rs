//! Copies clear files into a volume, and out of one.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use cryptfs_volume::{Location, WriteKey};
use lowerfs::{Dir, GivenPath, Status, is_one_inode, parent_of};

use super::copy_tree;
use super::inventory::Inventory;
use super::metadata::UNFINISHED_MODE;
use super::mode::CopyMode;
use super::report::{CopyObserver, Reporter};
use super::selection::Selection;
use crate::layered::{LayeredDir, LayeredTree, TargetDir};
use crate::read::{EntryError, VolumeReader, components, fatal_at, file_name, not_a_folder};

/// Copies what the folder `from` holds, or the entry `from` itself if it is no folder, to the clear path `into` of the
/// volume of `key`. Without `replace`, an entry is skipped if the volume has another by its name.
pub fn import(
    key: &WriteKey,
    from: &Path,
    into: &Path,
    replace: bool,
    observer: &dyn CopyObserver,
) -> Result<()> {
    components(into)?;
    let given = GivenPath::new(from);
    // A symbolic link that leads nowhere is copied as it is.
    let is_dir = given.status().or_else(|_| given.link_status()).map_err(fatal_at(from))?.kind.is_dir();
    let (top, selection) = match is_dir {
        true => (from, Selection::All),
        false => (parent_of(from), Selection::Only([(file_name(from)?, Selection::All)].into())),
    };
    let source = LayeredTree::open(&Location::of(top), None)?.read_only();
    let volume = TargetDir::root(key.location(), Some(key))?;
    let reporter = Reporter::new(observer);
    let inventory = take_inventory(&source, &selection, Some((&volume, &volume.tree_path)), &reporter)?;
    copy(&source, &inventory, &open_or_create_path(&volume, into, is_dir)?, replace, &reporter)
}

/// The folder with the clear path `into`. If it is new and `is_copy`, it is left to get its original's metadata.
pub(super) fn open_or_create_path(volume: &TargetDir, into: &Path, is_copy: bool) -> Result<TargetDir> {
    let (names, mut target) = (components(into)?, volume.clone());
    for (count, name) in (1..).zip(&names) {
        let mode = if is_copy && count == names.len() { UNFINISHED_MODE } else { 0o777 };
        target = target.open_or_create_dir(name, mode).map_err(|error| match error.kind() {
            ErrorKind::NotADirectory => not_a_folder(&PathBuf::from_iter(&names[..count])),
            _ => fatal_at(&volume.tree_path.join(into))(error),
        })?;
    }
    Ok(target)
}

/// Copies these clear paths, or everything if there are none, to the same paths under `to`, which is created if it is
/// missing. Without `replace`, an entry is skipped if `to` has another by its name.
pub fn export(
    reader: &VolumeReader,
    paths: &[PathBuf],
    to: &Path,
    replace: bool,
    observer: &dyn CopyObserver,
) -> Result<()> {
    let paths = if paths.is_empty() { &[PathBuf::new()] } else { paths };
    let stored = paths.iter().map(|path| reader.find(path).map(|entry| entry.paths.stored));
    let selection = Selection::of(&stored.collect::<Result<Vec<_>, _>>()?, true);
    let (source, reporter) = (&reader.tree, Reporter::new(observer));
    let open_target = || TargetDir::root(&Location::of(to), None);
    let existing = GivenPath::new(to).status().is_ok().then(open_target).transpose()?;
    let inventory = take_inventory(source, &selection, existing.as_deref().map(|dir| (dir, to)), &reporter)?;
    if existing.is_none() {
        // `to` gets the mode of the volume's root only if the whole volume is copied.
        let mode = if matches!(selection, Selection::All) { UNFINISHED_MODE } else { 0o700 };
        GivenPath::new(to).create_dirs(mode).map_err(|(_, error)| fatal_at(to)(error))?.keep();
    }
    copy(source, &inventory, &open_target()?, replace, &reporter)
}

/// Refuses a source that holds the target, as it can through a bind mount.
pub(super) fn take_inventory(
    source: &LayeredTree,
    selection: &Selection,
    target: Option<(&LayeredDir, &Path)>,
    reporter: &Reporter<'_>,
) -> Result<Inventory> {
    let identity = target.map(|(dir, path)| Status::of(&dir.lower).map_err(fatal_at(path))).transpose()?;
    Inventory::take(source, selection, reporter, &mut |dir, entry| {
        let is_target = target.zip(identity).is_some_and(|((target, _), Status { identity, .. })| {
            let is_other = |it: Dir| is_one_inode(it.as_fd(), target.lower.as_fd()) == Some(false);
            entry.status.identity == identity
                && entry.status.kind.is_dir()
                && !dir.lower.open_dir(&entry.stored).is_ok_and(is_other)
        });
        if is_target { Err(holds_target) } else { Ok(()) }
    })
}

fn copy(
    source: &LayeredTree,
    inventory: &Inventory,
    target: &TargetDir,
    replace: bool,
    reporter: &Reporter<'_>,
) -> Result<()> {
    let mode = if replace { CopyMode::Replace } else { CopyMode::Skip };
    copy_tree(source, inventory, target, mode, reporter).map_err(fatal_at(&target.tree_path))?;
    inventory.split_links(source).map(|split| reporter.report(split, EntryError::SplitLink))
}

fn holds_target(path: &Path) -> Diagnostic {
    Diagnostic::new(format!("{} would be copied into itself", escape(path)), "choose folders that lie apart")
}
