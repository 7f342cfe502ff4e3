//! A FUSE file system that passes through to a folder, with quirks. Threads of the test serve it.

mod inodes;
mod requests;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuser::{Config, Session, SessionACL};

use self::inodes::QuirkyFs;
use crate::Sandbox;

/// How it differs from a disk. With any quirks, it also lacks birth times and special files.
#[derive(Clone, Copy, Default)]
pub struct Quirks {
    /// What it makes of upper and lower case.
    pub case: Case,
    /// What it makes of long names.
    pub long_names: LongNames,
    /// Refuses `:`, `?` and `*` in names.
    pub forbids_signs: bool,
    /// No attributes, hard links, symbolic links, `fallocate` or flags for `rename`.
    pub bare: bool,
    /// Every entry shows mode 0755, and can have no other.
    pub no_modes: bool,
    /// Reading, writing and truncating need the owner's bit at that moment, whoever asks.
    pub checks_modes: bool,
    /// A file's size cannot be set, as on object storage.
    pub no_truncate: bool,
    /// The inode number of every entry, the root included.
    pub one_number: Option<u64>,
    /// The kernel gets an inode for each name of a file, as from a server that goes by paths.
    pub node_per_name: bool,
    /// After [`QuirkyMount::renumber`] the kernel gets a new inode for each name, as from a client that has emptied its cache.
    pub node_per_number: bool,
}

/// How names that differ only in case are treated.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Case {
    /// They are different names.
    #[default]
    Exact,
    /// They are one name, which is stored as it was first given.
    Ignored,
    /// Names are stored in lower case.
    Folded,
}

/// What becomes of names over so many bytes.
#[derive(Clone, Copy, Default)]
pub enum LongNames {
    /// There is no limit but the usual 255.
    #[default]
    Taken,
    /// `statfs` gives the limit, and a lookup finds nothing.
    Reported(usize),
    /// `statfs` claims 255, and a lookup fails.
    Unreported(usize),
    /// They are cut short without a word.
    Cut(usize),
}

impl Quirks {
    /// Every quirk that a volume must work with, as far as they can be combined.
    pub const ALL: Self = Self {
        case: Case::Ignored,
        long_names: LongNames::Unreported(143),
        forbids_signs: true,
        bare: true,
        no_modes: false,
        checks_modes: true,
        no_truncate: false,
        one_number: Some(7),
        node_per_name: false,
        node_per_number: false,
    };

    /// Mounts it at `name` until the sandbox ends.
    pub fn mount(self, sandbox: &Sandbox, name: &str) -> QuirkyMount {
        let (point, backing) = (sandbox.folder(name), sandbox.tmpfs(format!("{name}.backing"), 64));
        let inode_offset = Arc::default();
        let mut config = Config::default();
        (config.acl, config.n_threads) = (SessionACL::All, Some(1));
        let session =
            Session::new(QuirkyFs::new(self, &backing, Arc::clone(&inode_offset)), &point, &config).unwrap();
        std::thread::spawn(|| session.run());
        QuirkyMount { point, backing, inode_offset }
    }
}

/// A mounted file system with quirks, usable as the path of its mount point.
pub struct QuirkyMount {
    point: PathBuf,
    /// The ordinary folder behind it.
    pub backing: PathBuf,
    inode_offset: Arc<AtomicU64>,
}

impl QuirkyMount {
    /// Gives every inode another number, as sshfs does to those that the kernel has forgotten.
    pub fn renumber(&self) {
        self.inode_offset.fetch_add(1 << 32, Ordering::Relaxed);
    }
}

impl Deref for QuirkyMount {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.point
    }
}
