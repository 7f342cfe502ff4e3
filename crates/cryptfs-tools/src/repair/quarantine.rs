//! The folder in which a repair keeps the originals of what it changes.
//!
//! Each original lies under its stored name in a folder of its own, an *item*, whose name tells its state:
//!
//! | Name | State |
//! |---|---|
//! | `TAG.copying` | Not yet whole. Nothing has been changed, so it can go. |
//! | `TAG-INODE.mending` | Whole, and its file may be half mended. The next repair goes on from it. |
//! | `TAG-HASH` | The user's, to keep or delete. |

use std::io::{ErrorKind, Result};
use std::path::PathBuf;

use cryptfs_format::rescue;
use cryptfs_volume::Location;
use cryptfs_volume::names::MENDING_SUFFIX;
use lowerfs::errno::unless_absent;
use lowerfs::{Dir, File, LowerFolder, Replace, Status, StoredName, known_name};
use rustix::fs::OFlags;

use super::steps::{RepairAction, Steps};

pub(super) struct Quarantine {
    parent: Dir,
    name: StoredName,
    /// The status of the key's header, if a user has that in the volume. The folder is then made for that user, since a
    /// root with several keys may belong to another.
    owner: Option<Status>,
    /// What the paths that are reported begin with.
    shown_as: PathBuf,
}

impl Quarantine {
    pub(super) fn new(parent: &Dir, location: &Location, shown_as: PathBuf) -> Self {
        let copies = [location.header_path(), location.spare_path()];
        let owner = copies.iter().find_map(|copy| location.resolve(copy).link_status().ok());
        let owner = owner.filter(|status| location.outside_header().is_none() && status.uid != 0);
        Self { parent: parent.clone(), name: known_name(location.quarantine_name()), owner, shown_as }
    }

    /// Keeps a few bytes as the file `name`, unless an earlier repair has.
    pub(super) fn keep_bytes(&self, steps: &mut Steps<'_>, name: &StoredName, bytes: &[u8]) -> Result<()> {
        let top = self.open_or_create(steps)?;
        let holds_them = |item: &Dir| Ok(item.read_small(name, bytes.len())?.as_deref() == Some(bytes));
        let item = item_name(steps, &top, &[name.as_bytes(), bytes].concat(), holds_them)?;
        if !top.contains(&item)? {
            add_item(steps, &top, &item, name, |steps, file| steps.write(file, bytes, 0))?;
        }
        self.report(steps, &item, name);
        Ok(())
    }

    /// Moves an entry of any kind here.
    pub(super) fn move_in(&self, steps: &mut Steps<'_>, dir: &Dir, name: &StoredName) -> Result<()> {
        let top = self.open_or_create(steps)?;
        let item = item_name(steps, &top, name.as_bytes(), |item| Ok(item.names()?.next().is_none()))?;
        let item_dir = steps.open_or_create_dir(&top, &item, &Status::of(&top)?)?;
        // An empty item would count as a kept original.
        steps.rename(dir, name, &item_dir, name, Replace::No).inspect_err(|_| drop(top.remove_dir(&item)))?;
        self.report(steps, &item, name);
        Ok(())
    }

    /// Keeps the copy of `file` that `fill` writes as a mending item, until [`release`](Self::release). Gives that copy.
    pub(super) fn hold(
        &self,
        steps: &mut Steps<'_>,
        file: &File,
        name: &StoredName,
        fill: impl FnOnce(&mut Steps<'_>, &File) -> Result<()>,
    ) -> Result<File> {
        let (top, item) = (self.open_or_create(steps)?, mending_name(steps, file)?);
        add_item(steps, &top, &item, name, fill)?;
        top.open_dir(&item)?.open_file(name, OFlags::RDONLY)
    }

    /// The copy that an unfinished repair made of a file with this inode number.
    pub(super) fn held(&self, steps: &Steps<'_>, file: &File) -> Result<Option<File>> {
        let Some(top) = unless_absent(self.parent.open_dir(&self.name))? else { return Ok(None) };
        let entry = first_entry(&top, &mending_name(steps, file)?)?;
        entry.map(|(item, name)| item.open_file(&name, OFlags::RDONLY)).transpose()
    }

    /// Hands the copy of `file` over to the user.
    pub(super) fn release(&self, steps: &mut Steps<'_>, file: &File) -> Result<()> {
        let (top, mending) = (self.parent.open_dir(&self.name)?, mending_name(steps, file)?);
        let item = release_item(steps, &top, &mending)?;
        if let Some((_, name)) = first_entry(&top, &item)? {
            self.report(steps, &item, &name);
        }
        Ok(())
    }

    /// Clears up after this repair and earlier ones. Once `all_mended`, no copy is needed any more.
    pub(super) fn tidy(&self, steps: &mut Steps<'_>, all_mended: bool) -> Result<()> {
        let top = self.parent.open_dir(&self.name)?;
        discard_copying(steps, &top)?;
        let is_held =
            |item: &[u8]| item.starts_with(steps.tag.as_bytes()) && item.ends_with(MENDING_SUFFIX.as_bytes());
        let held = Vec::from_iter(top.names()?.map_while(Result::ok).filter(|item| is_held(item.as_bytes())));
        for item in held.iter().filter(|_| all_mended) {
            release_item(steps, &top, item)?;
        }
        if top.names()?.next().is_none() {
            steps.remove(&self.parent, &self.name)?;
        }
        Ok(())
    }

    fn open_or_create(&self, steps: &mut Steps<'_>) -> Result<Dir> {
        let owner = self.owner.map_or_else(|| Status::of(&self.parent), Ok)?;
        steps.open_or_create_dir(&self.parent, &self.name, &owner)
    }

    fn report(&self, steps: &mut Steps<'_>, item: &StoredName, name: &StoredName) {
        let path = PathBuf::from_iter([&self.name, item, name].map(StoredName::as_os_str));
        steps.report(RepairAction::Kept(self.shown_as.join(path)));
    }
}

/// Makes `item` appear whole, with the file `name` that `fill` writes.
fn add_item(
    steps: &mut Steps<'_>,
    top: &Dir,
    item: &StoredName,
    name: &StoredName,
    fill: impl FnOnce(&mut Steps<'_>, &File) -> Result<()>,
) -> Result<()> {
    let (copying, owner) = (discard_copying(steps, top)?, Status::of(top)?);
    let dir = steps.open_or_create_dir(top, &copying, &owner)?;
    let temp = steps.temp_file(&dir, &steps.temp_name(""), (&owner, 0o600), fill)?;
    steps.run(|| temp.persist(name))?;
    // The name may be taken by an item that the user has emptied.
    steps.rename(top, &copying, top, item, Replace::Yes)
}

fn mending_name(steps: &Steps<'_>, file: &File) -> Result<StoredName> {
    Ok(known_name(format!("{}-{}{MENDING_SUFFIX}", steps.tag, Status::of(file)?.identity.inode)))
}

fn first_entry(top: &Dir, item: &StoredName) -> Result<Option<(Dir, StoredName)>> {
    let Some(dir) = unless_absent(top.open_dir(item))? else { return Ok(None) };
    Ok(dir.names()?.next().transpose()?.map(|name| (dir, name)))
}

/// Removes the item that is not yet whole, and gives its name.
fn discard_copying(steps: &mut Steps<'_>, top: &Dir) -> Result<StoredName> {
    let copying = known_name(format!("{}.copying", steps.tag));
    while let Some((dir, name)) = first_entry(top, &copying)? {
        steps.remove(&dir, &name)?;
    }
    steps.remove(top, &copying).map(|()| copying)
}

fn release_item(steps: &mut Steps<'_>, top: &Dir, mending: &StoredName) -> Result<StoredName> {
    let item = item_name(steps, top, mending.as_bytes(), |_| Ok(false))?;
    steps.rename(top, mending, top, &item, Replace::No).map(|()| item)
}

/// The first name with a hash of `source` that is free, or whose item `will_do`.
fn item_name(
    steps: &Steps<'_>,
    top: &Dir,
    source: &[u8],
    will_do: impl Fn(&Dir) -> Result<bool>,
) -> Result<StoredName> {
    for name in rescue::names(b"", &steps.tag, source).map(known_name) {
        match unless_absent(top.open_dir(&name))? {
            Some(item) if !will_do(&item).unwrap_or(false) => {}
            _ => return Ok(name),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}
