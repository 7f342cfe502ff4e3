//! Tells hard links from files that only share an inode number, as they can on network and FUSE storage.

use std::hash::Hash;
use std::io;

use lowerfs::Status;
use rustix::fs::FileType;

use super::Trouble;
use super::engine::{Engine, Job, Name};
use super::pairs::vanished;
use super::tree::Entry;

const CHUNK: usize = 64 << 10;

impl Engine<'_> {
    /// A job for each inode among names that had one number.
    pub(super) fn tell_apart(&self, names: Vec<(Name, Status)>) -> Vec<Job> {
        let mut jobs = Vec::<Job>::new();
        let mut names = names;
        // Only names that agree in all that `stat` says can be one file, so only neighbours are compared.
        let key = |status: &Status| match self.source_has_unique_numbers {
            true => (status.identity, None),
            false => (status.identity, Some(outline(status))),
        };
        names.sort_by_key(|(_, status)| key(status));
        for (name, status) in names {
            let mut alike = jobs.iter_mut().rev().take_while(|job| key(&job.status) == key(&status));
            let found = alike.find_map(|job| match self.source_has_unique_numbers {
                true => Some(Ok(job)),
                false => self.belongs(&name, job).map(|belongs| belongs.then_some(job)).transpose(),
            });
            match found {
                Some(Ok(job)) => job.names.push(name),
                None => jobs.push(Job { names: vec![name], status }),
                Some(Err(trouble)) => {
                    self.reporter.tell([self.paths_of(&name)], trouble);
                    // Once the other names have moved, nothing would tell that this one was the same file.
                    if self.rules.moves() {
                        return Vec::new();
                    }
                }
            }
        }
        jobs
    }

    fn belongs(&self, name: &Name, job: &Job) -> Result<bool, Trouble> {
        if job.names.len() >= job.status.links as usize {
            return Ok(false);
        }
        let open = |name: &Name| {
            self.pairs.get(name.folder)?.source.open(&name.stored, job.status.kind).map_err(vanished)
        };
        let first = open(&job.names[0])?;
        // Storage that goes by paths gives the kernel an inode for each name, so only the contents can tell.
        Ok(self.pairs.get(name.folder)?.source.is_name_of(&name.stored, &first)?
            || are_alike(&open(name)?, &first, job.status.kind)?)
    }
}

pub(super) fn outline(status: &Status) -> impl Ord + Hash + use<> {
    let Status { kind, links, size, mode, uid, gid, special_device, birth, modified, changed, .. } = *status;
    let times = [modified, changed].map(|time| (time.tv_sec, time.tv_nsec));
    (kind.as_raw_mode(), links, size, mode, uid, gid, special_device, birth, times)
}

/// Whether a copy of one would have all that the other holds.
fn are_alike(one: &Entry, other: &Entry, kind: FileType) -> io::Result<bool> {
    let attributes = |entry: &Entry| -> io::Result<Vec<_>> {
        entry.stored_attribute_names()?.iter().map(|name| entry.attribute(name)).collect()
    };
    Ok(attributes(one)? == attributes(other)?
        && match kind {
            FileType::RegularFile => have_same_stored_bytes([one, other])?,
            FileType::Symlink => one.target()? == other.target()?,
            _ => true,
        })
}

fn have_same_stored_bytes(files: [&Entry; 2]) -> io::Result<bool> {
    let mut offset = 0;
    loop {
        let [one, other] = files.map(|file| {
            let mut chunk = vec![0; CHUNK];
            let len = file.with_layer(|_, _, below| below.read_at(&mut chunk, offset))?;
            chunk.truncate(len);
            io::Result::Ok(chunk)
        });
        let (one, other) = (one?, other?);
        if one != other || one.len() < CHUNK {
            return Ok(one == other);
        }
        offset += CHUNK as u64;
    }
}
