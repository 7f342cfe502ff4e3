//! Finds out what the storage under a folder can do. It tries, since what storage reports is often wrong.

mod names;
mod scratch;

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use cryptfs_format::name::{MAX_NAME_LEN, NameCipher};
use cryptfs_format::{NameLimit, VolumeKey};
pub use lowerfs::storage::CrashRisk;
use lowerfs::storage::{crash_risk, space};
use lowerfs::xattr::{self, XattrFlags};
use lowerfs::{Dir, File, LowerFile, Status, Widening, inode, known_name};
use rustix::fs::OFlags;

pub use self::names::NameProbe;
pub use self::scratch::remove_scratch_dirs;
use self::scratch::{ScratchDir, is_transient};

/// Room for what a sync tool adds to the name of a conflict copy. Syncthing adds 38 bytes.
const SUFFIX_ROOM: usize = 45;

/// What storage that is fit for a volume can do.
#[derive(Debug)]
pub struct Capabilities {
    /// In bytes, and at most 255.
    pub longest_name: usize,
    /// What a view will lack too.
    pub lacks: Vec<Feature>,
    /// Why synced data may not survive a power cut here. This alone cannot be tried, so the kernel is asked.
    pub crash_risk: Option<CrashRisk>,
}

/// What a volume can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// `link`.
    HardLinks,
    /// `symlink`.
    Symlinks,
    /// Xattrs in the `user` namespace.
    Attributes,
    /// Permission bits that stay as they are set.
    Modes,
}

/// Why storage cannot hold a volume.
#[derive(Debug)]
pub enum UnsuitableStorage {
    /// It lists a name otherwise than it was given, as in one case only.
    ChangesNames,
    /// It takes names of this many bytes, which is under [`NameLimit::MIN`].
    ShortNames(usize),
    /// It cannot change a file in place.
    NoRewriting(io::Error),
}

impl Capabilities {
    /// Tries things in a scratch folder within `dir`, and removes that.
    pub fn probe(dir: &Dir) -> io::Result<Result<Self, UnsuitableStorage>> {
        let scratch = &ScratchDir::within(dir)?;
        let (dir, name) = (&scratch.dir, &known_name("file"));
        let file = dir.create_file(name, 0o600)?;
        // Storage that has one mode for all files may happen to have either of these, but not both.
        let keeps_mode = |mode| {
            inode::set_mode(&file, mode).is_ok()
                && Status::of(&file).is_ok_and(|now| now.mode & 0o777 == mode)
        };
        let has_modes = keeps_mode(0o700) & keeps_mode(0o600);
        let set_xattr = xattr::set(&file, b"user.cryptfs", b"1", XattrFlags::empty(), Widening::Never);
        drop(file);

        // Stored names use both cases, and these signs.
        if !scratch.keeps_name(&known_name("-Aa_0.a"))? {
            return Ok(Err(UnsuitableStorage::ChangesNames));
        }
        let longest_name = names::longest(scratch)?;
        if longest_name < NameLimit::MIN.get().into() {
            return Ok(Err(UnsuitableStorage::ShortNames(longest_name)));
        }
        match rewrite(|| dir.open_file(name, OFlags::RDWR)) {
            Err(error) if is_transient(&error) => return Err(error),
            Err(error) => return Ok(Err(UnsuitableStorage::NoRewriting(error))),
            Ok(()) => {}
        }
        let is_missing = |tried: io::Result<()>| tried.is_err_and(|error| !is_transient(&error));
        let linked = dir.open_path(name).and_then(|file| dir.link(&known_name("link"), &file));
        let lacks = [
            (Feature::HardLinks, is_missing(linked)),
            (Feature::Symlinks, is_missing(dir.create_symlink(&known_name("symlink"), name.as_bytes()))),
            (Feature::Attributes, is_missing(set_xattr.map_err(Into::into))),
            (Feature::Modes, !has_modes),
        ];
        let lacks =
            lacks.into_iter().filter_map(|(feature, is_missing)| is_missing.then_some(feature)).collect();
        Ok(Ok(Self { longest_name, lacks, crash_risk: crash_risk(dir.as_fd())? }))
    }

    /// The highest limit that leaves room for a sync tool's suffix, or else the lowest of all.
    pub fn name_limit(&self) -> NameLimit {
        let bytes = self.longest_name.saturating_sub(SUFFIX_ROOM).min(NameLimit::MAX.get().into());
        NameLimit::new(bytes as u8).unwrap_or(NameLimit::MIN)
    }
}

/// Does what a view does to a file: sets the size first, writes out of order, and shrinks it later.
fn rewrite(open: impl Fn() -> io::Result<File>) -> io::Result<()> {
    let file = open()?;
    file.set_size(6)?;
    file.write_at(b"def", 3)?;
    file.write_at(b"abc", 0)?;
    drop(file);
    let file = open()?;
    file.write_at(b"C", 2)?;
    file.set_size(4)?;
    let mut bytes = [0; 4];
    file.read_exact_at(&mut bytes, 0)?;
    if &bytes == b"abCd" && file.size()? == 4 { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
}

/// The length of `key`'s longest stored names, if the storage under `root` admits that it cannot take them.
/// Nothing is written.
pub fn refused_name_len(root: &Dir, key: &VolumeKey) -> Option<usize> {
    let names = NameCipher::new(&key.master, key.name_limit);
    let clear_len = (1..=MAX_NAME_LEN).rev().find(|&len| !names.is_long(len))?;
    let len = names.seal(names.root_id(), &vec![b'a'; clear_len]).entry.len();
    let is_reported = space(root.as_fd()).is_ok_and(|storage| (1..len as u64).contains(&storage.f_namemax));
    let is_refused = || {
        root.status_of(&known_name("a".repeat(len)))
            .is_err_and(|error| error.kind() == ErrorKind::InvalidFilename)
    };
    (is_reported || is_refused()).then_some(len)
}
