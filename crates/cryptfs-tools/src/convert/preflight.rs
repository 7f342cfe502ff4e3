//! Refuses a move, before anything changes, for whatever would stop it halfway.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::marker::MoveKind;
use cryptfs_format::name::NameCipher;
use cryptfs_format::size::{MAX_CLEAR_SIZE, Stored};
use cryptfs_volume::names::NameKind;
use cryptfs_volume::storage::NameProbe;
use cryptfs_volume::{KeyName, Naming, gocryptfs};
use lowerfs::{Status, StoredName, known_name, limits, storage};
use rustix::process::{getegid, geteuid, getgroups};
use wrapfs::Layer;

use super::marker::MoveMarker;
use super::request::MoveRequest;
use super::trees::{MoveTrees, is_reserved};
use crate::copy::{
    CopyError, Inventory, RefusalReason, Reporter, Selection, SourceEntry, space_needed, space_taken,
};
use crate::layered::{EntryName, LayeredTree, SearchDepth};

/// The longest link target that is at most 4,095 bytes long once it is encrypted.
const MAX_LINK_TARGET: u64 = 3039;
/// For the header, the marker and the file system's own records.
const SPARE_BYTES: u64 = 1 << 20;
const SPARE_INODES: u64 = 8;
const SIDE_FILE_BYTES: u64 = 4096;

/// Gives the source's inventory, unless the move is refused.
pub(super) fn check(
    request: &MoveRequest<'_>,
    MoveTrees { source, target, .. }: &MoveTrees,
    marker: &MoveMarker,
    reporter: &Reporter<'_>,
) -> Result<Inventory, CopyError> {
    check_root(request, source, marker)?;
    let (dir, lower, encrypts) = (&source.path, &source.root.lower, request.target.is_some());
    let (from, to) = (&*source.root.layer, &*target.layer);
    let device = Status::of(lower).map_err(CopyError::at(dir))?.identity.device;
    let can_own = can_own(request, marker);
    let loses_times = !request.options.allow_metadata_loss && !marker.can_set_times();
    let cipher = request.target_key().map(|key| NameCipher::new(&key.master, key.name_limit));
    let name_probe = (!encrypts).then(|| marker.probing(NameProbe::within)).transpose();
    let (mut name_probe, mut probe_error) = (name_probe.map_err(CopyError::at(dir))?, None);
    let (mut largest, mut growth, mut inodes) = (0, 0u64, SPARE_INODES);
    let inventory = Inventory::take(source, &Selection::All, reporter, &mut |parent, entry| {
        let SourceEntry { stored, clear, status } = entry;
        let Some(clear) = clear else {
            return match source.is_unencrypted(parent, stored) {
                // Once there is a marker, nothing can be adopted until the move has ended.
                true => refuse_if(marker.head().is_none(), RefusalReason::Unencrypted),
                false => refuse_if(
                    request.kind == MoveKind::Rekey && !request.options.force,
                    RefusalReason::DamagedName,
                ),
            };
        };
        let (is_dir, size) = (status.kind.is_dir(), from.clear_size(status.size).min(MAX_CLEAR_SIZE));
        refuse_if(is_dir && status.identity.device != device, RefusalReason::OtherDevice)?;
        refuse_if(!can_own(status.uid, status.gid), RefusalReason::OthersEntry)?;
        refuse_if(loses_times, RefusalReason::TimesNotKept)?;
        if encrypts && status.kind.is_symlink() {
            refuse_if(from.clear_target_len(status.size) > MAX_LINK_TARGET, RefusalReason::LinkTooLong)?;
        }
        if encrypts && status.kind.is_file() && size >= 1 << 30 {
            let fits = limits::allows_size(marker.as_fd(), Stored::size_for(size).0);
            refuse_if(!fits, RefusalReason::FileTooLarge)?;
        }
        match name_probe.as_mut().map_or(Ok(true), |probe| probe.takes(clear)) {
            Ok(takes) => refuse_if(!takes, RefusalReason::NameForbidden)?,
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
    let inventory = probe_error.map_or(inventory, |error| Err(CopyError::at(dir)(error)))?;
    if limits::free_inodes(lower.as_fd()).is_some_and(|free| free < inodes) && !request.options.force {
        return Err(RefusalReason::NoInodes(inodes).at(dir));
    }
    let needed = growth.saturating_add(largest).saturating_add(SPARE_BYTES);
    match storage::free_bytes(lower.as_fd()).map_err(CopyError::at(dir))? {
        Some(free) if free < needed && !request.options.force => {
            Err(RefusalReason::NoRoom { needed, free }.at(dir))
        }
        _ => Ok(inventory),
    }
}

fn refuse_if(is_refused: bool, reason: RefusalReason) -> Result<(), RefusalReason> {
    if is_refused { Err(reason) } else { Ok(()) }
}

/// Checks the volume as a whole, and the entries of the root that the inventory skips.
fn check_root(request: &MoveRequest<'_>, source: &LayeredTree, marker: &MoveMarker) -> Result<(), CopyError> {
    let (root, dir) = (&source.root, &source.path);
    if request.target.is_none() && source.naming == Some(Naming::Plain) {
        return Err(RefusalReason::PlainNames.at(dir));
    }
    let quarantine = dir.join(request.location.quarantine_name());
    let kept = || request.location.resolve(&quarantine).open_dir()?.names();
    if request.kind == MoveKind::Rekey
        && !request.options.force
        && kept().is_ok_and(|mut names| names.next().is_some())
    {
        return Err(RefusalReason::KeptOriginals.at(quarantine));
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
    for stored in root.lower.names().map_err(CopyError::at(dir))? {
        let stored = stored.map_err(CopyError::at(dir))?;
        let path = dir.join(stored.as_os_str());
        // The new volume would take it for its own header.
        if matches!(source.naming, None | Some(Naming::Plain)) && KeyName::of_header(&stored).is_some() {
            return Err(RefusalReason::NameReserved.at(path));
        }
        // Among clear files, nothing would tell that it is encrypted.
        if request.kind == MoveKind::Decrypt
            && !request.options.force
            && is_stray(&stored).map_err(CopyError::at(&path))?
        {
            return Err(RefusalReason::DamagedName.at(path));
        }
    }
    Ok(())
}

/// A clear name in the root must not be taken for one of the encrypted tree.
fn check_clear_root_name(
    request: &MoveRequest<'_>,
    source: &LayeredTree,
    clear: &OsStr,
) -> Result<(), RefusalReason> {
    let name = &known_name(clear.as_bytes());
    match request.kind {
        MoveKind::Encrypt => refuse_if(
            !request.options.force && NameKind::of(name) == NameKind::Stored,
            RefusalReason::LooksEncrypted,
        ),
        MoveKind::Decrypt => {
            let is_taken = is_reserved(name)
                || source.has_root_id(name)
                || (source.root_id.is_none() && gocryptfs::is_reserved(name))
                || matches!(source.root.clear_name(name), Ok(Some(_)));
            refuse_if(is_taken, RefusalReason::NameReserved)
        }
        _ => Ok(()),
    }
}

/// Tests whether a copy that this user makes can have an owner and a group.
fn can_own(request: &MoveRequest<'_>, marker: &MoveMarker) -> impl Fn(u32, u32) -> bool + use<> {
    let (user, of_new_files) = (geteuid(), Status::of(marker).map(|status| (status.uid, status.gid)));
    let mut groups = getgroups().unwrap_or_default();
    groups.push(getegid());
    let can_own_all = user.is_root() || request.options.allow_metadata_loss;
    move |uid, gid| {
        can_own_all
            || of_new_files == Ok((uid, gid))
            || (uid == user.as_raw() && groups.iter().any(|group| group.as_raw() == gid))
    }
}
