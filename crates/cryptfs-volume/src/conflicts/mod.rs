//! Finding the copies that sync tools make of a header that was changed in two places.
//!
//! A further key's header is named much as such a copy is, so the volume ID says whose it is. Only the name tells it
//! from a backup.

mod maker;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_format::header::Header;
use cryptfs_format::name::is_unfinished_transfer;
use rustix::fs::{CWD, OFlags};

pub use self::maker::{BEFORE_MERGE, BEFORE_REKEY, Maker};
use crate::location::parent_of;
use crate::{Error, HeaderFault, KeyName, Location, disk, header_file};

/// How editors and people end the names of their backups.
const BACKUP: [&str; 5] = [".bak", ".backup", ".old", ".orig", "~"];

/// A header or spare, or a copy of one.
#[derive(Clone, Debug)]
pub struct Rival {
    pub path: PathBuf,
    /// `None` if this user cannot read it, or this version cannot.
    pub header: Option<Header>,
    pub maker: Maker,
}

/// The headers that lie beside a volume's own and are named after it, each list sorted.
#[derive(Debug, Default)]
pub struct Lookalikes {
    /// The conflict copies of the header and its spare.
    pub conflicts: Vec<PathBuf>,
    /// The volume's other headers: backups, and what a merge has set aside.
    pub backups: Vec<PathBuf>,
    /// Other volumes' headers that are named like conflict copies, as after two `init`s.
    pub strangers: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    Conflict,
    Backup,
    Stranger,
}

impl Lookalikes {
    /// For notes and warnings, to which a folder that cannot be listed has none.
    pub fn of(location: &Location) -> Self {
        Self::read(location).unwrap_or_default()
    }

    /// For those who act on the answer.
    pub fn read(location: &Location) -> Result<Self, Error> {
        let mut all = Self::default();
        for (Rival { path, .. }, relation) in related(location)? {
            match relation {
                Relation::Conflict => all.conflicts.push(path),
                Relation::Backup => all.backups.push(path),
                Relation::Stranger => all.strangers.push(path),
            }
        }
        Ok(all)
    }
}

/// The conflict copies of the header and its spare, sorted.
pub fn rivals(location: &Location) -> Result<impl Iterator<Item = Rival>, Error> {
    Ok(related(location)?
        .into_iter()
        .filter(|(_, relation)| *relation == Relation::Conflict)
        .map(|(it, _)| it))
}

/// A damaged copy is left out, as it has no slots to save.
fn related(location: &Location) -> Result<Vec<(Rival, Relation)>, Error> {
    let (header, spare) = (location.header_path(), location.spare_path());
    let (own, stem) = (name_of(&header), header.file_stem().unwrap_or_default().as_bytes());
    let is_candidate = |name: &Vec<u8>| {
        name.strip_prefix(stem).and_then(<[u8]>::first).is_some_and(|next| !next.is_ascii_alphanumeric())
            && ![own, name_of(&spare)].contains(&&name[..])
            && !is_unfinished_transfer(name)
            && !BACKUP.iter().any(|ending| name.ends_with(ending.as_bytes()))
    };
    let folder = parent_of(&header);
    let listed = disk::open_quietly(CWD, folder.as_os_str().as_bytes(), OFlags::RDONLY | OFlags::DIRECTORY)
        .and_then(|folder| {
            disk::names(folder)?
                .filter(|name| name.as_ref().map_or(true, is_candidate))
                .collect::<io::Result<Vec<_>>>()
        });
    let mut names = match listed {
        // An outside header can lie in a folder that this user may only search.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Vec::new(),
        listed => listed.map_err(Error::at(folder))?,
    };
    names.sort();
    let read_copy = |name: &Vec<u8>| {
        let maker = Maker::of(&name[stem.len()..], &own[stem.len()..]);
        read(header.with_file_name(OsStr::from_bytes(name)), maker)
    };
    let found = Vec::from_iter(names.iter().filter_map(read_copy));
    if found.is_empty() {
        return Ok(Vec::new());
    }

    let id_of = |rival: &Rival| rival.header.as_ref().map(|it| it.lineage().volume_id);
    let is_named_so =
        |rival: &Rival| rival.maker != Maker::Person && is_named_as_copy(name_of(&rival.path), own, stem);
    let originals = [header.clone(), spare].into_iter().filter_map(|path| read(path, Maker::Person));
    let mut ids = Vec::from_iter(originals.filter_map(|it| id_of(&it)));
    if ids.is_empty() {
        ids.extend(found.iter().filter(|it| is_named_so(it)).filter_map(id_of));
    }
    let relation = |rival: &Rival| match id_of(rival).map(|id| ids.contains(&id)) {
        Some(true) if rival.maker == Maker::Person => Some(Relation::Backup),
        Some(true) => Some(Relation::Conflict),
        Some(false) => is_named_so(rival).then_some(Relation::Stranger),
        None => is_named_so(rival).then_some(Relation::Conflict),
    };
    Ok(found.into_iter().filter_map(|rival| relation(&rival).map(|relation| (rival, relation))).collect())
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

fn read(path: PathBuf, maker: Maker) -> Option<Rival> {
    match header_file::load(&path) {
        Ok(Ok(header)) => Some(Rival { path, header: Some(header), maker }),
        Ok(Err(HeaderFault::Unreadable(_))) | Err(_) => Some(Rival { path, header: None, maker }),
        Ok(Err(_)) => None,
    }
}

/// Whether `name` can be nothing but a copy of the header `own`, which begins with `stem`.
fn is_named_as_copy(name: &[u8], own: &[u8], stem: &[u8]) -> bool {
    let is_other_key = KeyName::of_header(name).is_some();
    let added = &name[stem.len()..];
    // A key's name can go on with `-` or `_`, and that of the key without one with a dot.
    let is_inserted = name.ends_with(&own[stem.len()..])
        && match added[0] {
            b'.' => added.starts_with(b".sync-conflict-"),
            b'-' | b'_' => own == b"cryptfs.toml",
            _ => true,
        };
    let is_appended = name.starts_with(own) && (own != stem || !matches!(added[0], b'-' | b'_'));
    !is_other_key && (is_inserted || is_appended)
}
