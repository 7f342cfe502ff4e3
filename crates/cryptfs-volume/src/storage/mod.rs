//! Finds out what the storage under a folder can do. It tries, since what storage reports is often wrong.

mod names;
mod scratch;

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use cryptfs_format::name::{MAX_NAME_LEN, NameCipher};
use cryptfs_format::{NameLimit, VolumeKey};
pub use lowerfs::storage::CrashRisk;
use lowerfs::storage::crash_risk;
use lowerfs::{Widening, xattr};
use rustix::fs::{self, AtFlags, OFlags};
use rustix::io::Errno;

pub use self::names::Names;
pub use self::scratch::sweep;
use self::scratch::{Fate, Scratch};
use crate::{Error, disk};

/// For what a sync tool adds to the name of a conflict copy. Syncthing adds 38 bytes.
const SUFFIX_ROOM: usize = 45;

/// Storage that can hold a volume.
#[derive(Debug)]
pub struct Storage {
    /// In bytes, and at most 255.
    pub longest_name: usize,
    /// What a view will lack too.
    pub lacks: Vec<Feature>,
    /// Why synced data may not survive a power cut here. This alone cannot be tried, so the kernel is asked.
    pub crash_risk: Option<CrashRisk>,
}

/// What a volume can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Feature {
    HardLinks,
    Symlinks,
    Attributes,
    Modes,
}

/// Why storage cannot hold a volume.
#[derive(Debug)]
pub enum Unfit {
    /// It lists a name otherwise than it was given, as in one case only.
    ChangesNames,
    /// It takes names of this many bytes, which is under [`NameLimit::MIN`].
    ShortNames(usize),
    /// It cannot change a file in place.
    NoRewriting(io::Error),
}

impl Storage {
    /// Tries things in a scratch folder within `dir`, and removes that.
    pub fn probe(dir: &Path) -> Result<Result<Self, Unfit>, Error> {
        Scratch::within(dir).and_then(|scratch| examine(&scratch)).map_err(Error::at(dir))
    }

    /// The highest limit that leaves room for a sync tool's suffix, or else the lowest of all.
    pub fn name_limit(&self) -> NameLimit {
        let bytes = self.longest_name.saturating_sub(SUFFIX_ROOM).min(NameLimit::MAX.get().into());
        NameLimit::new(bytes as u8).unwrap_or(NameLimit::MIN)
    }
}

fn examine(scratch: &Scratch) -> io::Result<Result<Storage, Unfit>> {
    const FILE: &str = "file";
    let file = scratch.create(FILE.as_bytes())?;
    // Whatever the umask has left of it. Storage that keeps modes must also keep the second.
    let keeps_mode = |mode| {
        file.set_permissions(Permissions::from_mode(mode)).is_ok()
            && file.metadata().is_ok_and(|now| now.mode() & 0o777 == mode)
    };
    let has_modes = keeps_mode(0o700) & keeps_mode(0o600);
    let has_attributes =
        xattr::set(&file, b"user.cryptfs", b"1", xattr::XattrFlags::empty(), Widening::Never);
    drop(file);

    // Stored names use both cases, and these signs.
    if scratch.try_name(b"-Aa_0.a")? != Fate::Kept {
        return Ok(Err(Unfit::ChangesNames));
    }
    let longest_name = names::longest(scratch)?;
    if longest_name < NameLimit::MIN.get().into() {
        return Ok(Err(Unfit::ShortNames(longest_name)));
    }
    match rewrite(|| disk::open_file(scratch.folder(), FILE.as_bytes(), OFlags::RDWR)) {
        Err(error) if scratch::is_passing(&error) => return Err(error),
        Err(error) => return Ok(Err(Unfit::NoRewriting(error))),
        Ok(()) => {}
    }
    let folder = scratch.folder();
    let is_missing =
        |tried: rustix::io::Result<()>| tried.is_err_and(|errno| !scratch::is_passing(&errno.into()));
    let lacks = [
        (Feature::HardLinks, is_missing(fs::linkat(folder, FILE, folder, "link", AtFlags::empty()))),
        (Feature::Symlinks, is_missing(fs::symlinkat(FILE, folder, "symlink"))),
        (Feature::Attributes, is_missing(has_attributes)),
        (Feature::Modes, !has_modes),
    ];
    let lacks = lacks.into_iter().filter_map(|(feature, is_missing)| is_missing.then_some(feature)).collect();
    Ok(Ok(Storage { longest_name, lacks, crash_risk: crash_risk(folder.as_fd())? }))
}

/// Does what a view does to a file: sets the size first, writes out of order, and shrinks it later.
fn rewrite(open: impl Fn() -> io::Result<File>) -> io::Result<()> {
    let file = open()?;
    file.set_len(6)?;
    file.write_all_at(b"def", 3)?;
    file.write_all_at(b"abc", 0)?;
    drop(file);
    let file = open()?;
    file.write_all_at(b"C", 2)?;
    file.set_len(4)?;
    let mut bytes = [0; 4];
    file.read_exact_at(&mut bytes, 0)?;
    if &bytes == b"abCd" && file.metadata()?.len() == 4 { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
}

/// The length of `key`'s longest stored names, if the storage under `lower` admits that it cannot take them.
/// Nothing is written.
pub fn refused_name_len(lower: BorrowedFd<'_>, key: &VolumeKey) -> Option<usize> {
    let names = NameCipher::new(&key.master, key.name_limit);
    let clear_len = (1..=MAX_NAME_LEN).rev().find(|&len| !names.is_long(len))?;
    let len = names.seal(names.root_id(), &vec![b'a'; clear_len]).entry.len();
    let is_reported = fs::fstatvfs(lower).is_ok_and(|storage| (1..len as u64).contains(&storage.f_namemax));
    let is_refused =
        || matches!(fs::statat(lower, "a".repeat(len), AtFlags::SYMLINK_NOFOLLOW), Err(Errno::NAMETOOLONG));
    (is_reported || is_refused()).then_some(len)
}
