//! Makes one job of all names of an inode. On network and FUSE storage, different files can share an inode number, so
//! those are told apart first.

use std::io;
use std::os::fd::AsFd;

use lowerfs::{FileType, LowerFile, Status, storage, xattr};

use super::error::EntryError;
use super::inventory::{SourceName, inode_fields};
use super::transfer::{CopyJob, Transfer};
use crate::layered::LayeredFile;

const CHUNK_LEN: usize = 64 << 10;

/// Gives a job for each inode that has several names. A name that cannot be examined is reported.
pub(super) fn link_jobs(transfer: &Transfer<'_>) -> impl Iterator<Item = CopyJob> {
    let numbers_can_repeat = storage::is_remote(transfer.source.root.lower.as_fd()) != Ok(false);
    // Only names that agree in all that `stat` says can be one file. They are neighbours once sorted by this.
    let key = move |status: &Status| (status.identity, numbers_can_repeat.then(|| inode_fields(status)));
    transfer.inventory.link_groups().flat_map(move |group| {
        let (count, mut names, mut jobs) = (group.len(), Vec::new(), Vec::<CopyJob>::new());
        for name in group.into_iter().filter(|name| transfer.pairs.has_counterpart(name.dir)) {
            match status_of(transfer, &name) {
                Ok(status) => names.push((name, status)),
                Err(error) => transfer.report(&name, error),
            }
        }
        names.sort_by_key(|(_, status)| key(status));
        for (name, status) in names {
            let mut alike = jobs.iter_mut().rev().take_while(|job| key(&job.status) == key(&status));
            let found = alike.find_map(|job| match numbers_can_repeat {
                true => is_name_of(transfer, &name, job).map(|is_name| is_name.then_some(job)).transpose(),
                false => Some(Ok(job)),
            });
            match found {
                Some(Ok(job)) => job.names.push(name),
                Some(Err(error)) => transfer.report(&name, error),
                None => jobs.push(CopyJob { names: vec![name], status }),
            }
        }
        // All names of an inode move together or not at all. Once one is gone, nothing would tell that they were one file.
        let is_complete = jobs.iter().map(|job| job.names.len()).sum::<usize>() == count;
        if is_complete || !transfer.mode.is_move() { jobs } else { Vec::new() }
    })
}

fn status_of(transfer: &Transfer<'_>, name: &SourceName) -> Result<Status, EntryError> {
    let status = transfer.pairs.get(name.dir)?.source.lower.fresh_status_of(&name.stored)?;
    status.filter(|status| !status.kind.is_dir()).ok_or(EntryError::Changed)
}

fn is_name_of(transfer: &Transfer<'_>, name: &SourceName, job: &CopyJob) -> Result<bool, EntryError> {
    if job.names.len() >= job.status.links as usize {
        return Ok(false);
    }
    let first = transfer.open(job, &job.names[0])?;
    // Storage that goes by paths gives the kernel an inode for each name, so only the contents can tell.
    Ok(transfer.pairs.get(name.dir)?.source.is_name_of(&name.stored, &first)?
        || are_alike(&transfer.open(job, name)?, &first, job.status.kind)?)
}

/// Whether a copy of one would have all that the other holds.
fn are_alike(one: &LayeredFile, other: &LayeredFile, kind: FileType) -> io::Result<bool> {
    let xattrs = |file: &LayeredFile| -> io::Result<Vec<_>> {
        xattr::names(file)?.iter().map(|name| file.xattr(name)).collect()
    };
    Ok(xattrs(one)? == xattrs(other)?
        && match kind {
            FileType::RegularFile => have_same_bytes(&one.lower, &other.lower)?,
            FileType::Symlink => one.link_target()? == other.link_target()?,
            _ => true,
        })
}

fn have_same_bytes(one: &dyn LowerFile, other: &dyn LowerFile) -> io::Result<bool> {
    let (mut ours, mut theirs, mut offset) = (vec![0; CHUNK_LEN], vec![0; CHUNK_LEN], 0);
    loop {
        let (len, other_len) = (one.read_at(&mut ours, offset)?, other.read_at(&mut theirs, offset)?);
        let is_same = ours[..len] == theirs[..other_len];
        if !is_same || len < CHUNK_LEN {
            return Ok(is_same);
        }
        offset += CHUNK_LEN as u64;
    }
}
