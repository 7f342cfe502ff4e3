//! The gocryptfs layer, without a mount.

mod model;
mod threads;

use cryptfs_format::MasterKey;
use cryptfs_format::gocryptfs::{Key, Settings};
use cryptfs_layers::Gocryptfs;

fn layer_with(settings: Settings) -> Gocryptfs {
    Gocryptfs::new(&Key { master: MasterKey::from_bytes(&[7; 32]), settings })
}
