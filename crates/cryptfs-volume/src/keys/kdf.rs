//! Choosing what a guess at the passphrase costs on this machine.

use std::iter;
use std::time::Duration;

use cryptfs_format::header::{MAX_SLOTS, SlotHolder};
use cryptfs_format::kdf::{Cost, Factors, OutOfMemory};
use rustix::time::{ClockId, clock_gettime};

use crate::diagnostic::Result;
use crate::memory;

/// How long one guess should take.
const TARGET_TIME: Duration = Duration::from_secs(1);
/// More would keep smaller machines from opening the volume. Further passes make up the time.
const FULL_MEMORY_KIB: u32 = 256 << 10;
const LEAST_MEMORY_KIB: u32 = 16 << 10;

/// What a guess at the passphrase costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KdfCost {
    /// About a second on this machine, with 256 MiB if it has them.
    #[default]
    Calibrated,
    /// Next to nothing, for tests.
    Low,
}

/// What a new slot of a passphrase or key file will cost, as far as is known before the secret is.
#[derive(Clone, Copy, Debug)]
pub struct KdfBudget {
    /// `None` for the low cost.
    memory_kib: Option<u32>,
}

impl KdfBudget {
    /// Fails if the machine has too little memory.
    pub fn of(cost: KdfCost) -> Result<Self> {
        let memory_kib = match cost {
            KdfCost::Calibrated => Some(memory_kib(memory::has)?),
            KdfCost::Low => None,
        };
        Ok(Self { memory_kib })
    }

    /// The MiB that a guess takes, if the machine lacks the usual amount.
    pub fn reduced_memory_mib(self) -> Option<u32> {
        self.memory_kib.filter(|&kib| kib < FULL_MEMORY_KIB).map(|kib| kib >> 10)
    }

    /// A holder for each of `secrets`, at one cost.
    pub fn holders(self, secrets: &[Factors]) -> Result<Vec<SlotHolder>> {
        let cost = self.cost()?;
        secrets.iter().map(|factors| Ok(SlotHolder::derived(factors, cost)?)).collect()
    }

    /// Runs the KDF to calibrate it.
    pub(super) fn cost(self) -> Result<Cost> {
        Ok(self.memory_kib.map_or(Ok(Cost::LOW), cost)?)
    }
}

/// The most memory to use, in KiB, given whether the machine `has` a number of bytes.
fn memory_kib(has: impl Fn(u64) -> bool) -> Result<u32, OutOfMemory> {
    iter::successors(Some(FULL_MEMORY_KIB), |kib| Some(kib / 2))
        .take_while(|&kib| kib >= LEAST_MEMORY_KIB)
        .find(|&kib| has(u64::from(kib) * 1024))
        .ok_or(OutOfMemory { needed: u64::from(LEAST_MEMORY_KIB) * 1024 })
}

/// The cost that takes about a second with this much memory.
fn cost(memory_kib: u32) -> Result<Cost, OutOfMemory> {
    let with = |passes| Cost::new(memory_kib, passes, 1).expect("calibration stays within the caps");
    let one = time(with(1))?;
    let passes = if one >= TARGET_TIME { 1 } else { passes_for(memory_kib, one, time(with(2))?) };
    Ok(with(passes))
}

/// From the times for one pass and for two, each of which includes getting and wiping the memory.
fn passes_for(memory_kib: u32, one: Duration, two: Duration) -> u32 {
    // Noise must not make a pass look nearly free, or dearer than a whole run.
    let each = two.saturating_sub(one).clamp(two / 6, two / 2);
    let passes = 2.0 + (TARGET_TIME.as_secs_f64() - two.as_secs_f64()) / each.as_secs_f64();
    // A header that is full of such slots stays under the cap on their total.
    let share = Cost::MAX_WORK_KIB / MAX_SLOTS as u64 / u64::from(memory_kib);
    (passes.round() as u32).clamp(1, share.min(Cost::MAX_PASSES.into()) as u32)
}

/// Measures CPU time, so that a busy machine does not settle for a weak cost.
fn time(cost: Cost) -> Result<Duration, OutOfMemory> {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let start = now();
    cost.rehearse()?;
    Ok(now().saturating_sub(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_halved_until_the_machine_has_it() {
        let with = |mib: u64| memory_kib(|bytes| bytes <= mib << 20).map(|kib| kib >> 10);
        assert_eq!([9000, 256, 255, 16].map(with), [256, 256, 128, 16].map(Ok));
        assert_eq!(with(15), Err(OutOfMemory { needed: 16 << 20 }));
    }

    #[test]
    fn passes_fill_a_second_within_the_caps() {
        let passes = |kib, one, two| passes_for(kib, Duration::from_millis(one), Duration::from_millis(two));
        assert_eq!(passes(FULL_MEMORY_KIB, 300, 400), 8);
        assert_eq!(passes(FULL_MEMORY_KIB, 900, 1700), 1);
        assert_eq!(passes(FULL_MEMORY_KIB, 700, 600), 6);
        assert_eq!(passes(FULL_MEMORY_KIB, 0, 0), 16);
        assert_eq!(passes(LEAST_MEMORY_KIB, 1, 2), Cost::MAX_PASSES);
    }
}
