//! The locks that this machine's programs hold on one file.

use std::ops::RangeInclusive;

use lowerfs::locks::LockKind;

use super::layout;
use crate::tree::Handle;

/// The bytes of the lower file that stand for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    first: u64,
    last: u64,
}

impl Span {
    /// What `flock` locks. No record lock overlaps it.
    pub(crate) const WHOLE_FILE: Self =
        Self { first: *layout::WHOLE_FILE.start(), last: *layout::WHOLE_FILE.end() };

    pub(crate) fn of_records(clear: RangeInclusive<u64>) -> Self {
        Self { first: layout::stored(*clear.start()), last: layout::stored(*clear.end()) }
    }

    pub(crate) fn records(self) -> RangeInclusive<u64> {
        layout::clear(self.first)..=layout::clear(self.last)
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
pub(crate) struct Lock {
    /// A process, or an open file description.
    pub(crate) owner: u64,
    /// Zero for another machine's.
    pub(crate) pid: u32,
    pub(crate) handle: Handle,
    pub(crate) span: Span,
    pub(crate) kind: LockKind,
}

#[derive(Default)]
pub(super) struct LockTable(Vec<Lock>);

impl LockTable {
    pub(super) fn all(&self) -> &[Lock] {
        &self.0
    }

    pub(super) fn conflict(&self, wanted: &Lock) -> Option<Lock> {
        let excludes = |held: &&Lock| held.kind == LockKind::Write || wanted.kind == LockKind::Write;
        let overlapping =
            self.0.iter().filter(|held| held.owner != wanted.owner && held.span.overlaps(wanted.span));
        overlapping.filter(excludes).min_by_key(|held| held.span.first).copied()
    }

    pub(super) fn of(&self, owner: u64, span: Span) -> impl Iterator<Item = &Lock> {
        self.0.iter().filter(move |held| held.owner == owner && held.span.overlaps(span))
    }

    /// Replaces what the owner had there, and joins it to what it touches.
    pub(super) fn insert(&mut self, mut lock: Lock) {
        self.remove(lock.owner, lock.span);
        self.0.retain(|held| {
            let touches = held.span.last + 1 == lock.span.first || lock.span.last + 1 == held.span.first;
            let joins = touches && (held.owner, held.kind) == (lock.owner, lock.kind);
            if joins {
                lock.span = Span {
                    first: lock.span.first.min(held.span.first),
                    last: lock.span.last.max(held.span.last),
                };
            }
            !joins
        });
        self.0.push(lock);
    }

    pub(super) fn remove(&mut self, owner: u64, span: Span) {
        let cut: Vec<_> =
            self.0.extract_if(.., |held| held.owner == owner && held.span.overlaps(span)).collect();
        self.0.extend(
            cut.into_iter().flat_map(|held| held.span.without(span).map(move |span| Lock { span, ..held })),
        );
    }

    /// The parts of `span` that nobody holds.
    pub(super) fn free_parts(&self, span: Span) -> Vec<Span> {
        let held = self.0.iter().filter(|held| held.span.overlaps(span));
        held.fold(vec![span], |free, held| {
            free.into_iter().flat_map(|part| part.without(held.span)).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: u64 = 12;

    /// Against a table with a cell for each owner and byte.
    #[test]
    fn random_requests_agree_with_a_table_of_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut cells) = (LockTable::default(), [[None; BYTES as usize]; 3]);
        for _ in 0..5000 {
            let (owner, first) = (random.usize(..3), random.u64(..BYTES));
            let bytes = first..=random.u64(first..BYTES);
            let span = Span::of_records(bytes.clone());
            let kind = [None, Some(LockKind::Read), Some(LockKind::Write)][random.usize(..3)];
            if let Some(kind) = kind {
                let lock = Lock { owner: owner as u64, pid: 1, handle: Handle(0), span, kind };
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
                table.remove(owner as u64, span);
            }
            bytes.for_each(|at| cells[owner][at as usize] = kind);

            let free = table.free_parts(Span::of_records(0..=BYTES - 1));
            let free: Vec<_> = free.into_iter().flat_map(Span::records).collect();
            let unheld = (0..BYTES).filter(|&at| cells.iter().all(|row| row[at as usize].is_none()));
            assert_eq!(free, unheld.collect::<Vec<_>>());
            let runs =
                cells.iter().flat_map(|row| row.chunk_by(|a, b| a == b)).filter(|run| run[0].is_some());
            assert_eq!(table.all().len(), runs.count());
        }
    }
}
