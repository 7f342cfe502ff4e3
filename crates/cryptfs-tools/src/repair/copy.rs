//! The copy of a file that must exist before the file is changed.

use std::fs::{File, FileTimes};
use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use cryptfs_format::page::{self, PAGE_LEN};
use cryptfs_format::size::PageIndex;

use super::entry::Mender;
use super::steps::Steps;
use super::{Change, Outcome};
use crate::check::native::contents::Contents;
use crate::check::native::pages::State;
use crate::disk;

const BATCH: usize = 256;
/// Room for folders, side files and the file system's own records.
const SPARE_PAGES: u64 = 16;

/// A file as it was before any repair touched it.
pub(super) struct Original {
    pub(super) file: File,
    /// Set if an earlier repair made the copy, so that the file may differ from it by now.
    pub(super) earlier: Option<Contents>,
}

impl Mender<'_, '_> {
    pub(super) fn original(&mut self, file: &File, name: &[u8], now: &Contents) -> Outcome<Original> {
        if let Some(copy) = self.keep.held(self.steps, file)? {
            let earlier = self.names.judge.contents(&copy)?;
            if earlier.id.is_none_or(|id| Some(id) == now.id) && covers(&copy, file, now)? {
                return Ok(Original { file: copy, earlier: Some(earlier) });
            }
            // The file has been damaged anew since, or the inode has gone to another.
            self.keep.release(self.steps, file)?;
        }
        let (added, overwritten) = self.pages_to_write(now);
        let status = file.metadata()?;
        let mut needed = (added + SPARE_PAGES) * PAGE_LEN as u64;
        let free = free_bytes(file)?;
        if free < needed {
            return Err(Change::NoRoom { needed: needed + status.blocks() * 512 });
        }
        let copied = self.keep.hold(self.steps, file, name, |steps, copy| {
            let is_clone =
                steps.change(copy, || Ok(rustix::fs::ioctl_ficlone(copy.as_fd(), file.as_fd()).is_ok()))?;
            needed += if is_clone { overwritten * PAGE_LEN as u64 } else { status.blocks() * 512 };
            if free < needed {
                return Err(ErrorKind::StorageFull.into());
            }
            if !is_clone {
                copy_data(steps, file, copy, status.len())?;
            }
            copy.set_times(FileTimes::new().set_modified(status.modified()?))
        });
        match copied {
            Ok(file) => Ok(Original { file, earlier: None }),
            Err(_) if free < needed => Err(Change::NoRoom { needed }),
            Err(error) => Err(error.into()),
        }
    }

    /// How many pages mending takes new room for, and how many it writes over.
    fn pages_to_write(&self, contents: &Contents) -> (u64, u64) {
        let end = PageIndex::after(contents.mended_size());
        let (mut added, mut overwritten, mut sibling) = (0, 0, 0);
        for run in &contents.scan.runs {
            let len = run.pages.end - run.pages.start;
            match run.state {
                State::Zero => added += run.pages.end.min(end) - run.pages.start.min(end),
                _ => overwritten += len,
            }
            if matches!(run.state, State::Foreign(_)) {
                sibling = if self.names.judge.strict { run.pages.end.0 } else { sibling + len };
            }
        }
        (added + sibling, overwritten)
    }
}

fn free_bytes(file: &File) -> Result<u64> {
    let storage = rustix::fs::fstatvfs(file)?;
    // Some storage does not say. Running out of room later is safe too.
    Ok(if storage.f_blocks == 0 { u64::MAX } else { storage.f_bavail.saturating_mul(storage.f_frsize) })
}

/// Leaves a hole for every page of zeros.
fn copy_data(steps: &mut Steps<'_>, file: &File, copy: &File, len: u64) -> Result<()> {
    let mut buffer = vec![0; BATCH * PAGE_LEN];
    let mut next = PageIndex::FIRST;
    while let Some(first) = disk::next_data(file, next).filter(|first| first.stored_start().0 < len) {
        let mut offset = first.stored_start().0;
        let part = (len - offset).min(buffer.len() as u64) as usize;
        let mut left = &mut buffer[..part];
        file.read_exact_at(left, offset)?;
        while !left.is_empty() {
            let is_zeros = |bytes: &[u8]| bytes == &[0; PAGE_LEN][..bytes.len()];
            let hole = is_zeros(&left[..left.len().min(PAGE_LEN)]);
            let alike =
                left.chunks(PAGE_LEN).take_while(|page| is_zeros(page) == hole).map(<[u8]>::len).sum();
            let (run, rest) = left.split_at_mut(alike);
            if !hole {
                steps.write(copy, run, offset)?;
            }
            (left, offset) = (rest, offset + alike as u64);
        }
        next = first + BATCH;
    }
    steps.set_len(copy, len)
}

/// Whether `copy` has every byte that mending `file` would destroy.
fn covers(copy: &File, file: &File, now: &Contents) -> Result<bool> {
    let doomed = now.scan.pages(State::Damaged).chain(now.scan.pages(State::Foreign(0)));
    for index in doomed.chain([now.stamp.size.page()]) {
        let page = disk::read_padded(file, index)?;
        if !page::is_hole(&page) && page != disk::read_padded(copy, index)? {
            return Ok(false);
        }
    }
    Ok(true)
}
