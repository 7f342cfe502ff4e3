//! What is left of the source when a move ends. Only its header and side files are ever deleted.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs::name::{self as theirs, FOLDER_IV_FILE};
use cryptfs_format::name;
use wrapfs::{Durability, LowerFolder, StoredName};

use super::sides::Sides;
use super::{Head, Kind, Order};
use crate::copy::Error;
use crate::copy::probe::holds_sealed;
use crate::copy::tree::{Folder, Form, Seen, Tree, is_draft};
use crate::disk;
use crate::disk::sync_folder;
use cryptfs_volume::{Format, HeaderFile, Location, Naming};

/// More than any side file or header.
const SMALL: usize = 1 << 20;

/// What is in the root and will not move, though it is clear text or needs the source's key.
pub(super) fn staying(order: &Order<'_>, sides: &Sides) -> Result<Vec<OsString>, Error> {
    let Sides { source, target, .. } = sides;
    let mut staying = Vec::new();
    for stored in source.root.stored_names().map_err(Error::at(&source.path))? {
        let stored = stored.map_err(Error::at(&source.path))?;
        let (name, path) = (stored.as_bytes(), source.path.join(OsStr::from_bytes(stored.as_bytes())));
        let is_new = target.form.claims(name) || is_draft(name) || path == order.location.marker_path();
        if !is_new
            && !is_header(order.location, name)
            && stays(sides, &stored, &path).map_err(Error::at(&path))?
        {
            staying.push(OsStr::from_bytes(name).to_owned());
        }
    }
    staying.sort();
    Ok(staying)
}

/// A wrong "no" would let the only header of what stays be deleted.
fn stays(Sides { source, retired, .. }: &Sides, stored: &StoredName, path: &Path) -> io::Result<bool> {
    if !matches!(source.see(&source.root, stored)?, Seen::Other) {
        return Ok(false);
    }
    if source.form == Form::Clear {
        return match has_contents(path) {
            // Such as `lost+found`, to an ordinary user.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => {
                Ok(false)
            }
            found => found,
        };
    }
    for tree in [source].into_iter().chain(retired) {
        if holds_sealed(tree.form, &tree.root, stored, usize::MAX)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_header(location: &Location, name: &[u8]) -> bool {
    let is_it = |copy: &PathBuf| {
        copy.file_name() == Some(OsStr::from_bytes(name))
            || HeaderFile::is_temp_name(&disk::to_name(name), copy)
    };
    [location.header_path(), location.spare_path()].iter().any(is_it)
}

fn has_contents(path: &Path) -> io::Result<bool> {
    let status = path.symlink_metadata()?;
    if !status.is_dir() {
        return Ok(status.len() > 0);
    }
    for entry in path.read_dir()? {
        let is_syncthings_note = entry?.file_name().as_bytes().starts_with(b"syncthing-folder-");
        if !is_syncthings_note || !path.ends_with(".stfolder") {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Moves what could not be read into a folder of its own, which is a volume with the old header. Gives
/// that folder, if there was anything to keep.
pub(super) fn set_aside(
    order: &Order<'_>,
    sides: &Sides,
    keeps_header: bool,
) -> Result<Option<PathBuf>, Error> {
    let source = &sides.source;
    let Some(format) = order.from().map(cryptfs_volume::Key::format) else { return Ok(None) };
    let has_own_header =
        order.location.outside_header().is_none() && matches!(order.kind, Kind::Migrate | Kind::Decrypt);
    let work = || {
        let mut kept = None;
        if keeps_header && has_own_header {
            kept = Some(make_kept(order, source, format, true)?);
        }
        for stored in source.root.stored_names()? {
            let stored = stored?;
            if let Seen::Entry(_) | Seen::Unreadable = source.see(&source.root, &stored)? {
                let (folder, _) = match &kept {
                    Some(kept) => kept,
                    None => kept.insert(make_kept(order, source, format, has_own_header)?),
                };
                let side = source.form.side_file(stored.as_bytes());
                side.map_or(Ok(()), |side| copy_small(&source.root, folder, &side))?;
                source.root.rename(&stored, folder, &stored, false)?;
                folder.sync()?;
            }
        }
        source.root.sync()?;
        remove_side_files(source, kept.is_none())?;
        io::Result::Ok(kept.map(|(_, path)| path))
    };
    work().map_err(Error::at(&source.path))
}

fn make_kept(
    order: &Order<'_>,
    source: &Tree,
    format: Format,
    with_header: bool,
) -> io::Result<(Folder, PathBuf)> {
    let top = order.location.quarantine_name();
    let make = |parent: &Folder, name: &str| {
        let name = StoredName::new(name)?;
        let is_new = parent.status_of(&name)?.is_none();
        if is_new {
            parent.make_folder(&name, 0o700).and_then(|()| parent.sync())?;
        }
        parent.folder(&name).map(|folder| (folder, is_new))
    };
    let parent = make(&source.root, &top)?.0;
    for name in (1u32..).map(|number| format!("old-key-{number}")) {
        let (folder, true) = make(&parent, &name)? else { continue };
        let path = source.path.join(&top).join(name);
        if format == Format::Gocryptfs {
            copy_small(&source.root, &folder, FOLDER_IV_FILE.as_bytes())?;
        }
        if with_header {
            let copies = [order.location.header_path_in(format), order.location.spare_path()];
            let copies = &copies[..if format == Format::Native { 2 } else { 1 }];
            let unnamed = Location::of(&path);
            for (copy, to) in copies.iter().zip([unnamed.header_path_in(format), unnamed.spare_path()]) {
                if let Some(bytes) = disk::unless_absent(fs::read(copy))? {
                    let name = StoredName::new(to.file_name().unwrap_or_default().as_bytes())?;
                    folder.below().write_side_file(&name, &bytes, Durability::Synced)?;
                }
            }
        }
        return Ok((folder, path));
    }
    Err(ErrorKind::AlreadyExists.into())
}

fn copy_small(from: &Folder, to: &Folder, name: &[u8]) -> io::Result<()> {
    let name = StoredName::new(name)?;
    let contents = from.below().read_side_file(&name, SMALL)?;
    contents.map_or(Ok(()), |contents| to.below().write_side_file(&name, &contents, Durability::Synced))
}

/// Those of the source's long names in the root, unless their entries have stayed. Their conflict copies go
/// only if `all_moved`, since one can be all that names an entry which was set aside.
fn remove_side_files(source: &Tree, all_moved: bool) -> io::Result<()> {
    for stored in source.root.stored_names()? {
        let stored = stored?;
        let entry = match (source.form, theirs::Shape::of(stored.as_bytes())) {
            (Form::Native(_), _) if source.form.claims(stored.as_bytes()) => {
                let is_copy = all_moved && source.root.is_litter(&stored)?;
                let original = name::original_of_side_copy(stored.as_bytes()).filter(|_| is_copy);
                name::entry_of_side_file(original.as_deref().unwrap_or(stored.as_bytes()))
            }
            (Form::Gocryptfs(Naming::Gocryptfs), theirs::Shape::SideFileOf(entry)) => Some(entry.to_vec()),
            _ => None,
        };
        if let Some(entry) = entry
            && source.root.status_of(&StoredName::new(entry)?)?.is_none()
        {
            source.root.remove(&stored)?;
        }
    }
    source.root.sync()
}

/// A header that is kept elsewhere is its owner's to delete.
pub(super) fn remove_old_header(head: &Head, location: &Location) -> Result<(), Error> {
    let (dir, inside) = (location.dir(), location.with_header(None));
    let native = [inside.spare_path(), inside.header_path()];
    let (config, iv) = (inside.header_path_in(Format::Gocryptfs), dir.join(FOLDER_IV_FILE));
    let mut old = match (head.kind, head.from_gocryptfs) {
        (_, true) if location.outside_header().is_none() => vec![config, iv],
        (_, true) => vec![iv],
        (Kind::Decrypt, false) if location.outside_header().is_none() => native.to_vec(),
        _ => Vec::new(),
    };
    // A run that was killed may have left these, which are as good as a header.
    for name in disk::names(disk::open_volume(location)?).map_err(Error::at(dir))? {
        let name = name.map_err(Error::at(dir))?;
        if native.iter().any(|copy| HeaderFile::is_temp_name(&disk::to_name(&name), copy)) {
            old.push(dir.join(OsStr::from_bytes(&name)));
        }
    }
    old.iter().try_for_each(|path| remove(path))?;
    Ok(sync_folder(dir)?)
}

fn remove(path: &Path) -> Result<(), Error> {
    disk::unless_absent(fs::remove_file(path)).map(drop).map_err(Error::at(path))
}
