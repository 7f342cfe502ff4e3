//! The volume lock, which allows one daemon or repair for each key and lower folder.
//!
//! It is made of read locks on the folder itself. So it holds for every user, path and namespace, writes nothing, works
//! on read-only storage, and goes when its daemon dies. The locks belong to the open file description, and so pass to
//! the daemon with the descriptor. Read locks do not exclude each other, so a process locks first, and then looks for
//! another holder.
//!
//! Anyone who can read the folder can lock it, so what decides is a [`proof`] of the key. A second record lock, the
//! status lock, starts at an offset that the key's fingerprint gives. Its length says what the holder is doing.

mod locks;
mod proof;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cryptfs_volume::{Format, Key, Location};
use lowerfs::{GivenPath, Status};

use self::locks::ByteRange;
use self::proof::{ProofArea, ProofStage};
use crate::control::handle::DaemonHandle;
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result};
use crate::os;
use crate::os::mounts::{self, MountEntry};
use crate::output::{Console, escape};
use crate::secret::NamedSecrets;

/// The status lock of each ID has this many bits' worth of offsets.
const STATUS_BITS: u32 = 30;
/// The length of a status lock whose holder has not mounted yet. A daemon's has the [`view_length`].
const UNMOUNTED: u64 = 1;
/// The length of a repair's status lock, which is longer than any view's.
const REPAIRING: u64 = 1 << STATUS_BITS;

/// How long an unmount may take to reach other mount namespaces.
const PROPAGATION_TIME: Duration = Duration::from_secs(3);
/// How long an earlier daemon may take over its last sync.
const LAST_SYNC_TIMEOUT: Duration = Duration::from_secs(120);

/// What a volume lock stands for, and so which bytes it takes.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct LockId {
    index: u32,
    /// The key for the proofs. The ID of a header has none.
    secret: Option<[u8; 32]>,
}

impl LockId {
    /// The ID of the lock that decides.
    pub fn of_key(key: &Key) -> Self {
        let [a, b, c, d, ..] = key.fingerprint();
        Self { index: u32::from_le_bytes([a, b, c, d]), secret: Some(key.master().volume_lock_secret()) }
    }

    /// Stands for the header's file. It lets most second mounts be refused before a secret is asked for.
    /// There is none with a recovery key, which can be another key's than the header's.
    pub fn of_header(location: &Location, format: Format, secrets: &NamedSecrets) -> Option<Self> {
        let Status { identity, changed, .. } = GivenPath::new(&location.header_path_in(format))
            .status()
            .ok()
            .filter(|_| !secrets.recovery_key)?;
        let index = hash((identity.device, identity.inode, changed.tv_sec, changed.tv_nsec)) as u32;
        Some(Self { index, secret: None })
    }
}

/// The lock with one ID on one open lower folder. It is held until that folder is closed.
///
/// A parameter `dir` is the folder's path, for messages and for finding its views.
pub struct VolumeLock<'a> {
    lower: BorrowedFd<'a>,
    id: LockId,
}

impl<'a> VolumeLock<'a> {
    /// Locks nothing yet. `lower` must be open for reading.
    pub fn new(lower: &'a impl AsFd, id: LockId) -> Self {
        Self { lower: lower.as_fd(), id }
    }

    /// Fails if a holder repairs the volume, or serves a view that can be seen from here.
    pub fn check_unserved(&self, dir: &Path) -> Result<()> {
        let Some(length) = self.other_holder(dir)? else { return Ok(()) };
        if length == REPAIRING {
            return Err(Diagnostic::new(
                format!("the volume in {} is being repaired or changed by another cryptfs", escape(dir)),
                "wait until that repair, import or move has ended, then try again",
            ));
        }
        match mounts::views()?.into_iter().find(|view| has_length(view, length)) {
            Some(view) => Err(already_mounted(dir, view.point)),
            None => Ok(()),
        }
    }

    /// Takes the lock. It waits for a daemon whose view has gone already.
    pub fn take(&self, console: Console, dir: &Path) -> Result<()> {
        let began = Instant::now();
        let mut has_searched = false;
        while let Some(length) = self.try_take(dir)? {
            self.check_unserved(dir)?;
            if !has_searched && began.elapsed() > PROPAGATION_TIME {
                has_searched = true;
                if let Some(pid) = mounts::process_seeing(|view| has_length(view, length)) {
                    return Err(mounted_in_other_namespace(dir, pid));
                }
                console.note("waiting for the volume's earlier daemon to finish");
            }
            if began.elapsed() > LAST_SYNC_TIMEOUT {
                return Err(Diagnostic::new(
                    format!("an earlier daemon still holds the volume in {}", escape(dir)),
                    "wait for its sync to end; after a lazy unmount, \
                     close the programs that still use the old view",
                ));
            }
            // The jitter keeps two processes that saw each other's locks from colliding again.
            let jitter = u64::from(began.elapsed().subsec_nanos() % 9973);
            std::thread::sleep(Duration::from_micros(5000 + jitter));
        }
        Ok(())
    }

    /// Makes the lock this process's own, and lets others find the view, so that they are refused at once and do not
    /// wait for it to finish. A daemon must do so before the command that took the lock exits.
    pub fn advertise(&self, device: u64, dir: &Path) -> io::Result<()> {
        self.begin_work(view_length(device, dir))
    }

    /// The same for a repair, or any other work on the stored files.
    pub fn advertise_repair(&self) -> io::Result<()> {
        self.begin_work(REPAIRING)
    }

    /// Whether anyone else has the lock.
    pub fn is_held(&self, dir: &Path) -> Result<bool> {
        Ok(self.other_holder(dir)?.is_some())
    }

    fn begin_work(&self, length: u64) -> io::Result<()> {
        self.status_lock(length).lock(self.lower)?;
        let Some(proofs) = self.proofs(ProofStage::Working) else { return Ok(()) };
        proofs.own().lock(self.lower)?;
        // If the command that took the lock was killed, another may have taken it since.
        if proofs.has_other_owner(self.lower)? { Err(io::ErrorKind::ResourceBusy.into()) } else { Ok(()) }
    }

    /// Takes the lock, or gives the length of the other holder's status lock.
    fn try_take(&self, dir: &Path) -> Result<Option<u64>> {
        let own = [Some(self.status_lock(UNMOUNTED)), self.proofs(ProofStage::Taken).map(|it| it.own())];
        own.iter().flatten().try_for_each(|range| range.lock(self.lower)).or_cannot("lock", dir)?;
        let other = self.other_holder(dir)?;
        if other.is_some() {
            own.iter().flatten().try_for_each(|range| range.unlock(self.lower)).or_cannot("lock", dir)?;
        }
        Ok(other)
    }

    /// The length of the status lock of whoever else holds the volume lock.
    fn other_holder(&self, dir: &Path) -> Result<Option<u64>> {
        let mut is_proven = false;
        // In the other order, a lock that is passing from a command to its daemon could be missed.
        for proofs in [ProofStage::Taken, ProofStage::Working].into_iter().filter_map(|it| self.proofs(it)) {
            is_proven = is_proven || proofs.has_other_owner(self.lower).or_cannot("lock", dir)?;
        }
        let first_byte = self.status_lock(UNMOUNTED);
        let Some(first) = first_byte.first_conflict(self.lower).or_cannot("lock", dir)? else {
            return Ok(is_proven.then_some(UNMOUNTED));
        };
        let views = mounts::views()?;
        let is_credible = |ByteRange { start, length }| {
            let view = views.iter().find(|view| has_length(view, length));
            start == first_byte.start
                && if is_proven {
                    length == REPAIRING || view.is_some()
                } else {
                    view.is_some_and(|view| self.is_credible_unproven(view, dir))
                }
        };
        let credible = first_byte.find_conflict(self.lower, is_credible).or_cannot("lock", dir)?;
        Ok(credible.or(is_proven.then_some(first)).map(|lock| lock.length))
    }

    /// Whether to believe a status lock that names `view` and comes without a proof. A header's lock has none, and nor
    /// has that of a daemon that was started before an upgrade.
    fn is_credible_unproven(&self, view: &MountEntry, dir: &Path) -> bool {
        let dir_owner = Status::of(self.lower).ok().map(|status| status.uid);
        // A daemon has two status locks. A third is forged, and then the view may be that of another key in the folder.
        let status_locks =
            || locks::all(self.lower).into_iter().flatten().filter(|it| has_length(view, it.length));
        view.is_view_of(dir)
            && [Some(0), Some(os::own_user()), dir_owner].contains(&view.owner)
            && status_locks().count() <= 2
    }

    fn status_lock(&self, length: u64) -> ByteRange {
        ByteRange { start: u64::from(self.id.index) << STATUS_BITS, length }
    }

    fn proofs(&self, stage: ProofStage) -> Option<ProofArea> {
        self.id.secret.as_ref().map(|secret| ProofArea::new(self.id.index, secret, stage))
    }
}

/// The volume in `dir` has a daemon, which serves `view`.
pub fn already_mounted(dir: &Path, view: PathBuf) -> Diagnostic {
    let (state, hint) = match DaemonHandle::of_view(&view).is_ok_and(|daemon| daemon.volume.locked) {
        true => (
            ", and is locked",
            "run `cryptfs unlock` on that view; `cryptfs open` mounts or unlocks, as needed",
        ),
        false => ("", "use that view, or run `cryptfs unmount` on it first"),
    };
    Diagnostic::new(
        format!("the volume in {} is already mounted on {}{state}", escape(dir), escape(&view)),
        hint,
    )
    .with_cause(Cause::AlreadyMounted(view))
}

/// The same where only the mount namespace of the process `pid` has the view.
pub fn mounted_in_other_namespace(dir: &Path, pid: i32) -> Diagnostic {
    Diagnostic::new(
        format!("the volume in {} is already mounted, in the mount namespace of process {pid}", escape(dir)),
        "unmount it there, or send its daemon SIGINT",
    )
    .with_cause(Cause::MountedInOtherNamespace)
}

/// Whether a status lock of this length names `view`.
fn has_length(view: &MountEntry, length: u64) -> bool {
    view_length(view.device, &view.source) == length
}

/// The length of the status lock that names a view. The device number alone would not do, because the kernel gives it
/// to the next mount at once.
fn view_length(device: u64, dir: &Path) -> u64 {
    UNMOUNTED + 1 + (hash((device, dir.to_string_lossy())) >> (u64::BITS - (STATUS_BITS - 1)))
}

/// If two builds hash differently, a second mount is refused later and less clearly, but still refused.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
