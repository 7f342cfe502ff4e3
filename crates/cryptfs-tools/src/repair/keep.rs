//! The folder of damaged originals.
//!
//! Each original lies under its stored name in a folder of its own, whose name tells its state:
//!
//! | Name | State |
//! |---|---|
//! | `TAG.copying` | Not yet whole. Nothing has been changed, so it can go. |
//! | `TAG-INODE.mending` | Whole, and its file may be half mended. The next repair goes on from it. |
//! | `TAG-HASH` | The user's, to keep or delete. |

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use cryptfs_format::rescue;
use rustix::fs::OFlags;

use super::Change;
use super::steps::Steps;
use crate::disk;
use cryptfs_volume::Location;
use cryptfs_volume::names::MENDING_SUFFIX;

pub(super) struct Keep<'a> {
    parent: &'a File,
    name: String,
    /// The key's header, if a user has it in the volume: a folder with several keys may be another's.
    owner: Option<Metadata>,
    /// What the paths that are reported begin with.
    shown_as: PathBuf,
}

impl<'a> Keep<'a> {
    pub(super) fn new(parent: &'a File, location: &Location, shown_as: PathBuf) -> Self {
        let copies = [location.header_path(), location.spare_path()];
        let owner = copies.iter().find_map(|copy| copy.symlink_metadata().ok());
        let owner = owner.filter(|it| location.outside_header().is_none() && it.uid() != 0);
        Self { parent, name: location.quarantine_name(), owner, shown_as }
    }

    /// Keeps a few bytes as the file `name`, unless an earlier repair has.
    pub(super) fn bytes(&self, steps: &mut Steps<'_>, name: &[u8], bytes: &[u8]) -> Result<()> {
        let top = self.make_top(steps)?;
        let holds_them =
            |folder: &File| Ok(disk::read_small(folder, name, bytes.len())?.as_deref() == Some(bytes));
        let item = vacant_or(steps, &top, &[name, bytes].concat(), holds_them)?;
        if !disk::exists(&top, &item)? {
            self.add(steps, &item, name, |steps, file| steps.write(file, bytes, 0))?;
        }
        self.tell(steps, &item, name);
        Ok(())
    }

    /// Moves an entry of any kind here.
    pub(super) fn take(&self, steps: &mut Steps<'_>, dir: &File, name: &[u8]) -> Result<()> {
        let top = self.make_top(steps)?;
        let item = vacant_or(steps, &top, name, |folder| Ok(disk::names(folder)?.next().is_none()))?;
        let folder = steps.folder(&top, &item)?;
        steps.rename(dir, name, &folder, name)?;
        self.tell(steps, &item, name);
        Ok(())
    }

    /// Keeps the copy of `file` that `fill` writes, until [`release`](Self::release).
    pub(super) fn hold(
        &self,
        steps: &mut Steps<'_>,
        file: &File,
        name: &[u8],
        fill: impl FnOnce(&mut Steps<'_>, &File) -> Result<()>,
    ) -> Result<File> {
        let item = mending_name(steps, file)?;
        self.add(steps, &item, name, fill)
    }

    /// The copy that an unfinished repair made of a file with this inode number.
    pub(super) fn held(&self, steps: &Steps<'_>, file: &File) -> Result<Option<File>> {
        let Some(top) = self.top()? else { return Ok(None) };
        let Some((folder, name)) = only_entry(&top, &mending_name(steps, file)?)? else { return Ok(None) };
        disk::open_file(&folder, &name, OFlags::RDONLY).map(Some)
    }

    /// Hands the copy of `file` over to the user.
    pub(super) fn release(&self, steps: &mut Steps<'_>, file: &File) -> Result<()> {
        let (top, mending) =
            (disk::open_folder(self.parent, self.name.as_bytes())?, mending_name(steps, file)?);
        let item = finish(steps, &top, &mending)?;
        if let Some((_, name)) = only_entry(&top, &item)? {
            self.tell(steps, &item, &name);
        }
        Ok(())
    }

    /// Clears up after this repair and earlier ones. Once `all_mended`, no copy is needed any more.
    pub(super) fn tidy(&self, steps: &mut Steps<'_>, all_mended: bool) -> Result<()> {
        let Some(top) = self.top()? else { return Ok(()) };
        discard_draft(steps, &top)?;
        let is_held = |item: &Vec<u8>| {
            item.starts_with(steps.tag.as_bytes()) && item.ends_with(MENDING_SUFFIX.as_bytes())
        };
        let held: Vec<_> = disk::names(&top)?.map_while(Result::ok).filter(is_held).collect();
        for item in held.iter().filter(|_| all_mended) {
            finish(steps, &top, item)?;
        }
        if disk::names(&top)?.next().is_none() {
            steps.remove(self.parent, self.name.as_bytes())?;
        }
        Ok(())
    }

    fn make_top(&self, steps: &mut Steps<'_>) -> Result<File> {
        match &self.owner {
            Some(owner) => steps.folder_for(owner, self.parent, self.name.as_bytes()),
            None => steps.folder(self.parent, self.name.as_bytes()),
        }
    }

    fn top(&self) -> Result<Option<File>> {
        disk::unless_absent(disk::open_folder(self.parent, self.name.as_bytes()))
    }

    fn add(
        &self,
        steps: &mut Steps<'_>,
        item: &[u8],
        name: &[u8],
        fill: impl FnOnce(&mut Steps<'_>, &File) -> Result<()>,
    ) -> Result<File> {
        let top = self.make_top(steps)?;
        discard_draft(steps, &top)?;
        let draft = draft_name(steps);
        let folder = steps.folder(&top, &draft)?;
        let file = steps.draft(&folder, name, (&top.metadata()?, 0o600), fill)?;
        steps.sync(&folder)?;
        // A repair may find the name taken by a folder that the user has emptied.
        steps.replace(&top, &draft, item)?;
        Ok(file)
    }

    fn tell(&self, steps: &mut Steps<'_>, item: &[u8], name: &[u8]) {
        let path = self.shown_as.join(&self.name).join(OsStr::from_bytes(item)).join(OsStr::from_bytes(name));
        steps.tell(Change::Kept(path));
    }
}

fn draft_name(steps: &Steps<'_>) -> Vec<u8> {
    format!("{}.copying", steps.tag).into_bytes()
}

fn mending_name(steps: &Steps<'_>, file: &File) -> Result<Vec<u8>> {
    Ok(format!("{}-{}{MENDING_SUFFIX}", steps.tag, file.metadata()?.ino()).into_bytes())
}

fn only_entry(top: &File, item: &[u8]) -> Result<Option<(File, Vec<u8>)>> {
    let Some(folder) = disk::unless_absent(disk::open_folder(top, item))? else { return Ok(None) };
    let name = disk::names(&folder)?.next().transpose()?;
    Ok(name.map(|name| (folder, name)))
}

fn discard_draft(steps: &mut Steps<'_>, top: &File) -> Result<()> {
    let draft = draft_name(steps);
    while let Some((folder, name)) = only_entry(top, &draft)? {
        steps.remove(&folder, &name)?;
    }
    steps.remove(top, &draft)
}

fn finish(steps: &mut Steps<'_>, top: &File, mending: &[u8]) -> Result<Vec<u8>> {
    let item = vacant_or(steps, top, mending, |_| Ok(false))?;
    steps.rename(top, mending, top, &item)?;
    Ok(item)
}

/// The first name for `source` that is free, or whose folder `will_do`.
fn vacant_or(
    steps: &Steps<'_>,
    top: &File,
    source: &[u8],
    will_do: impl Fn(&File) -> Result<bool>,
) -> Result<Vec<u8>> {
    for item in rescue::names(b"", &steps.tag, source) {
        match disk::unless_absent(disk::open_folder(top, &item))? {
            Some(folder) if !will_do(&folder).unwrap_or(false) => {}
            _ => return Ok(item),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}
