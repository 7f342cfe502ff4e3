//! Writing a header with one slot: for a new volume, or for one that has lost both copies.

use std::io;
use std::path::{Path, PathBuf};

use cryptfs_format::header::{Header, Lineage, SlotLabel};
use cryptfs_format::kdf::Factors;
use cryptfs_format::{Cipher, MasterKey, NameLimit, RecoveryKey, VolumeKey};
use lowerfs::{inode, parent_of};
use rustix::fs::Access;
use rustix::io::Errno;

use super::{KdfBudget, KdfCost};
use crate::diagnostic::{Cause, Diagnostic, Result, escape};
use crate::header::{check_absent, header_busy, other_key, publish, rename_aside, unusable};
use crate::names::{NameKind, ROOT_SAMPLE_LEN};
use crate::storage::Capabilities;
use crate::unlock::KeyOrigin;
use crate::{
    HeaderFault, HeaderLock, HeaderPair, Key, KeyName, Location, MoveState, ReadKey, RootScan, WriteKey,
    gocryptfs, volume_exists,
};

/// The choices that are fixed when a volume is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct CreateOptions {
    /// Without one, the faster cipher on this processor.
    pub cipher: Option<Cipher>,
    /// The longest stored name.
    pub name_limit: NameLimit,
    /// What a guess at the passphrase costs.
    pub kdf_cost: KdfCost,
}

/// A new master key and its header, which need not have been written yet.
#[derive(Debug)]
pub struct NewHeader {
    key: VolumeKey,
    header: Header,
    /// What a guess at the slot's secret costs.
    pub budget: KdfBudget,
    /// Says whether the header has been written, and so must still be the key's when that is used.
    origin: KeyOrigin,
}

impl NewHeader {
    /// Calls `ask` for the secret of the one slot, unless the machine has too little memory. It writes nothing.
    pub fn generate(options: &CreateOptions, ask: impl FnOnce() -> Result<Factors>) -> Result<Self> {
        let (budget, factors) = (KdfBudget::of(options.kdf_cost)?, ask()?);
        let key = VolumeKey {
            master: MasterKey::generate(),
            cipher: options.cipher.unwrap_or_else(Cipher::for_this_processor),
            name_limit: options.name_limit,
        };
        let header = one_slot_header(&key, Lineage::generate(), None, &factors, budget)?;
        Ok(Self { key, header, budget, origin: KeyOrigin::Derived })
    }

    /// The new key.
    pub fn key(&self) -> &VolumeKey {
        &self.key
    }

    /// The same as the key of the volume at `location`.
    pub fn read_key(&self, location: &Location) -> ReadKey {
        ReadKey::new(location.clone(), Key::Native(self.key.clone()), self.origin)
    }

    /// The same for its owner to keep.
    pub fn recovery_key(&self) -> RecoveryKey {
        RecoveryKey::new(&self.key)
    }

    /// Writes the header and its spare, whatever else the folder holds. It replaces neither, and on any failure nothing
    /// is changed.
    pub fn publish(&self, location: &Location) -> Result<()> {
        publish(location, &self.header)
    }
}

/// Without a label, the slot is named by its kind.
fn one_slot_header(
    key: &VolumeKey,
    lineage: Lineage,
    label: Option<&SlotLabel>,
    factors: &Factors,
    budget: KdfBudget,
) -> Result<Header> {
    let label = label.cloned().unwrap_or_else(|| SlotLabel::of(factors));
    Ok(Header::new(key, lineage, &label, factors, budget.cost()?)?)
}

/// Makes a volume in a folder that is absent or empty, or beside those of other keys. On any failure
/// nothing is changed.
pub fn create(
    location: &Location,
    options: &CreateOptions,
    ask: impl FnOnce() -> Result<Factors>,
) -> Result<NewHeader> {
    check_location(location)?;
    let new = NewHeader::generate(options, ask)?;
    // A prompt can stand open for hours.
    check_location(location)?;
    new.publish(location)?;
    Ok(NewHeader { origin: KeyOrigin::Header, ..new })
}

/// Refuses a location that [`create`] would, and else tries what its storage can do.
pub fn probe_new_volume(location: &Location) -> Result<Capabilities> {
    check_location(location)?;
    let nearest = nearest_existing(location)?;
    let probed =
        location.resolve(nearest).open_dir().and_then(|dir| Capabilities::probe(&dir, location.dir()));
    probed.map_err(Diagnostic::at(nearest))?
}

fn check_location(location: &Location) -> Result<()> {
    let scan = RootScan::if_present(location)?;
    MoveState::check_none(location)?;
    check_absent(location, &location.header_path())?;
    check_absent(location, &location.spare_path())?;
    if let Some(scan) = scan {
        if location.name().is_some() {
            // This refuses a gocryptfs volume, which can have no further key.
            scan.format()?;
        }
        check_vacant(&scan)?;
    }
    check_writable(location, nearest_existing(location)?)?;
    location.outside_header().map_or(Ok(()), |header| check_writable(location, parent_of(header)))
}

/// Refuses a folder that holds clear files, or a volume that the new key cannot join.
///
/// A named key joins any others. The key without a name joins only named ones that have no files yet,
/// since any file could be its own, from a header that was lost.
fn check_vacant(scan: &RootScan) -> Result<()> {
    scan.check_no_other_vault()?;
    let new = scan.location();
    let (mut clear, mut in_transit, mut is_shared) = (None, None, false);
    for (seen, name) in scan.all_names()?.enumerate() {
        let name = name?;
        let exists = || volume_exists(&new.dir().join(name.as_os_str()));
        let may_join = || {
            new.name().is_some()
                || (new.outside_header().is_none() && matches!(KeyName::of_header(&name), Some(Some(_))))
        };
        match NameKind::of(&name) {
            NameKind::Header | NameKind::Stored if may_join() => is_shared = true,
            NameKind::Header | NameKind::Stored => return Err(exists()),
            NameKind::Clear if gocryptfs::is_reserved(&name) => return Err(exists()),
            NameKind::Clear => clear = clear.or(Some(name)),
            NameKind::InTransit => in_transit = in_transit.or(Some(name)),
            NameKind::Housekeeping => {}
        }
        if clear.is_some() && seen >= ROOT_SAMPLE_LEN {
            break;
        }
    }
    // Files come and go in a folder that is in use.
    match clear.or(in_transit.filter(|_| !is_shared || new.name().is_none())) {
        Some(example) => Err(Diagnostic::new(
            format!("{} is not empty: it holds {}", escape(new.dir()), escape(example.as_os_str())),
            "name an empty or new folder, or have `cryptfs encrypt` turn this one into a volume",
        )),
        None => Ok(()),
    }
}

/// The folder or its nearest ancestor. A dangling link counts as existing, since no folder can be made in its place.
fn nearest_existing(location: &Location) -> Result<&Path> {
    let dir = location.dir();
    if dir.as_os_str().is_empty() {
        return Err(Diagnostic::at(dir)(Errno::NOENT));
    }
    Ok(dir.ancestors().find(|path| location.resolve(path).link_status().is_ok()).unwrap_or(Path::new(".")))
}

fn check_writable(location: &Location, dir: &Path) -> Result<()> {
    let check = || {
        io::Result::Ok(inode::access(location.resolve(dir).open_path()?, Access::WRITE_OK | Access::EXEC_OK)?)
    };
    check().map_err(Diagnostic::at(dir))
}

/// False if either copy is `key`'s. Fails if one could be the only header of something else.
pub fn header_is_lost(location: &Location, key: &VolumeKey) -> Result<bool> {
    let pair = HeaderPair::read(location);
    Ok(pair.verify(key).is_none() && damaged_copies(location, &pair).map(|_| true)?)
}

/// Writes a header with one slot in the place of copies that are missing or damaged. The damaged ones get other names,
/// which it gives. Without a label, the slot is named by its kind.
pub fn rebuild_header(
    key: &WriteKey,
    lineage: Lineage,
    label: Option<&SlotLabel>,
    factors: &Factors,
    budget: KdfBudget,
) -> Result<Vec<PathBuf>> {
    let (location, key) = (key.location(), key.native()?);
    let header = one_slot_header(key, lineage, label, factors, budget)?;
    let (_lock, pair) = (HeaderLock::take(location)?, HeaderPair::read(location));
    if pair.verify(key).is_some() {
        return Err(header_busy(&location.header_path()));
    }
    let mut kept = Vec::new();
    for path in damaged_copies(location, &pair)? {
        kept.extend(rename_aside(location, path, "damaged-")?);
    }
    publish(location, &header)?;
    Ok(kept)
}

/// The copies that are there, and of use to no key.
fn damaged_copies<'a>(location: &Location, pair: &'a HeaderPair) -> Result<Vec<&'a Path>> {
    let mut damaged = Vec::new();
    for file in pair.files() {
        let path = file.path();
        match file.contents() {
            Ok(Ok(_)) => return Err(other_key(path)),
            // A dangling link may lead to a disk that is not plugged in.
            Ok(Err(HeaderFault::Missing)) if location.resolve(path).link_status().is_err() => {}
            Ok(Err(HeaderFault::Damaged(_))) | Err(Diagnostic { cause: Some(Cause::OverCap), .. }) => {
                damaged.push(path)
            }
            Ok(Err(fault)) => return Err(unusable(path, fault)),
            Err(error) => return Err(error),
        }
    }
    Ok(damaged)
}
