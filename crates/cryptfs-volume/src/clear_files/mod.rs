//! Tells what was saved into a lower folder past its view. It needs no key, so every command judges alike.
//!
//! A name that looks stored is believed, so a sound volume is only listed. Any other entry is opened, since it may be
//! ciphertext with a damaged name.

mod contents;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Result;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use cryptfs_format::gocryptfs::name::looks_random;
use cryptfs_format::gocryptfs::{Names, Settings};
use cryptfs_format::name::has_unaltered_length;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use self::contents::Contents;
use crate::entries::Kind;
use crate::entries::is_draft;
use crate::gocryptfs::stroll::{Seen, Stroll};
use crate::survey::GLANCE;
use crate::{disk, gocryptfs};

/// How many entries may be opened, where names say nothing.
const OPENED: usize = 1000;
/// How many entries within a folder say whether it is a stored one.
const WITNESSES: usize = 64;

/// What file servers and other systems keep on their storage. Unlike housekeeping, `encrypt` moves it.
const SERVERS_FOLDERS: [&str; 12] = [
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

/// What a volume's stored names look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Naming {
    /// Encrypted in the native format.
    Native,
    /// Encrypted by gocryptfs.
    Gocryptfs,
    /// Like any others: gocryptfs's `-plaintextnames`.
    Plain,
}

impl Naming {
    pub fn of(settings: Settings) -> Self {
        if settings.names == Names::Plain { Self::Plain } else { Self::Gocryptfs }
    }
}

/// What an entry of a lower folder is, at any depth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// A clear file or link, or a folder of such.
    Unencrypted,
    /// Ciphertext of some key. If it is a folder, unencrypted entries can lie in it.
    Stored,
    /// A header, another program's entry, or one that has gone.
    Other,
}

impl Class {
    pub fn of(dir: &File, name: &[u8], naming: Naming) -> Self {
        if naming == Naming::Plain {
            let is_clear = Kind::of(name) == Kind::Clear
                && !gocryptfs::names::is_reserved(name)
                && contents::begins_in_clear(dir, name);
            return if is_clear { Self::Unencrypted } else { Self::Other };
        }
        if GIT_ENTRIES.iter().any(|it| it.as_bytes() == name) && is_kept_in_git(dir) {
            return Self::Other;
        }
        // An adoption that is killed can leave a clear original under a draft's name.
        if is_draft(name) && Contents::of(dir, name, naming) == Contents::Clear {
            return Self::Unencrypted;
        }
        Self::by_name(name).unwrap_or_else(|| match disk::stat(dir, name).map(|it| disk::kind(&it)) {
            Ok(FileType::Directory) => Self::of_folder(dir, name, naming),
            Ok(_) => Self::by_contents(dir, name, naming),
            Err(_) => Self::Other,
        })
    }

    /// The names of either format count, since a migration can arrive by sync.
    pub fn by_name(name: &[u8]) -> Option<Self> {
        match Kind::of(name) {
            Kind::Header | Kind::Housekeeping | Kind::InTransit => Some(Self::Other),
            _ if SERVERS_FOLDERS.iter().any(|it| it.as_bytes() == name) => Some(Self::Other),
            Kind::Stored => Some(Self::Stored),
            Kind::Clear => {
                (looks_random(name) || gocryptfs::names::is_reserved(name)).then_some(Self::Stored)
            }
        }
    }

    fn by_contents(dir: &File, name: &[u8], naming: Naming) -> Self {
        match Contents::of(dir, name, naming) {
            Contents::Sealed => Self::Stored,
            Contents::Header => Self::Other,
            Contents::Unknown if may_be_damaged(name, naming) => Self::Stored,
            Contents::Unknown | Contents::Clear => Self::Unencrypted,
        }
    }

    /// A folder is what most of its first entries are.
    fn of_folder(dir: &File, name: &[u8], naming: Naming) -> Self {
        let (mut clear, mut others) = (0, 0);
        let within = disk::open_folder(dir, name).into_iter().flat_map(|folder| Stroll::new(&folder));
        for Seen { dir, name, stat } in within.take(WITNESSES).flatten() {
            match Self::by_name(&name) {
                Some(Self::Other) if Kind::of(&name) != Kind::Header => {}
                Some(_) => others += 1,
                None if disk::kind(&stat) == FileType::Directory => {}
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
fn is_kept_in_git(dir: &File) -> bool {
    let index =
        disk::open_folder(dir, b".git").and_then(|git| disk::read_small(&git, b"index", GIT_INDEX_LEN));
    let index = index.ok().flatten().unwrap_or_default();
    // Each path ends with a zero.
    index
        .split(|&byte| byte == 0)
        .any(|path| path.ends_with(b"cryptfs.toml") || path.ends_with(b"gocryptfs.conf"))
}

/// Whether a name is a stored one but for a character or two, or a sync tool's addition.
fn may_be_damaged(name: &[u8], naming: Naming) -> bool {
    let foreign = name.iter().filter(|byte| !gocryptfs::names::is_base64(byte)).count();
    let is_mixed = name.iter().any(u8::is_ascii_uppercase) && name.iter().any(u8::is_ascii_lowercase);
    match naming {
        Naming::Native => is_mixed && foreign <= 2 && has_unaltered_length(name),
        _ => {
            let mended = name.iter().map(|byte| if gocryptfs::names::is_base64(byte) { *byte } else { b'A' });
            gocryptfs::names::looks_stored(name)
                || (is_mixed && foreign <= 1 && gocryptfs::names::is_encrypted(&Vec::from_iter(mended)))
        }
    }
}

/// Whether the entry `name` of `dir` is unencrypted. `dir` may be an `O_PATH` descriptor.
pub fn is_unencrypted(dir: BorrowedFd<'_>, name: &OsStr, naming: Naming) -> bool {
    dir.try_clone_to_owned()
        .is_ok_and(|dir| Class::of(&dir.into(), name.as_bytes(), naming) == Class::Unencrypted)
}

/// The unencrypted entries at the top of `dir`, sorted. Only the first 10,000 entries are looked at, or 1,000 with
/// plain names. `dir` may be an `O_PATH` descriptor, and its position is left alone.
pub fn clear_files(dir: BorrowedFd<'_>, naming: Naming) -> Result<Vec<OsString>> {
    let dir = disk::open_folder(dir, b".")?;
    let mut clear = Vec::new();
    for name in disk::names(&dir)?.take(if naming == Naming::Plain { OPENED } else { GLANCE }) {
        let name = name?;
        if Class::of(&dir, &name, naming) == Class::Unencrypted {
            clear.push(OsString::from_vec(name));
        }
    }
    clear.sort();
    Ok(clear)
}
