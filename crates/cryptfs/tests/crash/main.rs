//! Power cuts, without a mount: the real system calls are recorded, and the states that a crash
//! could leave on the disk are built from them and checked. `docs/durability.md` has the model.

mod contents;
mod disk;
mod header;
mod intents;
mod moves;
mod names;
mod repair;
mod repair_after_crash;
mod replay;
mod steps;
mod trace;

use std::path::Path;

use cryptfs_format::{Cipher, MasterKey, NameLimit, VolumeKey};
use cryptfs_layers::Native;
use wrapfs::internal::Driver;

fn key() -> VolumeKey {
    VolumeKey {
        master: MasterKey::from_bytes(&[7; 32]),
        cipher: Cipher::Aegis256,
        name_limit: NameLimit::MAX,
    }
}

/// What a new mount would be.
fn driver(lower: &Path, shared: bool) -> Driver<Native> {
    Driver::new(Native::new(&key()), lower, shared).unwrap()
}
