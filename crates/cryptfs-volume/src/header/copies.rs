//! Finds the copies that sync tools make of a header that was changed in two places.
//!
//! A further key's header is named much as such a copy is, so the volume ID says whose it is. Only the name tells it
//! from a backup.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cryptfs_format::header::Header;
use cryptfs_format::name::is_unfinished_transfer;
use lowerfs::ffi::OsStrExt;
use lowerfs::{StoredName, parent_of};

use super::{HeaderFile, HeaderPair};
use crate::diagnostic::{Diagnostic, Result, escape};
use crate::{HeaderFault, KeyName, Location};

/// How editors and people end the names of their backups.
const BACKUP_SUFFIXES: [&str; 5] = [".bak", ".backup", ".old", ".orig", "~"];
/// Added, with a number, to the name of a header from before a rekey that a merge would overwrite. It is still to be merged.
pub(crate) const BEFORE_REKEY: &str = "before-rekey-";
/// Added, with a number, to the name of a copy that has been merged and must not be deleted.
pub(crate) const BEFORE_MERGE: &str = "before-merge-";

/// A header or spare, or a copy of one.
#[derive(Clone, Debug)]
pub(crate) struct HeaderVersion {
    pub(crate) path: PathBuf,
    /// `None` if this user cannot read it, or this version cannot.
    pub(crate) header: Option<Header>,
    pub(crate) origin: CopyOrigin,
}

/// The headers that lie beside a volume's own and are named after it, each list sorted.
#[derive(Debug, Default)]
pub struct HeaderCopies {
    pub(crate) conflicts: Vec<HeaderVersion>,
    /// The volume's other headers: backups, and what a merge has set aside.
    pub backups: Vec<PathBuf>,
    /// Other volumes' headers that are named like conflict copies, as after two `init`s.
    pub foreign: Vec<PathBuf>,
}

impl HeaderCopies {
    /// The conflict copies of the header and its spare.
    pub fn conflicts(&self) -> Vec<PathBuf> {
        self.conflicts.iter().map(|copy| copy.path.clone()).collect()
    }

    /// Lists the header's folder for them.
    pub(crate) fn beside_header(location: &Location, pair: &HeaderPair) -> Result<Self> {
        let header = location.header_path();
        let (parent, stem) = (parent_of(&header), header.file_stem().unwrap_or_default().as_bytes());
        let may_be_copy =
            |name: &io::Result<StoredName>| name.as_ref().map_or(true, |it| it.as_bytes().starts_with(stem));
        let list = || location.resolve(parent).open_dir()?.names()?.filter(may_be_copy).collect();
        let names: io::Result<Vec<_>> = list();
        match names {
            // An outside header can lie in a folder that this user may only search.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                Ok(Self::default())
            }
            names => Ok(Self::among(location, pair, &names.map_err(Diagnostic::at(parent))?)),
        }
    }

    /// Finds them in a listing of the header's folder. A damaged copy is left out, as it has no slots to save.
    pub(crate) fn among(location: &Location, pair: &HeaderPair, listing: &[StoredName]) -> Self {
        let [header, spare] = pair.files().map(HeaderFile::path);
        let (own, stem) = (name_of(header), header.file_stem().unwrap_or_default().as_bytes());
        let is_candidate = |name: &StoredName| {
            let name = name.as_bytes();
            name.strip_prefix(stem).and_then(<[u8]>::first).is_some_and(|next| !next.is_ascii_alphanumeric())
                && ![own, name_of(spare)].contains(&name)
                && !is_unfinished_transfer(name)
                && !BACKUP_SUFFIXES.iter().any(|suffix| name.ends_with(suffix.as_bytes()))
        };
        let mut names = Vec::from_iter(listing.iter().filter(|name| is_candidate(name)));
        names.sort();
        let read_copy = |name: &StoredName| {
            let origin = CopyOrigin::of(&name.as_bytes()[stem.len()..], &own[stem.len()..]);
            let file = HeaderFile::read(location, header.with_file_name(name.as_os_str()));
            let is_named_so = origin != CopyOrigin::Person && is_named_as_copy(name, own, stem);
            let may_be_header =
                matches!(file.contents(), Ok(Ok(_) | Err(HeaderFault::Unreadable(_))) | Err(_));
            may_be_header.then(|| (HeaderVersion::of(&file, origin), is_named_so))
        };
        Self::sort(pair, names.into_iter().filter_map(read_copy).collect())
    }

    /// Each of `found` comes with whether its name can only be that of a conflict copy.
    fn sort(pair: &HeaderPair, found: Vec<(HeaderVersion, bool)>) -> Self {
        let id_of = |header: Option<&Header>| header.map(|it| it.lineage().volume_id);
        let mut own_ids = Vec::from_iter(pair.files().iter().filter_map(|file| id_of(file.header())));
        if own_ids.is_empty() {
            let named_so = found.iter().filter(|(_, is_named_so)| *is_named_so);
            own_ids.extend(named_so.filter_map(|(copy, _)| id_of(copy.header.as_ref())));
        }
        let mut copies = Self::default();
        for (copy, is_named_so) in found {
            match id_of(copy.header.as_ref()).map(|id| own_ids.contains(&id)) {
                Some(true) if copy.origin == CopyOrigin::Person => copies.backups.push(copy.path),
                Some(true) => copies.conflicts.push(copy),
                Some(false) if is_named_so => copies.foreign.push(copy.path),
                None if is_named_so => copies.conflicts.push(copy),
                Some(false) | None => {}
            }
        }
        copies
    }

    /// For a header of which both copies are missing: fails if conflict copies are left, as after a sync tool has renamed both.
    pub(crate) fn check_not_in_conflict(&self, location: &Location) -> Result<()> {
        if self.conflicts.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::new(
            format!("only conflict copies of the header {} are left", escape(location.header_path())),
            "run `cryptfs key merge`, which makes one header of them",
        ))
    }
}

impl HeaderVersion {
    pub(crate) fn of(file: &HeaderFile, origin: CopyOrigin) -> Self {
        Self { path: file.path().into(), header: file.header().cloned(), origin }
    }
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// Whether `name` can be nothing but a copy of the header `own`, which begins with `stem`.
fn is_named_as_copy(name: &StoredName, own: &[u8], stem: &[u8]) -> bool {
    let (is_other_key, name) = (KeyName::of_header(name).is_some(), name.as_bytes());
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

/// Who has made a copy, going by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyOrigin {
    /// Nothing but a sync conflict gives such a name.
    SyncTool,
    /// Some tools give such a name, and so may a person.
    Either,
    /// It is a backup, or has been set aside by a merge.
    Person,
}

impl CopyOrigin {
    /// `tail` is the copy's name less the header's stem. `extension` is the header's, with its dot.
    fn of(tail: &[u8], extension: &[u8]) -> Self {
        let (tail, extension) = (String::from_utf8_lossy(tail), String::from_utf8_lossy(extension));
        let added = tail.strip_prefix(&*extension).unwrap_or(&tail).trim_start_matches(".spare");
        let added = added.trim_end_matches(".spare");
        let added = added.strip_suffix(&*extension).unwrap_or(added);
        let is_numbered =
            |front, digits| added.strip_prefix(front).is_some_and(|number| is_number(number, digits));
        let marks = [".sync-conflict-", "conflicted copy", "[Conflict]", "-safeBackup-"];
        let has_extension = |mark| added.contains(&format!(".{mark}"));
        if has_extension(BEFORE_MERGE) {
            Self::Person
        } else if marks.iter().any(|mark| added.contains(mark))
            || has_extension(BEFORE_REKEY)
            || is_numbered(".conflict", 4)
            || is_numbered("..path", 1)
        {
            Self::SyncTool
        } else if ["confli", "konfli"].iter().any(|word| added.to_lowercase().contains(word))
            // Google Drive and Box, iCloud, and OneDrive with the name of a host.
            || added.ends_with(')')
            || is_numbered(" ", 2)
            || (added.starts_with('-') && added.contains(char::is_uppercase))
        {
            Self::Either
        } else {
            Self::Person
        }
    }
}

fn is_number(text: &str, most_digits: usize) -> bool {
    (1..=most_digits).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}
