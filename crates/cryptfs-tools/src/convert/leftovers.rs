//! What is left of the source when a move ends. Only its header and its side files are ever deleted.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs::name::{FOLDER_IV_FILE, Shape};
use cryptfs_format::marker::{MarkerHead, MoveKind};
use cryptfs_format::name;
use cryptfs_layers::NameResolver;
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::names::is_temp_copy;
use cryptfs_volume::{Format, HeaderFile, Location, Naming};
use lowerfs::errno::unless_absent;
use lowerfs::{Dir, Durability, LowerFolder, Replace, StoredName, Widening, known_name};

use super::request::MoveRequest;
use super::trees::MoveTrees;
use crate::layered::{EntryName, LayeredTree, SearchDepth};
use crate::read::fatal_at;
use crate::read::unfinished::has_id;

/// More than any side file or header.
const MAX_SMALL_FILE_LEN: usize = 1 << 20;

/// The entries of the root that will not move, although they are clear text or need an old key.
pub(super) fn staying(request: &MoveRequest<'_>, trees: &MoveTrees) -> Result<Vec<OsString>> {
    let (location, mut staying) = (request.location, Vec::new());
    let headers = [location.header_path(), location.spare_path()];
    for stored in trees.source.root.lower.names().map_err(fatal_at(location.dir()))? {
        let stored = stored.map_err(fatal_at(location.dir()))?;
        let is_header = |path: &PathBuf| {
            path.file_name() == Some(stored.as_os_str()) || HeaderFile::is_temp_name(&stored, path)
        };
        let is_new = has_id(&stored, trees.target.root_id.as_slice())
            || is_temp_copy(&stored)
            || stored == location.marker_name();
        if !is_new
            && !headers.iter().any(is_header)
            && stays(trees, &stored).map_err(fatal_at(&location.dir().join(stored.as_os_str())))?
        {
            staying.push(stored.as_os_str().to_owned());
        }
    }
    staying.sort();
    Ok(staying)
}

/// A wrong "no" would let the only header for what stays be deleted.
fn stays(MoveTrees { source, retired, .. }: &MoveTrees, stored: &StoredName) -> io::Result<bool> {
    if !matches!(source.classify(&source.root, stored)?, EntryName::Foreign) {
        return Ok(false);
    }
    if source.naming.is_none() {
        return match has_contents(&source.root.lower.with_widening(Widening::Never), stored) {
            // Such as `lost+found`, to an ordinary user.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => {
                Ok(false)
            }
            found => found,
        };
    }
    let mut answers =
        [source].into_iter().chain(retired).map(|tree| tree.holds_data(stored, SearchDepth::Thorough));
    answers.find(|answer| !matches!(answer, Ok(false))).unwrap_or(Ok(false))
}

fn has_contents(root: &Dir, name: &StoredName) -> io::Result<bool> {
    let status = root.status_of(name)?.ok_or(ErrorKind::NotFound)?;
    if !status.kind.is_dir() {
        return Ok(status.size > 0);
    }
    for inner in root.open_dir(name)?.names()? {
        let is_syncthings_note = inner?.as_bytes().starts_with(b"syncthing-folder-");
        if !is_syncthings_note || name.as_bytes() != b".stfolder" {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The encrypted side that files have left.
pub(super) struct OldSide<'a> {
    pub(super) location: &'a Location,
    pub(super) format: Format,
    /// Whether its key will be in no header once the move has ended.
    pub(super) loses_header: bool,
    /// Whether something stays in the root that needs that key.
    pub(super) keeps_header: bool,
}

/// Moves what could not be read into a new folder in the quarantine, which is a volume with the old header. Gives that
/// folder, if there was anything to keep.
pub(super) fn set_aside(side: &OldSide<'_>, source: &LayeredTree) -> io::Result<Option<PathBuf>> {
    let (&OldSide { location, format, loses_header, keeps_header }, root) = (side, &source.root.lower);
    let create = || create_old_key_dir(location, root, format, loses_header);
    let mut kept = (keeps_header && loses_header).then(create).transpose()?;
    for stored in root.names()? {
        let stored = stored?;
        if !matches!(source.classify(&source.root, &stored)?, EntryName::Foreign) {
            let (dir, _) = match &kept {
                Some(kept) => kept,
                None => kept.insert(create()?),
            };
            if let Some(side) = source.root.layer.side_file(&stored) {
                copy_side_file(root, dir, &side)?;
            }
            root.rename(&stored, dir, &stored, Replace::No)?;
            dir.sync()?;
        }
    }
    root.sync()?;
    remove_side_files(source, kept.is_none())?;
    Ok(kept.map(|(_, path)| path))
}

fn create_old_key_dir(
    location: &Location,
    root: &Dir,
    format: Format,
    with_header: bool,
) -> io::Result<(Dir, PathBuf)> {
    let create_if_absent = |parent: &Dir, name: &StoredName| {
        if parent.contains(name)? {
            return Ok(false);
        }
        parent.create_dir(name, 0o700).and_then(|()| parent.sync()).map(|()| true)
    };
    let top = known_name(location.quarantine_name());
    create_if_absent(root, &top)?;
    let quarantine = root.open_dir(&top)?;
    let mut names = (1u32..).map(|number| known_name(format!("old-key-{number}")));
    let name = loop {
        let name = names.next().ok_or(ErrorKind::AlreadyExists)?;
        if create_if_absent(&quarantine, &name)? {
            break name;
        }
    };
    let (dir, path) =
        (quarantine.open_dir(&name)?, location.dir().join(top.as_os_str()).join(name.as_os_str()));
    if format == Format::Gocryptfs {
        copy_side_file(root, &dir, &known_name(FOLDER_IV_FILE))?;
    }
    // There the header has no key name.
    let copies = location.header_files(format).into_iter().zip(Location::of(&path).header_files(format));
    for (from, to) in copies.filter(|_| with_header) {
        if let Some(Some(bytes)) = unless_absent(location.resolve(&from).read_small(MAX_SMALL_FILE_LEN))? {
            dir.write_side_file(&name_of(&to), &bytes, Durability::Synced)?;
        }
    }
    Ok((dir, path))
}

fn name_of(header: &Path) -> StoredName {
    known_name(header.file_name().unwrap_or_default().as_bytes())
}

fn copy_side_file(from: &Dir, to: &Dir, name: &StoredName) -> io::Result<()> {
    let contents = from.read_side_file(name, MAX_SMALL_FILE_LEN)?;
    contents.map_or(Ok(()), |contents| to.write_side_file(name, &contents, Durability::Synced))
}

/// Removes the side files of the source's long names in the root, unless their entries have stayed. Their conflict
/// copies go only if `all_moved`, since one can hold the only name of an entry that was set aside.
fn remove_side_files(source: &LayeredTree, all_moved: bool) -> io::Result<()> {
    let root = &source.root.lower;
    for stored in root.names()? {
        let stored = stored?;
        let entry = match Shape::of(stored.as_bytes()) {
            _ if source.has_root_id(&stored) => {
                let is_copy = all_moved && source.root.is_litter(&stored)?;
                let original = name::original_of_side_copy(stored.as_bytes()).filter(|_| is_copy);
                name::entry_of_side_file(original.as_deref().unwrap_or(stored.as_bytes()))
            }
            Shape::SideFileOf(entry) if source.naming == Some(Naming::Gocryptfs) => Some(entry.to_vec()),
            _ => None,
        };
        if let Some(entry) = entry
            && !root.contains(&StoredName::new(entry)?)?
        {
            root.remove(&stored)?;
        }
    }
    root.sync()
}

/// Removes a header that no file needs any more. One that is kept outside the folder is its owner's to delete.
pub(super) fn remove_old_header(head: &MarkerHead, location: &Location) -> Result<()> {
    let inside = location.with_header(None);
    let format = if head.from_gocryptfs { Format::Gocryptfs } else { Format::Native };
    let mut old = Vec::new();
    if location.outside_header().is_none() && (head.from_gocryptfs || head.kind == MoveKind::Decrypt) {
        old.extend(inside.header_files(format).iter().rev().map(|path| name_of(path)));
    }
    old.extend(head.from_gocryptfs.then(|| known_name(FOLDER_IV_FILE)));
    remove_headers(location, old)
}

/// Removes the header that an undone `encrypt` has made, unless it is kept outside the folder.
pub(super) fn remove_new_header(head: &MarkerHead, location: &Location) -> Result<()> {
    let is_new =
        matches!(head.kind, MoveKind::Encrypt | MoveKind::Migrate) && location.outside_header().is_none();
    let new = if is_new { location.header_files(Format::Native) } else { Vec::new() };
    remove_headers(location, new.iter().rev().map(|path| name_of(path)).collect())
}

/// Removes these entries of the root in their order, and then any temporary headers.
fn remove_headers(location: &Location, mut old: Vec<StoredName>) -> Result<()> {
    let (root, dir) = (location.root()?, location.dir());
    // A run that was killed may have left temporary headers, which open the volume as well as the real one.
    let native = location.with_header(None).header_files(Format::Native);
    for name in root.names().map_err(fatal_at(dir))? {
        let name = name.map_err(fatal_at(dir))?;
        if native.iter().any(|path| HeaderFile::is_temp_name(&name, path)) {
            old.push(name);
        }
    }
    old.iter().try_for_each(|name| root.remove(name).map_err(fatal_at(&dir.join(name.as_os_str()))))?;
    root.sync_if_readable().map_err(fatal_at(dir))
}
