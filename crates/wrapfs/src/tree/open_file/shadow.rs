//! A copy in memory of a file as its writers have left it, as far as that is cheap.
//!
//! It begins with what the file held at its opening: all of a small one, and the start of any other.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A file up to this size is read whole at its opening.
const SMALL_FILE: u64 = 64 << 10;
/// Only this much is kept of a larger file, and of a long write once bytes are missing anyway.
const SAMPLE: usize = 4 << 10;
/// A shadow that would grow past this drops all of its bytes.
const FILE_LIMIT: usize = 1 << 20;
/// So does any that grows while all of them together are past this.
const TOTAL_LIMIT: usize = 64 << 20;
/// About what an extent takes beside its bytes.
const OVERHEAD: usize = 64;

/// The memory of all shadows in the process.
static TOTAL: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Shadow {
    size: u64,
    /// Clear bytes by their offsets. They do not overlap.
    extents: BTreeMap<u64, Vec<u8>>,
    memory: usize,
    gaps: Gaps,
}

/// What the file holds between the extents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gaps {
    Zeros,
    /// What it held before it was opened.
    Old,
    /// Also bytes that were written since.
    Written,
}

impl Shadow {
    /// How much of a file to read for [`new`](Self::new).
    pub(crate) fn start_len(size: u64) -> usize {
        if size <= SMALL_FILE { size as usize } else { SAMPLE }
    }

    pub(crate) fn new(size: u64, start: Vec<u8>) -> Self {
        let gaps = if start.len() as u64 == size { Gaps::Zeros } else { Gaps::Old };
        let mut shadow = Self { size, extents: BTreeMap::new(), memory: 0, gaps };
        shadow.insert(0, start);
        shadow
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn gaps(&self) -> Gaps {
        self.gaps
    }

    pub(crate) fn extents(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.extents.iter().map(|(&offset, bytes)| (offset, bytes.as_slice()))
    }

    pub(super) fn write(&mut self, data: &[u8], offset: u64) {
        let end = offset + data.len() as u64;
        self.size = self.size.max(end);
        self.erase(offset..end);
        if self.memory + data.len() > FILE_LIMIT || TOTAL.load(Relaxed) > TOTAL_LIMIT {
            self.erase(0..u64::MAX);
            self.gaps = Gaps::Written;
        }
        // Copying a stream would only slow it down.
        let is_stream = self.gaps == Gaps::Written && data.len() as u64 > SMALL_FILE;
        let kept = &data[if is_stream { data.len() - SAMPLE } else { 0 }..];
        self.insert(end - kept.len() as u64, kept.to_vec());
    }

    pub(super) fn set_size(&mut self, size: u64) {
        self.erase(size..u64::MAX);
        self.size = size;
        if size == 0 {
            self.gaps = Gaps::Zeros;
        }
    }

    /// Drops the bytes in `range`.
    pub(super) fn erase(&mut self, range: Range<u64>) {
        while let Some((&start, bytes)) = self.extents.range(..range.end).next_back()
            && start + bytes.len() as u64 > range.start
            && !range.is_empty()
        {
            let mut bytes = self.extents.remove(&start).expect("it was just found");
            self.memory -= bytes.len() + OVERHEAD;
            TOTAL.fetch_sub(bytes.len() + OVERHEAD, Relaxed);
            let after = bytes.split_off((range.end - start).min(bytes.len() as u64) as usize);
            bytes.truncate(range.start.saturating_sub(start) as usize);
            bytes.shrink_to_fit();
            self.insert(start, bytes);
            self.insert(range.end, after);
        }
    }

    fn insert(&mut self, offset: u64, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.memory += bytes.len() + OVERHEAD;
            TOTAL.fetch_add(bytes.len() + OVERHEAD, Relaxed);
            self.extents.insert(offset, bytes);
        }
    }
}

impl Drop for Shadow {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.memory, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(shadow: &Shadow) -> Vec<u8> {
        let mut contents = vec![0; shadow.size() as usize];
        for (offset, bytes) in shadow.extents() {
            contents[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        contents
    }

    #[test]
    fn a_shadow_follows_writes_cuts_and_holes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut model = b"as it was opened".to_vec();
        let mut shadow = Shadow::new(model.len() as u64, model.clone());
        for _ in 0..5000 {
            let (at, len) = (rng.usize(..200), rng.usize(1..60));
            match rng.u8(..6) {
                0 => {
                    model.resize(at, 0);
                    shadow.set_size(at as u64);
                }
                1 => {
                    model.iter_mut().skip(at).take(len).for_each(|byte| *byte = 0);
                    shadow.erase(at as u64..(at + len) as u64);
                }
                _ => {
                    let data = vec![rng.u8(1..); len];
                    model.resize(model.len().max(at + len), 0);
                    model[at..at + len].copy_from_slice(&data);
                    shadow.write(&data, at as u64);
                }
            }
            assert_eq!((contents(&shadow), shadow.gaps()), (model.clone(), Gaps::Zeros));
        }
    }

    #[test]
    fn past_its_limit_a_shadow_keeps_the_latest_bytes_and_says_that_it_lacks_others() {
        for len in [100, 4 << 10, 1 << 20] {
            let mut shadow = Shadow::new(0, Vec::new());
            while shadow.size() < 3 * FILE_LIMIT as u64 {
                shadow.write(&vec![1; len], shadow.size());
                assert!(shadow.memory <= FILE_LIMIT + OVERHEAD);
            }
            assert_eq!((shadow.gaps(), contents(&shadow).last()), (Gaps::Written, Some(&1)));
        }
    }
}
