//! The native layer, without a mount.

mod contents;
mod damage;
mod holes;
mod memory;
mod model;
mod names;
mod resolver;
mod write_order;

use cryptfs_format::{Cipher, MasterKey, NameLimit, VolumeKey};
use cryptfs_layers::Native;

fn key() -> VolumeKey {
    VolumeKey {
        master: MasterKey::from_bytes(&[7; 32]),
        cipher: Cipher::Aegis256,
        name_limit: NameLimit::MAX,
    }
}

fn layer() -> Native {
    Native::new(&key())
}
