//! Record locks that only someone with the key can compute, and that are void once their owner has exited.
//!
//! Whoever can read a folder can lock any bytes of it, and can see and copy the locks of others. So the range of a proof
//! encodes its [`LockOwner`] and a MAC of that. From the highest bit down:
//!
//! - The start has a 1, the top bits of the lock's index, the [`ProofStage`], a 0, the MAC and the owner's start time.
//! - The length, less 1, has the owner's process ID and PID namespace.
//!
//! The kernel merges the locks of one open file description where they touch. The index and the stage keep them apart.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;

use hkdf::Hkdf;
use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use sha2::Sha256;

use super::locks::ByteRange;
use crate::os::process::own_pid;

/// Linux has no process ID that needs more.
const PID_BITS: u32 = 22;
/// The kernel numbers namespaces upwards and fills gaps first, so this tells 262,143 of them apart.
const NAMESPACE_BITS: u32 = 18;
const START_TIME_BITS: u32 = 14;
const UNKNOWN: u64 = 0;
/// `PROC_TIME_INIT_INO`.
const FIRST_TIME_NAMESPACE: u64 = 0xEFFF_FFFA;

const INDEX_BITS: u32 = 14;
/// An area has this many bits' worth of offsets.
const AREA_BITS: u32 = 47;
const _: () = assert!(INDEX_BITS + 1 + AREA_BITS == 62 && u32::BITS + START_TIME_BITS < AREA_BITS);
const _: () = assert!(PID_BITS + NAMESPACE_BITS < AREA_BITS - 1);

/// A command takes a volume lock, and then its daemon or the command itself works under it.
#[derive(Clone, Copy)]
pub enum ProofStage {
    Taken,
    Working,
}

/// The offsets in which the proofs of one key at one stage lie.
pub struct ProofArea {
    area: ByteRange,
    mac: Hkdf<Sha256>,
}

impl ProofArea {
    pub fn new(index: u32, secret: &[u8; 32], stage: ProofStage) -> Self {
        let index = u64::from(index >> (u32::BITS - INDEX_BITS));
        let start = 1 << 62 | (index << 1 | stage as u64) << AREA_BITS;
        Self { area: ByteRange { start, length: 1 << AREA_BITS }, mac: Hkdf::new(None, secret) }
    }

    /// This process's proof.
    pub fn own(&self) -> ByteRange {
        self.proof_of(LockOwner::own())
    }

    /// Whether `dir` has a proof of another process that may still be running.
    pub fn has_other_owner(&self, dir: BorrowedFd<'_>) -> io::Result<bool> {
        let is_live_proof = |lock: ByteRange| {
            let owner = owner_in(lock);
            lock == self.proof_of(owner) && owner != LockOwner::own() && !owner.has_exited()
        };
        Ok(self.area.find_conflict(dir, is_live_proof)?.is_some())
    }

    fn proof_of(&self, LockOwner { pid, namespace, start_time }: LockOwner) -> ByteRange {
        let mut mac = [0; 4];
        let message = [self.area.start, pid, namespace, start_time].map(u64::to_le_bytes);
        self.mac.expand(message.as_flattened(), &mut mac).expect("HKDF gives far more than four bytes");
        let offset = u64::from(u32::from_le_bytes(mac)) << START_TIME_BITS | start_time;
        ByteRange { start: self.area.start + offset, length: 1 + (pid << NAMESPACE_BITS | namespace) }
    }
}

/// The owner that `lock` names, if it is a proof.
fn owner_in(lock: ByteRange) -> LockOwner {
    let low = |value: u64, bits: u32| value & ((1 << bits) - 1);
    LockOwner {
        pid: low((lock.length - 1) >> NAMESPACE_BITS, PID_BITS),
        namespace: low(lock.length - 1, NAMESPACE_BITS),
        start_time: low(lock.start, START_TIME_BITS),
    }
}

/// The process that has placed a lock, in few enough bits to fit into that lock's range.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LockOwner {
    pid: u64,
    /// A tag of its PID namespace.
    namespace: u64,
    /// A tag of its start time, which tells it from a later process with the same ID.
    start_time: u64,
}

impl LockOwner {
    fn own() -> Self {
        let pid = own_pid() as u64;
        let namespace = fs::metadata("/proc/self/ns/pid").map_or(UNKNOWN, |it| tag(it.ino(), NAMESPACE_BITS));
        Self { pid, namespace, start_time: start_time_of(pid).unwrap_or(UNKNOWN) }
    }

    /// True only if that is certain, which it never is in another PID namespace.
    fn has_exited(self) -> bool {
        if self.namespace == UNKNOWN || self.namespace != Self::own().namespace {
            return false;
        }
        Pid::from_raw(self.pid as i32).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
            || self.start_time != UNKNOWN
                && start_time_of(self.pid).is_some_and(|start_time| start_time != self.start_time)
    }
}

/// Reduces `value` to `bits` bits. The result is never [`UNKNOWN`].
fn tag(value: u64, bits: u32) -> u64 {
    1 + value % ((1 << bits) - 1)
}

/// `None` if `/proc` hides it, or might show another value to another process.
fn start_time_of(pid: u64) -> Option<u64> {
    // A time namespace shifts the start times that its members read.
    let has_true_clock = match fs::metadata("/proc/self/ns/time") {
        Ok(namespace) => namespace.ino() == FIRST_TIME_NAMESPACE,
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    let has_own_proc = fs::read_link("/proc/self").ok()?.to_str()? == own_pid().to_string();
    let stat =
        Stat::from_file(format!("/proc/{pid}/stat")).ok().filter(|_| has_true_clock && has_own_proc)?;
    Some(tag(stat.starttime, START_TIME_BITS))
}
