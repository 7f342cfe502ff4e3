//! Tells ciphertext from clear text by its shape, for an entry whose name does not say.

use std::io::Result;

use cryptfs_format::gocryptfs::block::{self, HEADER_LEN};
use cryptfs_format::gocryptfs::config::Config;
use cryptfs_format::gocryptfs::name::is_base64;
use cryptfs_format::header::{self, Header};
use cryptfs_format::name::MAX_REST_LEN;
use cryptfs_format::page::{PAGE_LEN, Page};
use cryptfs_format::rescue::claimed_file;
use lowerfs::{Dir, FileType, StoredName};

use crate::Naming;

const ID_LEN: usize = 16;
/// No format seals a link's target in fewer characters.
const MIN_TARGET_LEN: usize = 40;
/// A sealed page has all 256 byte values but once in 35,000 times, and never misses this many.
const MAX_MISSING_VALUES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContentClass {
    Clear,
    Sealed,
    /// A header or config, under whatever name its owner has given it.
    Header,
    /// There are none, they cannot be read, or they could be either.
    Unknown,
}

impl ContentClass {
    pub(super) fn of(dir: &Dir, name: &StoredName, naming: Naming) -> Self {
        let read = || match dir.status_of(name)?.map_or(FileType::Unknown, |status| status.kind) {
            FileType::RegularFile => Self::of_file(dir, name, naming),
            FileType::Symlink => {
                let target = dir.read_link(name)?;
                let is_sealed = target.len() >= MIN_TARGET_LEN && target.iter().all(is_base64);
                Ok(if is_sealed { Self::Sealed } else { Self::Clear })
            }
            _ => Ok(Self::Unknown),
        };
        read().unwrap_or(Self::Unknown)
    }

    fn of_file(dir: &Dir, name: &StoredName, naming: Naming) -> Result<Self> {
        let start = dir.read_small(name, PAGE_LEN + ID_LEN - 1)?.unwrap_or_default();
        let is_native = naming == Naming::Native;
        let is_sealed = match is_native {
            true => start.split_first_chunk().is_some_and(|(page, next)| is_first_page(page, next)),
            false => start.get(..HEADER_LEN).and_then(block::FileId::from_header).is_some(),
        };
        if is_sealed {
            return Ok(Self::Sealed);
        }
        let is_text = str::from_utf8(&start).is_ok();
        let may_be_side_file = is_native && start.len() <= MAX_REST_LEN && start.len() % 16 == 0 && !is_text;
        if may_be_side_file || start.iter().all(|&byte| byte == 0) {
            return Ok(Self::Unknown);
        }
        let is_header = match is_native {
            true if start.windows(6).any(|window| window == b"cipher") => {
                dir.read_small(name, header::MAX_LEN)?.is_some_and(|all| Header::parse(&all).is_ok())
            }
            true => false,
            false => Config::parse(&start).is_ok(),
        };
        Ok(if is_header { Self::Header } else { Self::Clear })
    }
}

/// Whether `page` is sealed. Compressed data looks random too. But after a sealed page comes the tail, a hole, or a page with the same file ID.
fn is_first_page(page: &Page, next: &[u8]) -> bool {
    let mut is_missing = [true; 256];
    page.iter().for_each(|&byte| is_missing[usize::from(byte)] = false);
    let looks_random = is_missing.iter().filter(|&&missing| missing).count() < MAX_MISSING_VALUES;
    let goes_on = !next.is_empty() && (next.iter().all(|&byte| byte == 0) || page.starts_with(next));
    claimed_file(page).is_marked() || (looks_random && goes_on)
}

/// Whether a file cannot be gocryptfs's. Its header begins with a zero, and so does what a crash leaves in its place.
pub(super) fn begins_in_clear(dir: &Dir, name: &StoredName) -> bool {
    matches!(dir.read_small(name, 0), Ok(Some(bytes)) if bytes.first().is_some_and(|&first| first != 0))
}
