//! Finds out what the storage under a folder can do. It tries, since what storage reports is often wrong.

mod scratch;

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use cryptfs_format::name::{MAX_NAME_LEN, NameCipher};
use cryptfs_format::{NameLimit, VolumeKey};
pub use lowerfs::storage::CrashRisk;
use lowerfs::storage::{crash_risk, space};
use lowerfs::xattr::{self, XattrFlags};
use lowerfs::{Dir, File, LowerFile, Status, Widening, inode, known_name};
use rustix::fs::OFlags;

pub use self::scratch::{NameProbe, remove_scratch_dirs};
use self::scratch::{ScratchDir, is_transient};
use crate::diagnostic::{Diagnostic, escape, reason};

/// Room for what a sync tool adds to the name of a conflict copy. Syncthing adds 38 bytes.
const SUFFIX_ROOM: usize = 45;

/// What storage that is fit for a volume can do.
#[derive(Debug)]
pub struct Capabilities {
    /// In bytes, and at most 255.
    pub longest_name: usize,
    /// The features that a view will lack too, in words.
    pub lacks: Vec<&'static str>,
    /// Why synced data may not survive a power cut here. This alone cannot be tried, so the kernel is asked.
    pub crash_risk: Option<CrashRisk>,
}

impl Capabilities {
    /// Tries things in a scratch folder within `dir`, and removes that. The inner error says why the storage cannot hold
    /// the volume at `path`.
    pub fn probe(dir: &Dir, path: &Path) -> io::Result<Result<Self, Diagnostic>> {
        let unfit = |why: &str, hint| {
            Ok(Err(Diagnostic::new(format!("the storage of {} {why}", escape(path)), hint)))
        };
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
            return unfit(
                "does not keep names as they are given, and encrypted names need both cases",
                "mount it so that it keeps the case of names (ignoring case does no harm), or choose other storage",
            );
        }
        let (longest_name, needed) = (scratch.longest_name()?, NameLimit::MIN.get());
        if longest_name < needed.into() {
            let why = format!("takes names of only {longest_name} bytes, and a volume needs {needed}");
            return unfit(&why, "mount it with long names, or choose other storage");
        }
        if let Err(error) = rewrite(|| dir.open_file(name, OFlags::RDWR)) {
            let why = format!("cannot change a file in place: {}", reason(&error));
            let hint = "mount it with a write cache (for rclone, --vfs-cache-mode writes), or sync a local volume to it";
            return if is_transient(&error) { Err(error) } else { unfit(&why, hint) };
        }
        let is_missing = |tried: io::Result<()>| tried.is_err_and(|error| !is_transient(&error));
        let linked = dir.open_path(name).and_then(|file| dir.link(&known_name("link"), &file));
        let lacks = [
            ("hard links", is_missing(linked)),
            ("symbolic links", is_missing(dir.create_symlink(&known_name("symlink"), name.as_bytes()))),
            ("extended attributes", is_missing(set_xattr.map_err(Into::into))),
            ("file modes", !has_modes),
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
