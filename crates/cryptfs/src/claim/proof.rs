//! Locks that only someone with the key can make up, and that are void once their maker has ended.
//!
//! Whoever can read a folder can lock any bytes of it, and can see and copy the locks of others. So the range of a proof
//! spells out its [`Holder`] and a MAC of that. From the highest bit down:
//!
//! - The start has a 1, the key's slot, the [`Stage`], a 0, the MAC and the holder's birth.
//! - The length, less 1, has the holder's process ID and namespace.
//!
//! The kernel merges the locks of one open folder where they touch. Slots and stages keep them apart.

use std::io;
use std::os::fd::BorrowedFd;

use hkdf::Hkdf;
use sha2::Sha256;

use super::holder::{BIRTH_BITS, Holder, NAMESPACE_BITS, PID_BITS};
use super::search;
use crate::os::claims::{self, Range};

const SLOT_BITS: u32 = 14;
/// Of the offsets that one slot has for one stage.
const AREA_BITS: u32 = 47;
const _: () = assert!(SLOT_BITS + 1 + AREA_BITS == 62 && u32::BITS + BIRTH_BITS < AREA_BITS);
const _: () = assert!(PID_BITS + NAMESPACE_BITS < AREA_BITS - 1);

/// A command takes a claim, and its daemon or the command itself then works under it.
#[derive(Clone, Copy)]
pub enum Stage {
    Taken,
    Working,
}

/// The proofs of one key at one stage, on one folder.
pub struct Proofs<'a> {
    lower: BorrowedFd<'a>,
    area: Range,
    mac: Hkdf<Sha256>,
}

impl<'a> Proofs<'a> {
    pub fn new(lower: BorrowedFd<'a>, mark: u32, secret: &[u8; 32], stage: Stage) -> Self {
        let slot = i64::from(mark >> (u32::BITS - SLOT_BITS));
        let area = Range { start: 1 << 62 | (slot << 1 | stage as i64) << AREA_BITS, length: 1 << AREA_BITS };
        Self { lower, area, mac: Hkdf::new(None, secret) }
    }

    /// Places this process's proof.
    pub fn place(&self) -> io::Result<()> {
        claims::lock(self.lower, self.range_of(Holder::own()))
    }

    pub fn withdraw(&self) -> io::Result<()> {
        claims::unlock(self.lower, self.range_of(Holder::own()))
    }

    /// Whether another process that may still be running has placed one.
    pub fn has_rival(&self) -> io::Result<bool> {
        let is_rivals = |lock: Range| {
            let holder = holder_in(lock);
            lock == self.range_of(holder) && holder != Holder::own() && !holder.has_ended()
        };
        Ok(search(self.lower, self.area, is_rivals)?.is_some())
    }

    fn range_of(&self, Holder { pid, namespace, birth }: Holder) -> Range {
        let mut mac = [0; 4];
        let facts = [self.area.start as u64, pid, namespace, birth].map(u64::to_le_bytes);
        self.mac.expand(facts.as_flattened(), &mut mac).expect("HKDF gives far more than four bytes");
        let offset = u64::from(u32::from_le_bytes(mac)) << BIRTH_BITS | birth;
        Range {
            start: self.area.start + offset as i64,
            length: 1 + (pid << NAMESPACE_BITS | namespace) as i64,
        }
    }
}

/// Whom `lock` names, if it is a proof.
fn holder_in(lock: Range) -> Holder {
    let low = |value: i64, bits: u32| value as u64 & ((1 << bits) - 1);
    let ids = lock.length - 1;
    Holder {
        pid: low(ids >> NAMESPACE_BITS, PID_BITS),
        namespace: low(ids, NAMESPACE_BITS),
        birth: low(lock.start, BIRTH_BITS),
    }
}
