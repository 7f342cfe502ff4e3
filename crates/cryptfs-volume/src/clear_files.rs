//! Finding files that were saved into a lower folder, past its view.

use std::ffi::OsString;
use std::fs::File;
use std::io::Result;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;

use cryptfs_format::gocryptfs::{Names, Settings};
use cryptfs_format::header::{self, Header};

use crate::entries::Kind;
use crate::survey::GLANCE;
use crate::{disk, gocryptfs};

/// How many entries may be opened, where names say nothing.
const OPENED: usize = 1000;

/// What a volume's stored names look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// Encrypted in the native format.
    Native,
    /// Encrypted by gocryptfs.
    Gocryptfs,
    /// Like any others: gocryptfs's `-plaintextnames`.
    Plain,
}

impl Naming {
    pub(crate) fn of(settings: Settings) -> Self {
        if settings.names == Names::Plain { Self::Plain } else { Self::Gocryptfs }
    }
}

/// The entries at the top of `dir` that look like clear files, sorted. Only the first 10,000 entries
/// are looked at, or 1,000 with plain names. `dir` may be an `O_PATH` descriptor, and its position is
/// left alone.
pub fn clear_files(dir: BorrowedFd<'_>, naming: Naming) -> Result<Vec<OsString>> {
    among_first(dir, naming, if naming == Naming::Plain { OPENED } else { GLANCE })
}

/// The same among all entries at the top.
pub fn all_clear_files(dir: BorrowedFd<'_>, naming: Naming) -> Result<Vec<OsString>> {
    among_first(dir, naming, usize::MAX)
}

fn among_first(dir: BorrowedFd<'_>, naming: Naming, entries: usize) -> Result<Vec<OsString>> {
    let dir = disk::open_folder(dir, b".")?;
    let mut clear = Vec::new();
    for name in disk::names(&dir)?.take(entries) {
        let name = name?;
        let is_clear = match naming {
            _ if Kind::of(&name) != Kind::Clear => false,
            Naming::Native => !is_header_copy(&dir, &name),
            Naming::Gocryptfs => !gocryptfs::names::looks_stored(&name),
            Naming::Plain => !gocryptfs::names::is_reserved(&name) && begins_in_clear(&dir, &name),
        };
        clear.extend(is_clear.then(|| OsString::from_vec(name)));
    }
    clear.sort();
    Ok(clear)
}

/// Some tools give a conflict copy a name such as `cryptfs-LAPTOP.toml`, which a clear file could have too.
fn is_header_copy(dir: &File, name: &[u8]) -> bool {
    name.starts_with(b"cryptfs")
        && matches!(disk::read_small(dir, name, header::MAX_LEN), Ok(Some(bytes)) if Header::parse(&bytes).is_ok())
}

/// A file's header begins with a zero, and so does what a crash leaves in its place.
fn begins_in_clear(dir: &File, name: &[u8]) -> bool {
    matches!(disk::read_small(dir, name, 0), Ok(Some(bytes)) if bytes.first().is_some_and(|&first| first != 0))
}
