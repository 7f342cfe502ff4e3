//! Copies clear files into a volume, and out of one.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use lowerfs::is_one_inode;
use wrapfs::{Durability, StoredName};

use super::engine::{Engine, Existing, Rules};
use super::inventory::{Choice, Inventory};
use super::pairs::UNFINISHED;
use super::reader::names_in;
use super::report::Reporter;
use super::tree::{Folder, Tree};
use super::{Error, Observer, Reader, Refusal, Tally, Trouble};
use crate::disk::sync_folder;
use cryptfs_volume::WriteKey;
use lowerfs::parent_of;

/// Copies what the folder `from` holds, or the entry `from` itself if it is no folder, to the clear path
/// `into` of the volume of `key`. Without `replace`, an entry stays out if the volume has another by its name.
pub fn import(
    key: &WriteKey,
    from: &Path,
    into: &Path,
    replace: bool,
    observer: &dyn Observer,
) -> Result<Tally, Error> {
    let names = names_in(into)?;
    let is_folder = match fs::metadata(from) {
        Ok(status) => status.is_dir(),
        // A link that leads nowhere is copied as it is.
        Err(_) if from.is_symlink() => false,
        Err(error) => return Err(Error::at(from)(error)),
    };
    let (source, choice) = if is_folder {
        (Tree::open(from, None)?.read_only(), Choice::All)
    } else {
        let name =
            StoredName::new(from.file_name().unwrap_or_default().as_bytes()).map_err(Error::at(from))?;
        (Tree::open(parent_of(from), None)?.read_only(), Choice::Only([(name, Choice::All)].into()))
    };
    let mut target = Tree::at(key.location(), Some(key.key()))?;
    let reporter = Reporter::new(observer);
    let inventory = take_inventory(&source, &choice, Some(&target), &reporter)?;
    for (number, name) in (1..).zip(&names) {
        let mode = if is_folder && number == names.len() { UNFINISHED } else { 0o777 };
        let folder = enter_or_make(&target.root, name, mode).map_err(|error| match error.kind() {
            ErrorKind::NotADirectory => Refusal::NotAFolder.at(PathBuf::from_iter(&names[..number])),
            _ => Error::at(&key.location().dir().join(into))(error),
        });
        target.root = folder?.into();
    }
    copy((&source, &target), &inventory, replace, &reporter)
}

/// Copies these clear paths, or everything if there are none, to the same paths under `to`, which is made
/// if it is missing. Without `replace`, an entry stays out if `to` has another by its name.
pub fn export(
    reader: &Reader,
    paths: &[PathBuf],
    to: &Path,
    replace: bool,
    observer: &dyn Observer,
) -> Result<Tally, Error> {
    let (choice, reporter) = (reader.choose(paths)?, Reporter::new(observer));
    let existing = to.exists().then(|| Tree::open(to, None)).transpose()?;
    let inventory = take_inventory(&reader.tree, &choice, existing.as_ref(), &reporter)?;
    if existing.is_none() {
        // Only the whole volume has a counterpart of `to`, which gives it its mode.
        let mode = if matches!(choice, Choice::All) { UNFINISHED } else { 0o700 };
        DirBuilder::new().recursive(true).mode(0o700).create(parent_of(to)).map_err(Error::at(to))?;
        DirBuilder::new().mode(mode).create(to).map_err(Error::at(to))?;
        sync_folder(parent_of(to))?;
    }
    copy((&reader.tree, &Tree::open(to, None)?), &inventory, replace, &reporter)
}

fn take_inventory(
    source: &Tree,
    choice: &Choice,
    target: Option<&Tree>,
    reporter: &Reporter<'_>,
) -> Result<Inventory, Error> {
    let target = match target {
        Some(Tree { root, path, .. }) => {
            Some((root, root.entry().status().map_err(Error::at(path))?.identity))
        }
        None => None,
    };
    Inventory::take(source, choice, reporter, &mut |sight| {
        let is_target = target.is_some_and(|(root, identity)| {
            let is_other = |it: Folder| is_one_inode(it.as_fd(), root.as_fd()) == Some(false);
            sight.status.identity == identity
                && sight.status.kind.is_dir()
                && !sight.folder.folder(sight.stored).is_ok_and(is_other)
        });
        if is_target { Err(Refusal::HoldsTarget) } else { Ok(()) }
    })
}

fn copy(
    trees: (&Tree, &Tree),
    inventory: &Inventory,
    replace: bool,
    reporter: &Reporter<'_>,
) -> Result<Tally, Error> {
    let existing = if replace { Existing::Replace } else { Existing::Refuse };
    Engine::run(trees, inventory, Rules { existing, keeps_all: false, distrusts: false }, reporter)?;
    reporter.tell(inventory.split_links(trees.0)?, Trouble::SplitLink);
    Ok(*reporter.tally.lock())
}

pub(super) fn enter_or_make(parent: &Folder, name: &std::ffi::OsStr, mode: u32) -> io::Result<Folder> {
    let stored = parent.stored_name(name)?;
    if parent.status_of(&stored)?.is_none() {
        parent.prepare(name, &stored, Durability::Synced)?;
        parent.make_folder(&stored, mode)?;
    }
    let folder = parent.folder(&stored)?;
    // An earlier run may have ended between making and furnishing it.
    if folder.stored_names()?.next().is_none() {
        folder.furnish(Durability::Synced)?;
    }
    parent.sync().map(|()| folder)
}
