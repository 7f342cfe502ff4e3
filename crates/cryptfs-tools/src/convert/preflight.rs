//! Refuses a move, before anything changes, for whatever would stop it halfway.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cryptfs_format::marker::MoveKind;
use cryptfs_format::name::NameCipher;
use cryptfs_format::size::{MAX_CLEAR_SIZE, Stored};
use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use cryptfs_volume::names::NameKind;
use cryptfs_volume::storage::NameProbe;
use cryptfs_volume::{KeyName, Naming, gocryptfs};
use indicatif::HumanBytes;
use lowerfs::{Status, StoredName, known_name, limits, storage};
use rustix::process::{Resource, getrlimit};
use wrapfs::Layer;

use super::marker::MoveMarker;
use super::permissions::Permissions;
use super::request::MoveRequest;
use super::trees::MoveTrees;
use crate::copy::{
    EntryRefusal, Inventory, Reporter, Selection, SourceEntry, other_device, refuse_if, space_needed,
    space_taken,
};
use crate::layered::{EntryName, LayeredTree, SearchDepth};
use crate::read::fatal_at;
use crate::read::unfinished::is_reserved;

/// The longest link target that is at most 4,095 bytes long once it is encrypted.
const MAX_LINK_TARGET: u64 = 3039;
/// For the header, the marker and the file system's own records.
const SPARE_BYTES: u64 = 1 << 20;
const SPARE_INODES: u64 = 8;
const SIDE_FILE_BYTES: u64 = 4096;

/// Gives the source's inventory, unless the move is refused.
pub(super) fn check(
    request: &MoveRequest<'_>,
    trees @ MoveTrees { source, target, .. }: &MoveTrees,
    marker: &MoveMarker,
    reporter: &Reporter<'_>,
) -> Result<Inventory> {
    check_root(request, source, marker)?;
    let (dir, lower, encrypts) = (&source.path, &source.root.lower, request.target.is_some());
    let (from, to) = (&*source.root.layer, &*target.layer);
    let device = Status::of(lower).map_err(fatal_at(dir))?.identity.device;
    let mut permissions = Permissions::new(request, trees, marker)?;
    permissions.check_root()?;
    let size_limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let cipher = request.target_key().map(|key| NameCipher::new(&key.master, key.name_limit));
    let name_probe = (!encrypts).then(|| marker.probing(NameProbe::within)).transpose();
    let (mut name_probe, mut probe_error) = (name_probe.map_err(fatal_at(dir))?, None);
    let (mut largest, mut growth, mut inodes) = (0, 0u64, SPARE_INODES);
    let inventory = Inventory::take(source, &Selection::All, reporter, &mut |parent, entry| {
        let SourceEntry { stored, clear, status } = entry;
        let Some(clear) = clear else {
            return match source.is_unencrypted(parent, stored) {
                // Once there is a marker, nothing can be adopted until the move has ended.
                true => refuse_if(marker.head().is_none(), unencrypted),
                false => refuse_if(request.kind == MoveKind::Rekey && !request.force, damaged_name),
            };
        };
        let (is_dir, size) = (status.kind.is_dir(), from.clear_size(status.size).min(MAX_CLEAR_SIZE));
        refuse_if(is_dir && status.identity.device != device, other_device)?;
        permissions.check(parent, entry)?;
        let copy_size = if encrypts { Stored::size_for(size).0 } else { size };
        refuse_if(status.kind.is_file() && copy_size > size_limit, past_size_limit)?;
        if encrypts && status.kind.is_symlink() {
            refuse_if(from.clear_target_len(status.size) > MAX_LINK_TARGET, link_too_long)?;
        }
        if encrypts && status.kind.is_file() && size >= 1 << 30 {
            refuse_if(!limits::allows_size(marker.as_fd(), copy_size), file_too_large)?;
        }
        match name_probe.as_mut().map_or(Ok(true), |probe| probe.takes(clear)) {
            Ok(takes) => refuse_if(!takes, name_forbidden)?,
            Err(error) => probe_error = Some(error),
        }
        if parent.is_root() {
            check_clear_root_name(request, source, clear)?;
        }
        // Folders and side files exist in both trees until the end.
        let (needed, freed) = (space_needed(from, to, status), if is_dir { 0 } else { space_taken(status) });
        let side_files = u64::from(cipher.as_ref().is_some_and(|cipher| cipher.is_long(clear.len())));
        growth = growth.saturating_add(needed.saturating_sub(freed) + side_files * SIDE_FILE_BYTES);
        inodes += u64::from(is_dir) + side_files;
        largest = largest.max(needed.min(freed));
        Ok(())
    });
    marker.probing(|_| drop(name_probe));
    let inventory = probe_error.map_or(inventory, |error| Err(fatal_at(dir)(error)))?;
    if limits::free_inodes(lower.as_fd()).is_some_and(|free| free < inodes) && !request.force {
        return Err(Diagnostic::new(
            format!("the storage of {} has fewer than the {inodes} free inodes that it needs", escape(dir)),
            "every folder exists twice until the end: delete other files, or copy the folder to larger storage",
        ));
    }
    let needed = growth.saturating_add(largest).saturating_add(SPARE_BYTES);
    match storage::free_bytes(lower.as_fd()).map_err(fatal_at(dir))? {
        Some(free) if free < needed && !request.force => Err(Diagnostic::new(
            format!("{} has {} free, and needs {}", escape(dir), HumanBytes(free), HumanBytes(needed)),
            "that is its largest file, and what all files grow by: free some space, or pass --force to try anyway",
        )),
        _ => Ok(inventory),
    }
}

/// Checks the volume as a whole, and the entries of the root that the inventory skips.
fn check_root(request: &MoveRequest<'_>, source: &LayeredTree, marker: &MoveMarker) -> Result<()> {
    let (root, dir) = (&source.root, &source.path);
    if request.target.is_none() && source.naming == Some(Naming::Plain) {
        return Err(Diagnostic::new(
            format!("{} has plain names, so a clear file cannot lie beside its encrypted one", escape(dir)),
            "use `cryptfs export`, or migrate it with `cryptfs encrypt` and decrypt that",
        ));
    }
    let quarantine = dir.join(request.location.quarantine_name());
    let kept = || request.location.resolve(&quarantine).open_dir()?.names();
    if request.kind == MoveKind::Rekey
        && !request.force
        && kept().is_ok_and(|mut names| names.next().is_some())
    {
        return Err(Diagnostic::new(
            format!("{} holds originals that would stay under the old key", escape(quarantine)),
            "delete that folder or move it elsewhere, or pass --force to leave it",
        ));
    }
    if marker.head().is_some() {
        return Ok(());
    }
    let is_stray = |stored: &StoredName| -> io::Result<bool> {
        Ok(matches!(NameKind::of(stored), NameKind::Clear | NameKind::Stored)
            && !matches!(source.classify(root, stored)?, EntryName::Clear(_))
            && !root.is_litter(stored)?
            && source.holds_data(stored, SearchDepth::Sample)?)
    };
    for stored in root.lower.names().map_err(fatal_at(dir))? {
        let stored = stored.map_err(fatal_at(dir))?;
        let path = dir.join(stored.as_os_str());
        // The new volume would take it for its own header.
        if matches!(source.naming, None | Some(Naming::Plain)) && KeyName::of_header(&stored).is_some() {
            return Err(name_reserved(&path));
        }
        // Among clear files, nothing would tell that it is encrypted.
        if request.kind == MoveKind::Decrypt
            && !request.force
            && is_stray(&stored).map_err(fatal_at(&path))?
        {
            return Err(damaged_name(&path));
        }
    }
    Ok(())
}

/// A clear name in the root must not be taken for one of the encrypted tree.
fn check_clear_root_name(
    request: &MoveRequest<'_>,
    source: &LayeredTree,
    clear: &OsStr,
) -> Result<(), EntryRefusal> {
    let name = &known_name(clear.as_bytes());
    match request.kind {
        MoveKind::Encrypt => {
            refuse_if(!request.force && NameKind::of(name) == NameKind::Stored, looks_encrypted)
        }
        MoveKind::Decrypt => {
            let is_taken = is_reserved(name)
                || source.has_root_id(name)
                || (source.root_id.is_none() && gocryptfs::is_reserved(name))
                || matches!(source.root.clear_name(name), Ok(Some(_)));
            refuse_if(is_taken, name_reserved)
        }
        _ => Ok(()),
    }
}

/// An unencrypted entry in a stored folder would be set aside with that folder.
fn unencrypted(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is unencrypted", escape(path)),
        "run `cryptfs adopt` first, which takes such files into the volume",
    )
}

fn damaged_name(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the name of {} does not decrypt, so it would stay under the old key", escape(path)),
        "run `cryptfs check --repair` first, or pass --force to go on without it",
    )
}

fn link_too_long(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the target of the link {} is over 3,039 bytes, and too long to encrypt", escape(path)),
        "remove the link, or give it a shorter target",
    )
}

fn file_too_large(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} would be too large for this file system once it is encrypted", escape(path)),
        "split it, or move it out of the folder",
    )
}

fn past_size_limit(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the copy of {} would be larger than this process may write", escape(path)),
        "raise the limit with `ulimit -f`",
    )
}

/// The storage would refuse the clear name, or change it.
fn name_forbidden(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("this storage does not take the name of {}, for its length or its characters", escape(path)),
        "rename it in a view, or use `cryptfs export` to put the clear files on other storage",
    )
}

fn name_reserved(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} has a name that the volume needs for itself", escape(path)),
        "rename it, or move it into a folder within",
    )
}

fn looks_encrypted(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} looks like a file of a volume whose header is elsewhere or lost", escape(path)),
        "if it is, mount it with --header or --recovery-key; if it is a clear file, pass --force",
    )
}
