//! What keeps a move from beginning: whatever would stop it halfway.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::name::NameCipher;
use cryptfs_format::size::{MAX_CLEAR_SIZE, Stored};
use lowerfs::{Dir, Widening};
use rustix::process::{getegid, geteuid, getgroups};
use wrapfs::{Layer, StoredName};

use super::sides::{Sides, is_own};
use super::{Kind, Marker, Order};
use crate::copy::inventory::{Choice, Inventory, Sight};
use crate::copy::probe::holds_sealed;
use crate::copy::report::Reporter;
use crate::copy::tree::{Form, GLANCE, Seen};
use crate::copy::{Error, Refusal, Trouble, room};
use crate::disk;
use cryptfs_volume::names::NameKind;
use cryptfs_volume::storage::NameProbe;
use cryptfs_volume::{KeyName, Naming};

/// The longest link target that is at most 4,095 bytes long once it is sealed.
const MAX_LINK_TARGET: u64 = 3039;
/// For the header, the marker and the file system's own records.
const SLACK: u64 = 1 << 20;
const SPARE_INODES: u64 = 8;
const SIDE_FILE: u64 = 4096;

/// The source's inventory, unless the move is refused.
pub(super) fn inventory(
    order: &Order<'_>,
    sides: &Sides,
    marker: &Marker,
    reporter: &Reporter<'_>,
) -> Result<Inventory, Error> {
    let Sides { source, target, .. } = sides;
    let dir = &source.path;
    if order.to().is_none() && source.form == Form::Gocryptfs(Naming::Plain) {
        return Err(Refusal::PlainNames.at(dir));
    }
    let kept = dir.join(order.location.quarantine_name());
    if order.kind == Kind::Rekey && !order.force && kept.read_dir().is_ok_and(|mut it| it.next().is_some()) {
        return Err(Refusal::KeptOriginals.at(kept));
    }
    if marker.head().is_none() {
        check_root(order, sides)?;
    }
    let device = source.root.entry().status().map_err(Error::at(dir))?.identity.device;
    let can_own = ownable(order, marker);
    let loses_times = !order.may_lose_metadata && !marker.can_set_times();
    let names = order.to().map(|key| NameCipher::new(&key.master, key.name_limit));
    let (from, to) = (source.root.entry().layer(), target.root.entry().layer());
    let (mut largest, mut growth, mut inodes) = (0, 0u64, SPARE_INODES);
    let mut clear_names = order
        .to()
        .is_none()
        .then(|| marker.trying(|dir| NameProbe::within(&Dir::open(dir, Widening::Never)?)))
        .transpose()
        .map_err(Error::at(dir))?;
    let mut failure = None;
    let inventory = Inventory::take(source, &Choice::All, reporter, &mut |sight| {
        let status = sight.status;
        let Some(clear) = sight.clear else {
            return if matches!(source.why_unreadable(sight.folder, sight.stored), Trouble::Unencrypted) {
                // Once there is a marker, nothing can be adopted until the move has ended.
                if marker.head().is_none() { Err(Refusal::Unencrypted) } else { Ok(()) }
            } else if order.kind == Kind::Rekey && !order.force {
                Err(Refusal::DamagedName)
            } else {
                Ok(())
            };
        };
        if status.kind.is_dir() && status.identity.device != device {
            return Err(Refusal::OtherDevice);
        }
        if !can_own(status.uid, status.gid) {
            return Err(Refusal::OthersEntry);
        }
        if loses_times {
            return Err(Refusal::TimesNotKept);
        }
        if status.kind.is_symlink()
            && order.to().is_some()
            && from.clear_target_len(status.size) > MAX_LINK_TARGET
        {
            return Err(Refusal::LinkTooLong);
        }
        let size = from.clear_size(status.size).min(MAX_CLEAR_SIZE);
        if order.to().is_some()
            && status.kind.is_file()
            && size >> 30 > 0
            && !marker.can_reach(Stored::size_for(size).0)
        {
            return Err(Refusal::FileTooLarge);
        }
        match clear_names.as_mut().map(|names| names.takes(clear)) {
            Some(Ok(false)) => return Err(Refusal::NameForbidden),
            Some(Err(error)) => failure = Some(error),
            _ => {}
        }
        if sight.is_in_root {
            check_root_name(order, sides, sight, clear.as_bytes())?;
        }
        // Folders and side files stay in both forms until the end.
        let needed = room::needed(from, to, status);
        let freed = if status.kind.is_dir() { 0 } else { room::taken(status) };
        let is_long = |names: &NameCipher| names.is_long(clear.len());
        let side_file = if names.as_ref().is_some_and(is_long) { SIDE_FILE } else { 0 };
        growth = growth.saturating_add(needed.saturating_sub(freed) + side_file);
        inodes += u64::from(status.kind.is_dir()) + u64::from(side_file > 0);
        largest = largest.max(needed.min(freed));
        Ok(())
    });
    marker.trying(|_| drop(clear_names));
    let inventory = failure.map_or(inventory, |error| Err(Error::at(dir)(error)))?;
    if room::free_inodes(&target.root).is_some_and(|free| free < inodes) && !order.force {
        return Err(Refusal::NoInodes(inodes).at(dir));
    }
    let needed = growth.saturating_add(largest).saturating_add(SLACK);
    match room::free(&target.root).map_err(Error::at(dir))? {
        Some(free) if free < needed && !order.force => Err(Refusal::NoRoom { needed, free }.at(dir)),
        _ => Ok(inventory),
    }
}

/// For what the inventory passes over.
fn check_root(order: &Order<'_>, Sides { source, .. }: &Sides) -> Result<(), Error> {
    for stored in source.root.stored_names().map_err(Error::at(&source.path))? {
        let stored = stored.map_err(Error::at(&source.path))?;
        let name = stored.as_bytes();
        let path = source.path.join(OsStr::from_bytes(name));
        let is_stray = || -> io::Result<bool> {
            Ok(matches!(NameKind::of(&stored), NameKind::Clear | NameKind::Stored)
                && !matches!(source.see(&source.root, &stored)?, Seen::Entry(_))
                && !source.root.is_litter(&stored)?
                && holds_sealed(source.form, &source.root, &stored, GLANCE)?)
        };
        let refusal = match source.form {
            // It would be taken for the new volume's own.
            Form::Clear | Form::Gocryptfs(Naming::Plain) if KeyName::of_header(&stored).is_some() => {
                Refusal::NameReserved
            }
            // Among clear files, nothing would tell what it is.
            _ if order.kind == Kind::Decrypt && !order.force && is_stray().map_err(Error::at(&path))? => {
                Refusal::DamagedName
            }
            _ => continue,
        };
        return Err(refusal.at(path));
    }
    Ok(())
}

fn check_root_name(order: &Order<'_>, sides: &Sides, sight: &Sight<'_>, clear: &[u8]) -> Result<(), Refusal> {
    let source = &sides.source;
    match order.kind {
        Kind::Encrypt if !order.force && NameKind::of(&disk::to_name(clear)) == NameKind::Stored => {
            Err(Refusal::LooksEncrypted)
        }
        Kind::Decrypt => {
            let is_entry = || StoredName::new(clear).and_then(|name| sight.folder.clear_name(&name));
            let is_taken = match source.form {
                Form::Native(_) => source.form.claims(clear),
                _ => cryptfs_volume::gocryptfs::is_reserved(&disk::to_name(clear)),
            };
            if is_own(clear) || is_taken || matches!(is_entry(), Ok(Some(_))) {
                Err(Refusal::NameReserved)
            } else {
                Ok(())
            }
        }
        _ => Ok(()),
    }
}

/// Whether this user's copy can have an owner and a group.
fn ownable(order: &Order<'_>, marker: &Marker) -> impl Fn(u32, u32) -> bool + use<> {
    let (user, of_new_files) = (geteuid(), marker.owner());
    let mut groups = getgroups().unwrap_or_default();
    groups.push(getegid());
    let is_free = user.is_root() || order.may_lose_metadata;
    move |uid, gid| {
        is_free
            || of_new_files == Some((uid, gid))
            || (uid == user.as_raw() && groups.iter().any(|group| group.as_raw() == gid))
    }
}
