//! Judges what is stored in format 1.

pub(crate) mod contents;
mod ending;
pub(crate) mod extras;
mod guess;
pub(crate) mod header;
pub(crate) mod names;
pub(crate) mod pages;
mod rules;
pub(crate) mod strays;

use cryptfs_format::VolumeKey;
use cryptfs_format::attribute::AttributeCipher;
use cryptfs_format::link::LinkCipher;
use cryptfs_format::name::NameCipher;
use cryptfs_format::page::PageCipher;

/// One key's ciphers, and how closely to look.
pub(crate) struct Judge {
    pub(crate) pages: PageCipher,
    pub(crate) names: NameCipher,
    links: LinkCipher,
    attributes: AttributeCipher,
    /// Whether every zero page is a fault.
    pub(crate) strict: bool,
}

impl Judge {
    pub(crate) fn new(key: &VolumeKey, strict: bool) -> Self {
        Self {
            pages: PageCipher::new(&key.master, key.cipher),
            names: NameCipher::new(&key.master, key.name_limit),
            links: LinkCipher::new(&key.master),
            attributes: AttributeCipher::new(&key.master),
            strict,
        }
    }

    pub(crate) fn seal_link(&self, target: &[u8]) -> Vec<u8> {
        self.links.seal(target, cryptfs_format::random::public()).into_bytes()
    }
}
