//! Fuzz targets for the parsers of Cryptfs. `docs/fuzzing.md` says how to run them and add one.

#![forbid(unsafe_code)]

mod attributes;
mod contents;
mod control;
mod folder;
mod gocryptfs;
mod header;
mod input;
mod links;
mod names;
mod pages;
mod passphrase;
#[cfg(test)]
mod quick;
mod recovery_key;
mod sockets;
mod sparse_file;
mod text;

use cryptfs_format::MasterKey;

use crate::input::Input;

/// Every target.
pub const TARGETS: &[Target] = &[
    header::TEXT,
    header::FIELDS,
    header::AGE_FILE,
    header::shares::TARGET,
    names::TARGET,
    folder::TARGET,
    pages::PAGES,
    pages::SIZES,
    contents::TARGET,
    contents::strict::TARGET,
    links::TARGET,
    attributes::TARGET,
    recovery_key::TARGET,
    passphrase::TARGET,
    control::TARGET,
    sockets::TARGET,
    gocryptfs::config::TARGET,
    gocryptfs::master_key::TARGET,
    gocryptfs::names::TARGET,
    gocryptfs::contents::TARGET,
];

/// One parser, with what must hold of it for any input.
pub struct Target {
    /// Its name on the command line.
    pub name: &'static str,
    /// The longest input worth trying.
    pub max_len: usize,
    /// Inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// How many changed seeds the test suite tries.
    pub quick_runs: usize,
    /// What the test suite must see [`run`](Self::run) return, which shows that its inputs get deep.
    pub outcomes: &'static [Outcome],
    check: fn(Input<'_>) -> Outcome,
}

/// How far an input got.
pub type Outcome = &'static str;

impl Target {
    /// Panics if `input` shows a fault.
    pub fn run(&self, input: &[u8]) -> Outcome {
        (self.check)(Input::new(input))
    }
}

/// The key of the test vectors.
const KEY: [u8; 32] = *b"\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\
                         \x10\x11\x12\x13\x14\x15\x16\x17\x18\x19\x1a\x1b\x1c\x1d\x1e\x1f";

fn master() -> MasterKey {
    MasterKey::from_bytes(&KEY)
}

fn other_master() -> MasterKey {
    MasterKey::from_bytes(&[0xaa; 32])
}
