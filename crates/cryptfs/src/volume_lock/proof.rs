//! Record locks that only someone with the key can compute, and that are void once their owner has exited.
//!
//! Whoever can read a folder can lock any bytes of it, and can see and copy the locks of others. So the range of a proof
//! encodes its [`LockOwner`] and a MAC of that. From the highest bit down:
//!
//! - The start has a 1, the top bits of the lock's index, the [`ProofStage`], a 0, the MAC and the owner's start time.
//! - The length, less 1, has the owner's process ID and PID namespace.
//!
//! The kernel merges the locks of one open file description where they touch. The index and the stage keep them apart.

use std::io;
use std::os::fd::BorrowedFd;

use hkdf::Hkdf;
use sha2::Sha256;

use super::locks::ByteRange;
use super::owner::{LockOwner, NAMESPACE_BITS, PID_BITS, START_TIME_BITS};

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
