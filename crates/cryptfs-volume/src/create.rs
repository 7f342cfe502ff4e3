//! Making a new volume.

use std::fs;
use std::path::Path;

use cryptfs_format::header::{Header, SlotLabel};
use cryptfs_format::kdf::Cost;
use cryptfs_format::{Cipher, MasterKey, NameLimit, Passphrase, RecoveryKey, VolumeKey};
use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;

use crate::location::parent_of;
use crate::publish::{Changes, check_absent};
use crate::survey::Folder;
use crate::{Error, Location, calibrate, memory, recognise};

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

/// What a guess at the passphrase costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KdfCost {
    /// About a second on this machine, with 256 MiB if it has them.
    #[default]
    Calibrated,
    /// Next to nothing, for tests.
    Low,
}

/// A new volume's secrets.
#[derive(Debug)]
pub struct Created {
    /// The key to mount it with.
    pub key: VolumeKey,
    /// The same key, for its owner to keep.
    pub recovery_key: RecoveryKey,
    /// The MiB that a guess at the passphrase takes, if the machine lacked the usual amount.
    pub reduced_memory_mib: Option<u32>,
}

/// Makes a volume in a folder that is absent or empty, or beside those of other keys. On any failure
/// nothing is changed.
pub fn create<E: From<Error>>(
    location: &Location,
    options: &CreateOptions,
    ask: impl FnOnce() -> Result<Passphrase, E>,
) -> Result<Created, E> {
    check_place(location)?;
    let memory_kib = match options.kdf_cost {
        KdfCost::Calibrated => Some(calibrate::memory_kib(memory::has).map_err(Error::from)?),
        KdfCost::Low => None,
    };
    let passphrase = ask()?;

    let key = VolumeKey {
        master: MasterKey::generate(),
        cipher: options.cipher.unwrap_or_else(Cipher::for_this_processor),
        name_limit: options.name_limit,
    };
    let header = memory_kib
        .map_or(Ok(Cost::LOW), calibrate::cost)
        .and_then(|cost| Header::new(&key, &SlotLabel::default(), &passphrase, cost))
        .map_err(Error::from)?;
    // A prompt can stand open for hours.
    check_place(location)?;
    write(location, header.to_text().as_bytes())?;
    let reduced_memory_mib = memory_kib.filter(|&kib| kib < calibrate::FULL_MEMORY_KIB).map(|kib| kib >> 10);
    Ok(Created { recovery_key: RecoveryKey::new(&key), key, reduced_memory_mib })
}

fn check_place(location: &Location) -> Result<(), Error> {
    let folder = Folder::open(&location.dir)?;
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

/// Whoever publishes the header has won. With an outside header the winner's folder stays empty,
/// so only the winner may make it: a loser would take it away again.
fn write(location: &Location, header: &[u8]) -> Result<(), Error> {
    let mut changes = Changes::default();
    if location.header.is_none() {
        changes.make_folder(&location.dir)?;
    }
    changes.publish(&location.header_path(), header)?;
    changes.publish(&location.spare_path(), header)?;
    changes.make_folder(&location.dir)?;
    changes.keep();
    Ok(())
}
