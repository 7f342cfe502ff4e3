//! Gets a native volume's key from a slot or a recovery key, and makes sure that it is the folder's.

use std::iter;
use std::path::Path;

use cryptfs_format::header::{Header, SlotIndex, UnlockError};
use cryptfs_format::{Passphrase, RecoveryKey, VolumeKey};

use super::credentials::wrong_passphrase;
use super::{Credentials, KeyOrigin, ReadKey, Secrets, UnlockMethod};
use crate::diagnostic::{Cause, Diagnostic, Result, WRONG_KEY, escape};
use crate::header::unusable;
use crate::root::missing_header;
use crate::{
    Format, HeaderCopies, HeaderFault, HeaderPair, Key, Location, NameMatch, RootScan, VolumeHeader, memory,
};

/// The slot that `passphrase` alone opens, and its key, which has yet to be compared with the folder.
pub(crate) fn open_slot(header: &VolumeHeader, passphrase: &Passphrase) -> Result<(SlotIndex, VolumeKey)> {
    let path = header.path();
    header.unverified.open_slot(passphrase, memory::available()).map_err(|error| match error {
        UnlockError::WrongPassphrase => wrong_passphrase(path),
        UnlockError::NotAuthentic => unusable(path, HeaderFault::NotAuthentic),
        UnlockError::OutOfMemory(cause) => cause.into(),
    })
}

/// Refuses the key of a header that lies in the wrong folder.
pub(crate) fn key_of_slot(
    scan: &RootScan,
    header: &VolumeHeader,
    (slot, key): (SlotIndex, VolumeKey),
) -> Result<ReadKey> {
    // Another volume's header may have been copied over this one's. New files would get its key.
    if is_foreign(scan, header, &key)?
        || (spare_of_other_key(scan, header, &key).is_some() && scan.name_score(&key)? < 0)
    {
        return Err(foreign_header(scan, header));
    }
    let slot = header.unverified.slot_infos(Some(&key)).swap_remove(slot.0);
    Ok(ReadKey { slot: Some(slot), ..read_key(scan, key, KeyOrigin::Header) })
}

/// For a check, this turns to the spare if the header is well formed and yet not this volume's. A mount must not do
/// that, as the spare could be an old one that was put back.
pub(super) fn unlock_either_copy<S: Secrets>(
    location: &Location,
    header: &VolumeHeader,
    credentials: &mut Credentials<'_, S>,
) -> Result<(ReadKey, RootScan)> {
    let opened = credentials.open(&header.unverified, header.path())?;
    let scan = RootScan::new(location)?;
    let mut key = opened.and_then(|(_, key)| {
        if is_foreign(&scan, header, &key)? { Err(foreign_header(&scan, header)) } else { Ok(key) }
    });
    let disputed = match &key {
        Ok(key) => match spare_of_other_key(&scan, header, key) {
            Some(spare) => Some((spare, scan.name_score(key)?)).filter(|(_, score)| *score < 0),
            None => None,
        },
        Err(_) => scan.headers().spare_unlike(&header.unverified).map(|spare| (spare, -1)),
    };
    if let Some((spare, score_to_beat)) = disputed
        && let Ok((_, other)) = credentials.open(spare, &location.spare_path())?
        // If this key has written the header too, the secret has been taken out of it on purpose.
        && header.written_with(&other).is_err()
        && scan.name_score(&other)? > score_to_beat
    {
        key = Ok(other);
    }
    Ok((read_key(&scan, key?, KeyOrigin::Header), scan))
}

/// The key in `recovery_key`, once the header's MAC or a stored name has shown that it is this
/// volume's. With neither a sound header nor a stored name, the error is that of [`RootScan::header`].
pub fn unlock_with_recovery_key(scan: &RootScan, recovery_key: &RecoveryKey) -> Result<ReadKey> {
    let (location, claimed) = (scan.given_location(), recovery_key.unverified_key());
    let wrong_key = || wrong_recovery_key(location.dir());
    let unproven = match scan.header() {
        Ok(header) => match header.unverified.verify(claimed.master.clone()) {
            Ok(key) if is_foreign(scan, &header, &key)? => return Err(wrong_key()),
            Ok(key) => return Ok(read_key(scan, key, KeyOrigin::User)),
            // A header that was forged or overwritten must not shut out the key to the files.
            Err(_) => wrong_key(),
        },
        Err(error) if matches!(error.cause, Some(Cause::UnknownFormat)) => return Err(error),
        Err(error) => error,
    };
    if location.outside_header().is_none()
        && scan.headers().verify(claimed).is_none()
        && let Ok(Some(name)) = scan.other_name_of(claimed)
    {
        // With no name given, the key itself says which of the folder's volumes is meant.
        return match location.name() {
            None => Ok(ReadKey::new(location.with_name(name), Key::Native(claimed.clone()), KeyOrigin::User)),
            Some(_) => Err(Diagnostic::new(
                format!("this is the recovery key of {}", escape(location.with_name(name).header_path())),
                "leave --name out, or give the recovery key of the key that it names",
            )
            .with_code(WRONG_KEY)),
        };
    }
    match scan.name_match(claimed)? {
        NameMatch::OpensSome => Ok(read_key(scan, claimed.clone(), KeyOrigin::User)),
        NameMatch::OpensNone => Err(wrong_key()),
        NameMatch::NoStoredNames => Err(unproven),
    }
}

/// The key in the native header of `location`, and its retired keys, the latest first. A recovery key is taken as it
/// comes, and has none.
///
/// Nothing ties them to the folder. This is for a lone stored file, and for an unfinished move, whose marker does.
pub fn unlock_header_alone<S: Secrets>(
    location: &Location,
    method: UnlockMethod,
    secrets: &S,
) -> Result<(ReadKey, Vec<VolumeKey>)> {
    let path = location.header_path();
    let read_key = |key, origin| ReadKey::new(location.clone(), Key::Native(key), origin);
    if method == UnlockMethod::RecoveryKey {
        let key = secrets.recovery_key(&path)?.unverified_key().clone();
        return Ok((read_key(key, KeyOrigin::User), Vec::new()));
    }
    let pair = HeaderPair::read(location);
    let Some(header) = pair.active()? else {
        HeaderCopies::beside_header(location, &pair).unwrap_or_default().check_not_in_conflict(location)?;
        return Err(missing_header(&path, false, Vec::new()));
    };
    header.check_memory()?;
    let (slot, key) = Credentials::new(secrets, &path)?.open(&header.unverified, header.path())??;
    let retired = header.retired_keys(&key)?;
    let slot = Some(header.unverified.slot_infos(Some(&key)).swap_remove(slot.0));
    Ok((ReadKey { slot, ..read_key(key, KeyOrigin::Header) }, retired))
}

/// The keys that a lone stored file may be under: that of [`unlock_header_alone`], and then the retired ones.
pub fn lone_file_keys<S: Secrets>(
    location: &Location,
    method: UnlockMethod,
    secrets: &S,
) -> Result<Vec<Key>> {
    let (key, retired) = unlock_header_alone(location, method, secrets)?;
    Ok([key.key().clone()].into_iter().chain(retired.into_iter().map(Key::Native)).collect())
}

fn read_key(scan: &RootScan, key: VolumeKey, origin: KeyOrigin) -> ReadKey {
    ReadKey::new(scan.given_location().clone(), Key::Native(key), origin)
}

/// Whether an outside header is not the folder's. Only the stored names, or a header of the same key in the folder,
/// tie the two together.
fn is_foreign(scan: &RootScan, header: &VolumeHeader, key: &VolumeKey) -> Result<bool> {
    if scan.location().outside_header().is_none() {
        return Ok(false);
    }
    for key in recent_keys(header, key) {
        match scan.name_match(&key)? {
            NameMatch::OpensSome => return Ok(false),
            NameMatch::OpensNone => {}
            NameMatch::NoStoredNames => {
                let by_itself = RootScan::new(&scan.location().with_header(None).with_name(None))?;
                return Ok(matches!(by_itself.format(), Ok(Format::Gocryptfs)));
            }
        }
    }
    Ok(scan.other_name_of(key)?.is_none())
}

/// An outside header's key opens none of the folder's stored names. Or the spare has another key than
/// the header, and most stored names do not open with the header's.
fn foreign_header(scan: &RootScan, header: &VolumeHeader) -> Diagnostic {
    Diagnostic::new(
        format!(
            "the header {} does not belong to the files in {}",
            escape(header.path()),
            escape(scan.location().dir())
        ),
        "check the folder and --header; `cryptfs check --repair` restores it from a sound spare",
    )
}

/// The spare, if it is well formed and none of the [recent keys](recent_keys) has written it.
fn spare_of_other_key<'a>(scan: &'a RootScan, header: &VolumeHeader, key: &VolumeKey) -> Option<&'a Header> {
    let spare = scan.headers().spare_unlike(&header.unverified)?;
    recent_keys(header, key).all(|key| spare.verify(key.master).is_err()).then_some(spare)
}

/// `key` and the one before it, which the spare and the files still have if a rekey was interrupted.
fn recent_keys(header: &VolumeHeader, key: &VolumeKey) -> impl Iterator<Item = VolumeKey> {
    iter::once(key.clone()).chain(header.unverified.retired_keys(key).into_iter().take(1))
}

pub(crate) fn wrong_recovery_key(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("this is not the recovery key of {}", escape(dir)),
        "each volume has a recovery key of its own: check the folder and the key",
    )
    .with_code(WRONG_KEY)
}
