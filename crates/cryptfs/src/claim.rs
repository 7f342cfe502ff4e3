//! One daemon or repair for each key and lower folder.
//!
//! The claim is a read lock on the folder itself, at an offset that the key's fingerprint gives. So
//! it holds for every user and every path, writes nothing, works on read-only storage, and goes when
//! its daemon dies. It belongs to the open folder (`F_OFD_SETLK`), and so passes to the daemon with
//! the descriptor. Read locks do not exclude each other: a claimant locks, then looks for a rival.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use cryptfs_volume::Key;

use crate::error::{Context, Error, Result};
use crate::system::claims;
use crate::system::mounts::{self, MountEntry};
use crate::{output, system};

/// Each mark has this many bits' worth of offsets. The length of its lock says which view it serves.
const RANGE_BITS: u32 = 30;
/// The length of a lock whose holder has not mounted yet.
const UNMOUNTED: i64 = 1;
/// The length of a repair's lock, which is longer than any view's.
const REPAIRING: i64 = 1 << RANGE_BITS;

/// How long an unmount may take to reach other namespaces.
const SETTLING: Duration = Duration::from_secs(3);
/// How long an earlier daemon may take over its last sync.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a lock stands for, and so where it lies.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Mark(u32);

impl Mark {
    /// The mark that decides.
    pub fn of_key(key: &Key) -> Self {
        let [a, b, c, d, ..] = key.fingerprint();
        Self(u32::from_le_bytes([a, b, c, d]))
    }

    /// Stands for the header's file. It lets most second mounts be refused before a secret is asked for.
    pub fn of_header(header: &Path) -> Option<Self> {
        let file = std::fs::metadata(header).ok()?;
        Some(Self(hash((file.dev(), file.ino(), file.ctime(), file.ctime_nsec())) as u32))
    }
}

/// The place of one mark's lock on one open lower folder.
pub struct Claim<'a> {
    lower: BorrowedFd<'a>,
    start: i64,
}

impl<'a> Claim<'a> {
    /// Names the place, and locks nothing.
    pub fn new(lower: &'a impl AsFd, mark: Mark) -> Self {
        Self { lower: lower.as_fd(), start: i64::from(mark.0) << RANGE_BITS }
    }

    /// Fails if a holder repairs the volume, or serves a view that can be seen from here. `dir` is for messages.
    pub fn check_unserved(&self, dir: &Path) -> Result<()> {
        let Some(rival) = self.rival().context("lock", dir)? else { return Ok(()) };
        if rival == REPAIRING {
            return Err(Error::BeingRepaired(dir.to_owned()));
        }
        match mounts::views()?.into_iter().find(|view| length_for(view.device, &view.source) == rival) {
            Some(view) => Err(Error::AlreadyMounted { dir: dir.to_owned(), view: view.point }),
            None => Ok(()),
        }
    }

    /// Takes the claim, waiting for a daemon whose view has gone already.
    pub fn take(&self, dir: &Path) -> Result<()> {
        let began = Instant::now();
        let mut settled = false;
        while let Some(rival) = self.try_take().context("lock", dir)? {
            self.check_unserved(dir)?;
            if !settled && began.elapsed() > SETTLING {
                settled = true;
                let is_rivals =
                    |entry: &MountEntry| entry.is_view() && length_for(entry.device, &entry.source) == rival;
                let sees_it = |&pid: &i32| mounts::seen_by(pid).iter().any(is_rivals);
                if let Some(pid) = system::numbered_entries("/proc").into_iter().find(sees_it) {
                    return Err(Error::MountedInOtherNamespace { dir: dir.to_owned(), pid });
                }
                output::note("waiting for the volume's earlier daemon to finish");
            }
            if began.elapsed() > PATIENCE {
                return Err(Error::EarlierDaemonRemains(dir.to_owned()));
            }
            // Uneven, so that two claimants who saw each other do not meet again.
            std::thread::sleep(Duration::from_micros(
                5000 + u64::from(began.elapsed().subsec_nanos() % 9973),
            ));
        }
        Ok(())
    }

    /// Lets rivals find the view of `dir`, so that they are refused at once and do not wait for it to finish.
    pub fn advertise(&self, device: u64, dir: &Path) -> io::Result<()> {
        claims::lock(self.lower, self.start, length_for(device, dir))
    }

    /// Likewise for a repair, or any other work on the stored files.
    pub fn advertise_repair(&self) -> io::Result<()> {
        claims::lock(self.lower, self.start, REPAIRING)
    }

    /// Whether anyone else has the claim.
    pub fn is_held(&self, dir: &Path) -> Result<bool> {
        Ok(self.rival().context("lock", dir)?.is_some())
    }

    /// Takes the claim, or gives the length of a rival's lock.
    fn try_take(&self) -> io::Result<Option<i64>> {
        claims::lock(self.lower, self.start, UNMOUNTED)?;
        let rival = self.rival()?;
        if rival.is_some() {
            claims::unlock(self.lower, self.start, UNMOUNTED)?;
        }
        Ok(rival)
    }

    fn rival(&self) -> io::Result<Option<i64>> {
        claims::rival(self.lower, self.start, UNMOUNTED)
    }
}

/// The device number alone would not do: the kernel gives it to the next mount at once.
fn length_for(device: u64, dir: &Path) -> i64 {
    UNMOUNTED + 1 + (hash((device, dir.to_string_lossy())) >> (u64::BITS - (RANGE_BITS - 1))) as i64
}

/// If two builds hash differently, a second mount is refused later and less clearly, but still refused.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
