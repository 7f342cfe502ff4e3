//! What is left of the source when a move ends. Only its header and side files are ever deleted.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs::name::{self as theirs, FOLDER_IV_FILE};
use cryptfs_format::name;
use wrapfs::{Durability, LowerFolder, StoredName};

use super::sides::{Sides, is_housekeeping, is_own};
use super::{Head, Kind, Order};
use crate::offline::Error;
use crate::offline::tree::{Folder, Form, Seen, Tree};
use crate::publish::{is_draft_of, sync_folder};
use crate::{Format, Location, Naming, disk};

/// More than any side file or header.
const SMALL: usize = 1 << 20;

/// Whether something will stay in the root that only the old header may open.
pub(super) fn need_header(order: &Order<'_>, sides: &Sides) -> Result<bool, Error> {
    let source = &sides.source;
    let needs_it = |stored: io::Result<StoredName>| {
        let stored = stored?;
        let name = stored.as_bytes();
        io::Result::Ok(match source.form {
            Form::Clear => false,
            // Such a name may be a tool's, or that of a file in the volume.
            Form::Gocryptfs(Naming::Plain) => is_housekeeping(name) && !is_own(name) && name != b"lost+found",
            // Syncthing keeps old versions of stored files in the second.
            _ if name == order.location.kept_folder().as_bytes() || name == b".stversions" => true,
            _ => {
                let is_retired = (source.is_outside)(name) && name::looks_stored(name);
                is_retired
                    || (!sides.has_neighbours && matches!(source.see(&source.root, &stored)?, Seen::Foreign))
            }
        })
    };
    let mut names = source.root.stored_names().map_err(Error::at(&source.path))?;
    names
        .try_fold(false, |so_far, name| Ok(so_far || needs_it(name)?))
        .map_err(Error::at::<io::Error>(&source.path))
}

/// Moves what could not be read into a folder of its own, which is a volume with the old header. Gives
/// that folder, if there was anything to keep.
pub(super) fn set_aside(
    order: &Order<'_>,
    sides: &Sides,
    keeps_header: bool,
) -> Result<Option<PathBuf>, Error> {
    let source = &sides.source;
    let Some(format) = order.from.map(crate::Key::format) else { return Ok(None) };
    let has_own_header =
        order.location.header.is_none() && matches!(order.kind, Kind::Migrate | Kind::Decrypt);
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
                let side = match format {
                    Format::Native => name::side_file(stored.as_bytes()),
                    Format::Gocryptfs => {
                        Some(theirs::side_file(stored.as_bytes())).filter(|it| it.len() <= 255)
                    }
                };
                side.map_or(Ok(()), |side| copy_small(&source.root, folder, &side))?;
                source.root.rename(&stored, folder, &stored, false)?;
                folder.sync()?;
            }
        }
        source.root.sync()?;
        remove_side_files(source)?;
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
    let top = order.location.kept_folder();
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

/// Those of the source's long names in the root, unless their entries have stayed.
fn remove_side_files(source: &Tree) -> io::Result<()> {
    for stored in source.root.stored_names()? {
        let stored = stored?;
        let entry = match (source.form, theirs::Shape::of(stored.as_bytes())) {
            (Form::Native(_), _) if source.form.claims(stored.as_bytes()) => {
                name::entry_of_side_file(stored.as_bytes())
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

/// The names in the root that no move touches.
pub(super) fn housekeeping(sides: &Sides) -> Result<Vec<OsString>, Error> {
    let names = sides.source.root.stored_names().map_err(Error::at(&sides.source.path))?.flatten();
    let names =
        names.filter(|name| is_housekeeping(name.as_bytes()) && !name.as_bytes().starts_with(b"cryptfs."));
    let mut names = Vec::from_iter(names.map(|name| OsString::from(OsStr::from_bytes(name.as_bytes()))));
    names.sort();
    Ok(names)
}

/// A header that is kept elsewhere is its owner's to delete.
pub(super) fn remove_old_header(head: &Head, location: &Location) -> Result<(), Error> {
    let (dir, inside) = (&location.dir, Location { header: None, ..location.clone() });
    let native = [inside.spare_path(), inside.header_path()];
    let (config, iv) = (inside.header_path_in(Format::Gocryptfs), dir.join(FOLDER_IV_FILE));
    let mut old = match (head.kind, head.from_gocryptfs) {
        (_, true) if location.header.is_none() => vec![config, iv],
        (_, true) => vec![iv],
        (Kind::Decrypt, false) if location.header.is_none() => native.to_vec(),
        _ => Vec::new(),
    };
    // A run that was killed may have left these, which are as good as a header.
    let drafts = disk::names(disk::open_root(dir)?).map_err(Error::at(dir))?.flatten();
    let drafts = drafts.filter(|name| native.iter().any(|copy| is_draft_of(name, copy)));
    old.extend(drafts.map(|name| dir.join(OsStr::from_bytes(&name))));
    old.iter().try_for_each(|path| remove(path))?;
    Ok(sync_folder(dir)?)
}

fn remove(path: &Path) -> Result<(), Error> {
    disk::unless_absent(fs::remove_file(path)).map(drop).map_err(Error::at(path))
}
