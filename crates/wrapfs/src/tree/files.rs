//! The calls into the layer on a file that is [open](super::open_file).

use std::io::Result;
use std::ops::Range;

use rustix::io::Errno;

use super::contain::contain;
use super::open_file::OpenFile;
use super::shadow::Gaps;
use super::{Tree, Via, errno};
use crate::layer::read_fully;
use crate::{Layer, LowerFile, Region};

/// Of a change to the contents.
#[derive(Clone, Copy)]
pub(super) enum Kind<'a> {
    /// These bytes, at this offset.
    Write(&'a [u8], u64),
    Resize(u64),
    Punch(&'a Range<u64>),
    /// No other call may use the file meanwhile.
    Alone,
}

impl<L: Layer> Tree<L> {
    pub(crate) fn read(&self, via: impl Into<Via>, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let via = via.into();
        let mut read =
            |layer: &L, file: &L::File, below: &dyn LowerFile| read_fully(layer, file, below, buffer, offset);
        match self.using(via, &mut read) {
            Err(error) if self.is_shared() && errno(&error).is_none_or(|errno| errno == Errno::IO) => {
                let shared = self.shared_file(via.node)?;
                let opening = shared.opening(via.handle)?;
                self.ask(|layer| shared.using_undisturbed(&opening, |file, below| read(layer, file, below)))
            }
            result => result,
        }
    }

    pub(crate) fn find_region(
        &self,
        via: impl Into<Via>,
        region: Region,
        offset: u64,
    ) -> Result<Option<u64>> {
        self.using(via.into(), |layer, file, below| layer.find_region(file, below, region, offset))
    }

    pub(crate) fn sync(&self, via: impl Into<Via>, data_only: bool) -> Result<()> {
        let via = via.into();
        let node = self.node(via.node)?;
        let open = node.open_file().ok_or(Errno::BADF)?;
        let result = self.using_open(&open, via, |layer, file, below| layer.sync(file, below, data_only));
        let mut failure = open.below.take_failure();
        if let Some(shared) = &open.shared {
            let opening = shared.opening(via.handle)?;
            failure = opening.below.take_failure().or(failure);
            opening.synced();
        }
        failure.inspect(|&errno| self.note_loss(&node, errno));
        result.and(self.keep_if_displaced(&node)).and(self.report_loss_to_sync(&node, via.handle))
    }

    pub(crate) fn write(&self, via: impl Into<Via>, data: &[u8], offset: u64) -> Result<()> {
        self.changing(via.into(), Kind::Write(data, offset), |layer, file, below| {
            layer.write(file, below, data, offset)
        })
    }

    pub(crate) fn set_size(&self, via: impl Into<Via>, size: u64) -> Result<()> {
        self.changing(via.into(), Kind::Resize(size), |layer, file, below| layer.set_size(file, below, size))
    }

    pub(crate) fn punch_hole(&self, via: impl Into<Via>, range: Range<u64>) -> Result<()> {
        self.changing(via.into(), Kind::Punch(&range), |layer, file, below| {
            layer.punch_hole(file, below, range.clone())
        })
    }

    /// Reserves space, and if `grow`, makes the file reach to its end.
    pub(crate) fn allocate(&self, via: impl Into<Via>, range: Range<u64>, grow: bool) -> Result<()> {
        // Alone, or a write that grew the file just then would be cut off.
        self.changing(via.into(), Kind::Alone, |layer, file, below| {
            layer.reserve(file, below, range.clone())?;
            if grow && layer.clear_size(below.size()?) < range.end {
                layer.set_size(file, below, range.end)?;
            }
            Ok(())
        })
    }

    fn using<T>(&self, via: Via, call: impl FnOnce(&L, &L::File, &dyn LowerFile) -> Result<T>) -> Result<T> {
        let node = self.node(via.node)?;
        // The gaps would read as zeros.
        if node.state.lock().aside.is_some_and(|gaps| gaps != Gaps::Zeros) {
            return Err(Errno::STALE.into());
        }
        let open = node.open_file().ok_or(Errno::BADF)?;
        self.using_open(&open, via, call)
    }

    fn using_open<T>(
        &self,
        open: &OpenFile<L>,
        via: Via,
        call: impl FnOnce(&L, &L::File, &dyn LowerFile) -> Result<T>,
    ) -> Result<T> {
        let locked = || {
            let layer = &*self.layer.get()?;
            match &open.shared {
                Some(shared) => {
                    shared.using(&shared.opening(via.handle)?, |file, below| call(layer, file, below))
                }
                None => call(layer, &open.io.read(), &*open.below),
            }
        };
        contain(locked, || open.forget_state())
    }

    pub(super) fn changing<F: FnOnce(&L, &L::File, &dyn LowerFile) -> Result<()>>(
        &self,
        via: Via,
        kind: Kind<'_>,
        call: F,
    ) -> Result<()> {
        let node = self.node(via.node)?;
        let open = node.open_file().ok_or(Errno::BADF)?;
        let opening = open.shared.as_ref().map(|shared| shared.opening(via.handle)).transpose()?;
        let _change = self.begin_change(&node, &open.fd())?;
        let locked = || {
            let layer = &*self.layer.get()?;
            let locally = |call: F, file: &L::File| {
                let result = call(layer, file, &*open.below);
                follow_in_shadow(layer, &open, Some(kind).filter(|_| result.is_ok()));
                result
            };
            if let (Some(shared), Some(opening), Some(mode)) = (&open.shared, &opening, &self.shared_mode) {
                shared.changing(opening, mode, |file, below| call(layer, file, below))
            } else if matches!(kind, Kind::Alone) || !layer.writes_in_parallel() {
                locally(call, &open.io.write())
            } else {
                locally(call, &open.io.read())
            }
        };
        let result = contain(locked, || open.forget_state());
        // A copy that was made while this change waited for the file does not have it.
        node.state.lock().is_at_stake = true;
        if let Some(errno) = opening.as_ref().map_or(&open.below, |opening| &opening.below).take_failure() {
            self.note_loss(&node, errno);
        }
        // The kernel takes a change that failed as not done. It may be half done.
        if result.as_ref().is_err_and(|error| errno(error) != Some(Errno::NOTSUP)) {
            self.diverge(&node);
        }
        result
    }
}

/// `done` is `None` for a change that failed.
fn follow_in_shadow<L: Layer>(layer: &L, open: &OpenFile<L>, done: Option<Kind<'_>>) {
    let is_unknown = matches!(done, None | Some(Kind::Alone));
    let size = is_unknown.then(|| open.below.size().ok()).flatten().map(|size| layer.clear_size(size));
    let Some(shadow) = &mut *open.shadow.lock() else { return };
    match done {
        Some(Kind::Write(data, offset)) => shadow.write(data, offset),
        Some(Kind::Resize(size)) => shadow.set_size(size),
        Some(Kind::Punch(range)) => shadow.erase(range.clone()),
        Some(Kind::Alone) | None => size.into_iter().for_each(|size| shadow.set_size(size)),
    }
}
