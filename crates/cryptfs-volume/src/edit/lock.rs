//! One writer at a time for a header and its spare.

use std::fs::{File, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use super::copy::follow;
use crate::location::parent_of;
use crate::{Error, Location, disk};

/// Whoever can read the folder can take its lock, and must not be able to hold up a login for ever.
const PATIENCE: Duration = Duration::from_secs(20);

/// A lock on the folder that holds the header, since the file itself is replaced. It leaves nothing on
/// the disk, and goes with its process.
pub struct HeaderLock {
    _folder: File,
}

impl HeaderLock {
    pub fn take(location: &Location) -> Result<Self, Error> {
        let given = location.header_path();
        let path = follow(&given).unwrap_or(given);
        let (folder, began) = (disk::open_root(parent_of(&path))?, Instant::now());
        loop {
            match folder.try_lock() {
                // Storage without locks is left to the comparison before the rename.
                Ok(()) | Err(TryLockError::Error(_)) => return Ok(Self { _folder: folder }),
                Err(TryLockError::WouldBlock) if began.elapsed() > PATIENCE => {
                    return Err(Error::HeaderBusy { path });
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            }
        }
    }
}
