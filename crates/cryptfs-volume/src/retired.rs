//! The files that another machine has written under a key which a rekey has retired.

use std::path::PathBuf;

use cryptfs_format::VolumeKey;
use cryptfs_format::name::NameCipher;

use crate::{Key, Location, Volume};

/// A volume's retired keys.
pub struct Retired {
    pub dir: PathBuf,
    /// The latest first.
    pub keys: Vec<VolumeKey>,
}

impl Retired {
    /// Those in the header. There are none if it is lost or not `key`'s.
    pub fn of(location: &Location, key: &Key) -> Self {
        let keys = match key {
            Key::Native(key) => Volume::open(location).and_then(|volume| volume.retired_keys(key)).ok(),
            Key::Gocryptfs(_) => None,
        };
        Self { dir: location.dir.clone(), keys: keys.unwrap_or_default() }
    }

    pub fn roots(&self) -> Vec<[u8; 9]> {
        self.keys.iter().map(|key| NameCipher::new(&key.master, key.name_limit).root_id().0).collect()
    }
}
