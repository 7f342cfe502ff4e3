//! Tells an entry that was saved into a lower folder directly, and so is not encrypted, from ciphertext. It needs no key,
//! so every command judges alike.
//!
//! A name that looks stored is believed, so a sound volume is only listed. Any other entry is opened, since it may be
//! ciphertext with a damaged name.

use std::io::Result;

use cryptfs_format::gocryptfs::block::{self, HEADER_LEN};
use cryptfs_format::gocryptfs::config::Config;
use cryptfs_format::gocryptfs::name::{is_base64, is_encrypted, looks_random};
use cryptfs_format::header::{self, Header};
use cryptfs_format::name::{MAX_REST_LEN, has_unaltered_length};
use cryptfs_format::page::{PAGE_LEN, Page};
use cryptfs_format::rescue::claimed_file;
use lowerfs::{Dir, FileType, StoredName, known_name};

use crate::Naming;
use crate::gocryptfs::{self, SampledEntry, sample_tree};
use crate::names::{NameKind, is_temp_copy};

/// How many entries within a folder decide whether it is a stored one.
const DIR_SAMPLE_LEN: usize = 64;

/// What file servers and other systems keep on their storage. Unlike housekeeping, `encrypt` moves it.
const SERVER_DIRS: [&str; 12] = [
    "@eaDir",
    "#recycle",
    "#snapshot",
    ".snapshot",
    ".snapshots",
    ".zfs",
    "$RECYCLE.BIN",
    "System Volume Information",
    ".fseventsd",
    ".Spotlight-V100",
    ".TemporaryItems",
    ".Trashes",
];

/// What git keeps at the top of a working tree.
const GIT_ENTRIES: [&str; 3] = [".git", ".gitattributes", ".gitignore"];
/// How much of git's index is searched, which is room for about 300,000 stored files.
const GIT_INDEX_LEN: usize = 64 << 20;

const ID_LEN: usize = 16;
/// No format seals a link's target in fewer characters.
const MIN_TARGET_LEN: usize = 40;
/// A sealed page has all 256 byte values but once in 35,000 times, and never misses this many.
const MAX_MISSING_VALUES: usize = 8;

/// What an entry of a lower folder is, at any depth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryClass {
    /// A clear file or link, or a folder of such.
    Unencrypted,
    /// Ciphertext of some key. If it is a folder, unencrypted entries can lie in it.
    Stored,
    /// A header, another program's entry, or one that has gone.
    Other,
}

impl EntryClass {
    /// The class of the entry `name` of `dir`.
    pub fn of(dir: &Dir, name: &StoredName, naming: Naming) -> Self {
        if naming == Naming::Plain {
            let is_clear = NameKind::of(name) == NameKind::Clear
                && !gocryptfs::is_reserved(name)
                && begins_in_clear(dir, name);
            return if is_clear { Self::Unencrypted } else { Self::Other };
        }
        if GIT_ENTRIES.iter().any(|it| it.as_bytes() == name.as_bytes()) && is_kept_in_git(dir) {
            return Self::Other;
        }
        // An adoption that is killed can leave a clear original under a temporary name.
        if is_temp_copy(name) && ContentClass::of(dir, name, naming) == ContentClass::Clear {
            return Self::Unencrypted;
        }
        Self::by_name(name).unwrap_or_else(|| {
            match dir.status_of(name).ok().flatten().map(|status| status.kind) {
                Some(FileType::Directory) => Self::of_dir(dir, name, naming),
                Some(_) => Self::by_contents(dir, name, naming),
                None => Self::Other,
            }
        })
    }

    /// The class, if the name decides it. The names of either format count, since a migration can arrive by sync.
    pub(super) fn by_name(name: &StoredName) -> Option<Self> {
        match NameKind::of(name) {
            NameKind::Header | NameKind::Housekeeping | NameKind::InTransit => Some(Self::Other),
            _ if SERVER_DIRS.iter().any(|it| it.as_bytes() == name.as_bytes()) => Some(Self::Other),
            NameKind::Stored => Some(Self::Stored),
            NameKind::Clear => {
                (looks_random(name.as_bytes()) || gocryptfs::is_reserved(name)).then_some(Self::Stored)
            }
        }
    }

    fn by_contents(dir: &Dir, name: &StoredName, naming: Naming) -> Self {
        match ContentClass::of(dir, name, naming) {
            ContentClass::Sealed => Self::Stored,
            ContentClass::Header => Self::Other,
            ContentClass::Unknown if may_be_damaged(name, naming) => Self::Stored,
            ContentClass::Unknown | ContentClass::Clear => Self::Unencrypted,
        }
    }

    /// A folder has the class of most of its first entries.
    fn of_dir(dir: &Dir, name: &StoredName, naming: Naming) -> Self {
        let (mut clear, mut others) = (0, 0);
        let within = dir.open_dir(name).into_iter().flat_map(|inner| sample_tree(&inner));
        for SampledEntry { dir, name, status } in within.take(DIR_SAMPLE_LEN).flatten() {
            match Self::by_name(&name) {
                Some(Self::Other) if NameKind::of(&name) != NameKind::Header => {}
                Some(_) => others += 1,
                None if status.kind == FileType::Directory => {}
                None if Self::by_contents(&dir, &name, naming) == Self::Unencrypted => clear += 1,
                None => others += 1,
            }
        }
        match (clear, others) {
            (0, 0) if may_be_damaged(name, naming) => Self::Stored,
            _ if others == 0 || clear > others => Self::Unencrypted,
            _ => Self::Stored,
        }
    }
}

/// Whether `dir` is a working tree in which git tracks a header. Its history then holds ciphertext.
fn is_kept_in_git(dir: &Dir) -> bool {
    let index =
        dir.open_dir(&known_name(".git")).and_then(|git| git.read_small(&known_name("index"), GIT_INDEX_LEN));
    let index = index.ok().flatten().unwrap_or_default();
    // Each path ends with a zero.
    index
        .split(|&byte| byte == 0)
        .any(|path| path.ends_with(b"cryptfs.toml") || path.ends_with(b"gocryptfs.conf"))
}

/// Whether a name is a stored one but for a character or two, or a sync tool's addition.
fn may_be_damaged(name: &StoredName, naming: Naming) -> bool {
    let foreign = name.as_bytes().iter().filter(|byte| !is_base64(byte)).count();
    let is_mixed = name.as_bytes().iter().any(u8::is_ascii_uppercase)
        && name.as_bytes().iter().any(u8::is_ascii_lowercase);
    match naming {
        Naming::Native => is_mixed && foreign <= 2 && has_unaltered_length(name.as_bytes()),
        _ => {
            let mended = name.as_bytes().iter().map(|byte| if is_base64(byte) { *byte } else { b'A' });
            gocryptfs::looks_stored(name)
                || (is_mixed && foreign <= 1 && is_encrypted(&Vec::from_iter(mended)))
        }
    }
}

/// What an entry's contents look like, which tells ciphertext from clear text where the name does not.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ContentClass {
    Clear,
    Sealed,
    /// A header or config, under whatever name its owner has given it.
    Header,
    /// There are none, they cannot be read, or they could be either.
    Unknown,
}

impl ContentClass {
    fn of(dir: &Dir, name: &StoredName, naming: Naming) -> Self {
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
fn begins_in_clear(dir: &Dir, name: &StoredName) -> bool {
    matches!(dir.read_small(name, 0), Ok(Some(bytes)) if bytes.first().is_some_and(|&first| first != 0))
}
