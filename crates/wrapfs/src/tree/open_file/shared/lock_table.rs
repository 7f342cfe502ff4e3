//! The locks that this machine's programs hold on one file.

use std::ops::RangeInclusive;

use lowerfs::locks::LockKind;

use super::lock_layout;
use crate::tree::HandleId;

/// The bytes of the lower file that stand for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LockRange {
    first: u64,
    last: u64,
}

impl LockRange {
    /// What `flock` locks. No record lock overlaps it.
    pub(crate) const WHOLE_FILE: Self =
        Self { first: *lock_layout::WHOLE_FILE.start(), last: *lock_layout::WHOLE_FILE.end() };

    pub(crate) fn of_records(clear: RangeInclusive<u64>) -> Self {
        Self { first: lock_layout::stored(*clear.start()), last: lock_layout::stored(*clear.end()) }
    }

    pub(crate) fn records(self) -> RangeInclusive<u64> {
        lock_layout::clear(self.first)..=lock_layout::clear(self.last)
    }

    pub(super) fn from_stored(stored: RangeInclusive<u64>) -> Self {
        Self { first: *stored.start(), last: *stored.end() }
    }

    pub(super) fn stored(self) -> RangeInclusive<u64> {
        self.first..=self.last
    }

    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    fn without(self, other: Self) -> impl Iterator<Item = Self> {
        let before =
            (self.first < other.first).then(|| Self { last: self.last.min(other.first - 1), ..self });
        let after = (self.last > other.last).then(|| Self { first: self.first.max(other.last + 1), ..self });
        before.into_iter().chain(after)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileLock {
    /// A process, or an open file description.
    pub(crate) owner: u64,
    /// Zero if another machine holds the lock.
    pub(crate) pid: u32,
    pub(crate) handle: HandleId,
    pub(crate) range: LockRange,
    pub(crate) kind: LockKind,
}

#[derive(Default)]
pub(super) struct LockTable(Vec<FileLock>);

impl LockTable {
    pub(super) fn all(&self) -> &[FileLock] {
        &self.0
    }

    pub(super) fn conflict(&self, wanted: &FileLock) -> Option<FileLock> {
        let excludes = |held: &&FileLock| held.kind == LockKind::Write || wanted.kind == LockKind::Write;
        let overlapping =
            self.0.iter().filter(|held| held.owner != wanted.owner && held.range.overlaps(wanted.range));
        overlapping.filter(excludes).min_by_key(|held| held.range.first).copied()
    }

    pub(super) fn of(&self, owner: u64, range: LockRange) -> impl Iterator<Item = &FileLock> {
        self.0.iter().filter(move |held| held.owner == owner && held.range.overlaps(range))
    }

    /// Replaces what the owner had there, and joins it to what it touches.
    pub(super) fn insert(&mut self, mut lock: FileLock) {
        self.remove(lock.owner, lock.range);
        self.0.retain(|held| {
            let touches = held.range.last + 1 == lock.range.first || lock.range.last + 1 == held.range.first;
            let joins = touches && (held.owner, held.kind) == (lock.owner, lock.kind);
            if joins {
                lock.range = LockRange {
                    first: lock.range.first.min(held.range.first),
                    last: lock.range.last.max(held.range.last),
                };
            }
            !joins
        });
        self.0.push(lock);
    }

    pub(super) fn remove(&mut self, owner: u64, range: LockRange) {
        let cut: Vec<_> =
            self.0.extract_if(.., |held| held.owner == owner && held.range.overlaps(range)).collect();
        self.0.extend(
            cut.into_iter()
                .flat_map(|held| held.range.without(range).map(move |range| FileLock { range, ..held })),
        );
    }

    /// The parts of `range` that nobody holds.
    pub(super) fn free_parts(&self, range: LockRange) -> Vec<LockRange> {
        let held = self.0.iter().filter(|held| held.range.overlaps(range));
        held.fold(vec![range], |free, held| {
            free.into_iter().flat_map(|part| part.without(held.range)).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: u64 = 12;

    /// Compares with a table with a cell for each owner and byte.
    #[test]
    fn random_requests_agree_with_a_table_of_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut cells) = (LockTable::default(), [[None; BYTES as usize]; 3]);
        for _ in 0..5000 {
            let (owner, first) = (random.usize(..3), random.u64(..BYTES));
            let bytes = first..=random.u64(first..BYTES);
            let range = LockRange::of_records(bytes.clone());
            let kind = [None, Some(LockKind::Read), Some(LockKind::Write)][random.usize(..3)];
            if let Some(kind) = kind {
                let lock = FileLock { owner: owner as u64, pid: 1, handle: HandleId(0), range, kind };
                let excludes = |held: Option<LockKind>| {
                    held == Some(LockKind::Write) || held.is_some() && kind == LockKind::Write
                };
                let is_blocked = (0..3).any(|other| {
                    other != owner && bytes.clone().any(|at| excludes(cells[other][at as usize]))
                });
                assert_eq!(table.conflict(&lock).is_some(), is_blocked);
                if is_blocked {
                    continue;
                }
                table.insert(lock);
            } else {
                table.remove(owner as u64, range);
            }
            bytes.for_each(|at| cells[owner][at as usize] = kind);

            let free = table.free_parts(LockRange::of_records(0..=BYTES - 1));
            let free: Vec<_> = free.into_iter().flat_map(LockRange::records).collect();
            let unheld = (0..BYTES).filter(|&at| cells.iter().all(|row| row[at as usize].is_none()));
            assert_eq!(free, unheld.collect::<Vec<_>>());
            let runs =
                cells.iter().flat_map(|row| row.chunk_by(|a, b| a == b)).filter(|run| run[0].is_some());
            assert_eq!(table.all().len(), runs.count());
        }
    }
}
