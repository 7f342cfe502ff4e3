//! One daemon or repair for each key and lower folder.
//!
//! A claim is made of read locks on the folder itself. So it holds for every user, path and namespace, writes nothing,
//! works on read-only storage, and goes when its daemon dies. The locks belong to the open folder (`F_OFD_SETLK`), and
//! so pass to the daemon with the descriptor. Read locks do not exclude each other: a claimant locks, then looks for a rival.
//!
//! Anyone who can read the folder can lock it, so what decides is a [`proof`] of the key. A second lock, the notice, lies
//! at an offset that the key's fingerprint gives, and its length says what the holder is doing.

mod holder;
mod proof;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cryptfs_volume::{Format, Key, Location};

use self::proof::{Proofs, Stage};
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result};
use crate::os::claims::{self, Range};
use crate::os::mounts::{self, MountEntry};
use crate::os::{self};
use crate::output::{Console, escape};
use crate::secret::NamedSecrets;

/// Each mark has this many bits' worth of offsets. The length of its notice says which view it serves.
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
pub struct Mark {
    place: u32,
    /// A header's mark has none.
    secret: Option<[u8; 32]>,
}

impl Mark {
    /// The mark that decides.
    pub fn of_key(key: &Key) -> Self {
        let [a, b, c, d, ..] = key.fingerprint();
        let secret = match key {
            Key::Native(key) => key.master.claim_secret(),
            Key::Gocryptfs(key) => key.master.claim_secret(),
        };
        Self { place: u32::from_le_bytes([a, b, c, d]), secret: Some(secret) }
    }

    /// Stands for the header's file. It lets most second mounts be refused before a secret is asked for.
    /// There is none with a recovery key, which can be another key's than the header's.
    pub fn of_header(location: &Location, format: Format, secrets: &NamedSecrets) -> Option<Self> {
        let file =
            std::fs::metadata(location.header_path_in(format)).ok().filter(|_| !secrets.recovery_key)?;
        let place = hash((file.dev(), file.ino(), file.ctime(), file.ctime_nsec())) as u32;
        Some(Self { place, secret: None })
    }
}

/// The place of one mark's lock on one open lower folder.
pub struct Claim<'a> {
    lower: BorrowedFd<'a>,
    mark: Mark,
}

impl<'a> Claim<'a> {
    /// Names the place, and locks nothing.
    pub fn new(lower: &'a impl AsFd, mark: Mark) -> Self {
        Self { lower: lower.as_fd(), mark }
    }

    /// Fails if a holder repairs the volume, or serves a view that can be seen from here. `dir` is for messages.
    pub fn check_unserved(&self, dir: &Path) -> Result<()> {
        let Some(rival) = self.rival(dir)? else { return Ok(()) };
        if rival == REPAIRING {
            return Err(Diagnostic::new(
                format!("the volume in {} is being repaired or changed by another cryptfs", escape(dir)),
                "wait until that repair, import or move has ended, then try again",
            ));
        }
        match mounts::views()?.into_iter().find(|view| is_told_by(view, rival)) {
            Some(view) => Err(already_mounted(dir, view.point)),
            None => Ok(()),
        }
    }

    /// Takes the claim, waiting for a daemon whose view has gone already.
    pub fn take(&self, console: Console, dir: &Path) -> Result<()> {
        let began = Instant::now();
        let mut settled = false;
        while let Some(rival) = self.try_take(dir)? {
            self.check_unserved(dir)?;
            if !settled && began.elapsed() > SETTLING {
                settled = true;
                let is_rivals = |entry: &MountEntry| entry.is_view() && is_told_by(entry, rival);
                let sees_it = |&pid: &i32| mounts::seen_by(pid).iter().any(is_rivals);
                if let Some(pid) = os::numbered_entries("/proc").into_iter().find(sees_it) {
                    return Err(mounted_in_other_namespace(dir, pid));
                }
                console.note("waiting for the volume's earlier daemon to finish");
            }
            if began.elapsed() > PATIENCE {
                return Err(Diagnostic::new(
                    format!("an earlier daemon still holds the volume in {}", escape(dir)),
                    "wait for its sync to end; after a lazy unmount, \
                     close the programs that still use the old view",
                ));
            }
            // Uneven, so that two claimants who saw each other do not meet again.
            std::thread::sleep(Duration::from_micros(
                5000 + u64::from(began.elapsed().subsec_nanos() % 9973),
            ));
        }
        Ok(())
    }

    /// Makes the claim this process's own, and lets rivals find the view of `dir`, so that they are refused at once and
    /// do not wait for it to finish. A daemon must do so before the command that took the claim ends.
    pub fn advertise(&self, device: u64, dir: &Path) -> io::Result<()> {
        self.begin_work(length_for(device, dir))
    }

    /// Likewise for a repair, or any other work on the stored files.
    pub fn advertise_repair(&self) -> io::Result<()> {
        self.begin_work(REPAIRING)
    }

    /// Whether anyone else has the claim.
    pub fn is_held(&self, dir: &Path) -> Result<bool> {
        Ok(self.rival(dir)?.is_some())
    }

    fn begin_work(&self, length: i64) -> io::Result<()> {
        claims::lock(self.lower, self.notice(length))?;
        let Some(proofs) = self.proofs(Stage::Working) else { return Ok(()) };
        proofs.place()?;
        // If the command that took the claim was killed, another may have taken it since.
        if proofs.has_rival()? { Err(io::ErrorKind::ResourceBusy.into()) } else { Ok(()) }
    }

    /// Takes the claim, or gives the length of a rival's notice.
    fn try_take(&self, dir: &Path) -> Result<Option<i64>> {
        let proofs = self.proofs(Stage::Taken);
        claims::lock(self.lower, self.notice(UNMOUNTED))
            .and_then(|()| proofs.iter().try_for_each(Proofs::place))
            .or_cannot("lock", dir)?;
        let rival = self.rival(dir)?;
        if rival.is_some() {
            claims::unlock(self.lower, self.notice(UNMOUNTED))
                .and_then(|()| proofs.iter().try_for_each(Proofs::withdraw))
                .or_cannot("lock", dir)?;
        }
        Ok(rival)
    }

    /// The length of the notice of whoever else has the claim.
    fn rival(&self, dir: &Path) -> Result<Option<i64>> {
        let mut is_proven = false;
        // In this order, or a claim that is passing to its daemon could be missed.
        for proofs in [Stage::Taken, Stage::Working].into_iter().filter_map(|stage| self.proofs(stage)) {
            is_proven = is_proven || proofs.has_rival().or_cannot("lock", dir)?;
        }
        let place = self.notice(UNMOUNTED);
        let Some(first) = claims::rival(self.lower, place).or_cannot("lock", dir)? else {
            return Ok(is_proven.then_some(UNMOUNTED));
        };
        let views = mounts::views()?;
        let is_believed = |Range { start, length }| {
            let view = views.iter().find(|view| is_told_by(view, length));
            start == place.start
                && if is_proven {
                    length == REPAIRING || view.is_some()
                } else {
                    view.is_some_and(|view| self.bears_out(view, dir))
                }
        };
        let believed = search(self.lower, place, is_believed).or_cannot("lock", dir)?;
        Ok(believed.or(is_proven.then_some(first)).map(|notice| notice.length))
    }

    /// Whether a notice that tells of `view` is true although it has no proof. None comes with a header's mark, or from a
    /// daemon that was started before an upgrade.
    fn bears_out(&self, view: &MountEntry, dir: &Path) -> bool {
        let folders_owner = rustix::fs::fstat(self.lower).ok().map(|status| status.st_uid);
        // A daemon has two notices. With a third, one is made up, and the view may be that of another key in the folder.
        let notices =
            || claims::all(self.lower).into_iter().flatten().filter(|it| is_told_by(view, it.length));
        view.is_view_of(dir)
            && [Some(0), Some(os::own_user()), folders_owner].contains(&view.owner)
            && notices().count() <= 2
    }

    fn notice(&self, length: i64) -> Range {
        Range { start: i64::from(self.mark.place) << RANGE_BITS, length }
    }

    fn proofs(&self, stage: Stage) -> Option<Proofs<'a>> {
        self.mark.secret.as_ref().map(|secret| Proofs::new(self.lower, self.mark.place, secret, stage))
    }
}

/// The volume in `dir` has a daemon, which serves `view`.
pub fn already_mounted(dir: &Path, view: PathBuf) -> Diagnostic {
    Diagnostic::new(
        format!("the volume in {} is already mounted on {}", escape(dir), escape(&view)),
        "use that view, or run `cryptfs unmount` on it first",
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

/// A lock that `counts`, if others have any on these bytes. Where `/proc` does not list locks, any lock counts.
fn search(lower: BorrowedFd<'_>, bytes: Range, counts: impl Fn(Range) -> bool) -> io::Result<Option<Range>> {
    Ok(match claims::rival(lower, bytes)? {
        Some(first) if !counts(first) => {
            claims::all(lower).map_or(Some(first), |all| all.into_iter().find(|&lock| counts(lock)))
        }
        first => first,
    })
}

/// Whether a notice of this length is about `view`.
fn is_told_by(view: &MountEntry, length: i64) -> bool {
    length_for(view.device, &view.source) == length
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
