//! Making a new volume.

use std::fs;
use std::path::Path;

use cryptfs_format::header::{Header, Lineage, SlotLabel};
use cryptfs_format::kdf::Factors;
use cryptfs_format::{Cipher, MasterKey, NameLimit, RecoveryKey, VolumeKey};
use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;

use crate::location::parent_of;
use crate::publish::{Changes, check_absent};
use crate::storage::{Storage, Unfit};
use crate::survey::Folder;
use crate::{Error, KdfCost, Location, Pricing, recognise};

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

/// A new header and its secrets.
#[derive(Debug)]
pub struct Created {
    /// The key to mount it with.
    pub key: VolumeKey,
    /// The same key, for its owner to keep.
    pub recovery_key: RecoveryKey,
    /// The MiB that a guess at the passphrase takes, if the machine lacked the usual amount.
    pub reduced_memory_mib: Option<u32>,
    header: Header,
}

impl Created {
    /// A header for `key`, in memory. Without a label, its slot is named by its kind.
    pub fn for_key(
        key: VolumeKey,
        lineage: Lineage,
        label: Option<&SlotLabel>,
        factors: &Factors,
        pricing: Pricing,
    ) -> Result<Self, Error> {
        let label = label.cloned().unwrap_or_else(|| SlotLabel::of(factors));
        let header = Header::new(&key, lineage, &label, factors, pricing.cost()?)?;
        let reduced_memory_mib = pricing.reduced_memory_mib();
        Ok(Self { recovery_key: RecoveryKey::new(&key), key, reduced_memory_mib, header })
    }

    /// Writes the header and then its spare, whatever else the folder holds. It replaces neither, and on
    /// any failure nothing is changed.
    ///
    /// Whoever publishes the header has won. With an outside header the winner's folder stays empty,
    /// so only the winner may make it: a loser would take it away again.
    pub fn publish(&self, location: &Location) -> Result<(), Error> {
        let (mut changes, text) = (Changes::default(), self.header.to_text());
        if location.header.is_none() {
            changes.make_folder(&location.dir)?;
        }
        // A further key, or one that is kept elsewhere, need not be that of the folder's owner.
        if location.header.is_none() && location.name.is_none() {
            changes.give_to_owner_of(&location.dir);
        }
        changes.publish(&location.header_path(), text.as_bytes())?;
        changes.publish(&location.spare_path(), text.as_bytes())?;
        changes.make_folder(&location.dir)?;
        changes.keep();
        Ok(())
    }
}

/// Makes a key and its header in memory, and writes nothing.
pub fn prepare<E: From<Error>>(
    options: &CreateOptions,
    ask: impl FnOnce() -> Result<Factors, E>,
) -> Result<Created, E> {
    let pricing = Pricing::of(options.kdf_cost)?;
    let factors = ask()?;
    let key = VolumeKey {
        master: MasterKey::generate(),
        cipher: options.cipher.unwrap_or_else(Cipher::for_this_processor),
        name_limit: options.name_limit,
    };
    Ok(Created::for_key(key, Lineage::generate(), None, &factors, pricing)?)
}

/// Makes a volume in a folder that is absent or empty, or beside those of other keys. On any failure
/// nothing is changed.
pub fn create<E: From<Error>>(
    location: &Location,
    options: &CreateOptions,
    ask: impl FnOnce() -> Result<Factors, E>,
) -> Result<Created, E> {
    check_place(location)?;
    let created = prepare(options, ask)?;
    // A prompt can stand open for hours.
    check_place(location)?;
    created.publish(location)?;
    Ok(created)
}

/// Refuses a place that [`create`] would, and else tries what its storage can do.
pub fn probe_place(location: &Location) -> Result<Result<Storage, Unfit>, Error> {
    check_place(location)?;
    Storage::probe(nearest_existing(&location.dir)?)
}

fn check_place(location: &Location) -> Result<(), Error> {
    let folder = Folder::open(&location.dir)?;
    crate::marker::check_none(location)?;
    check_absent(&location.header_path())?;
    check_absent(&location.spare_path())?;
    match folder {
        Some(folder) => {
            if location.name.is_some() {
                // Refuses a gocryptfs volume.
                recognise::format(location)?;
            }
            folder.check_room_for(location).and_then(|()| check_writable(&location.dir))?;
        }
        None => check_writable(nearest_existing(&location.dir)?)?,
    }
    location.header.as_deref().map_or(Ok(()), |header| check_writable(parent_of(header)))
}

/// A dangling link counts as existing, since no folder can be made in its place.
fn nearest_existing(path: &Path) -> Result<&Path, Error> {
    if path.as_os_str().is_empty() {
        return Err(Error::at(path)(Errno::NOENT));
    }
    Ok(path.ancestors().find(|ancestor| fs::symlink_metadata(ancestor).is_ok()).unwrap_or(Path::new(".")))
}

fn check_writable(folder: &Path) -> Result<(), Error> {
    rustix::fs::accessat(CWD, folder, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS)
        .map_err(Error::at(folder))
}
