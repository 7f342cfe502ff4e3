//! Walks through an inventory, and gathers its entries into batches.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cryptfs_format::name::is_made_up_for;
use lowerfs::Status;
use lowerfs::storage::syncfs;
use wrapfs::StoredName;

use super::inventory::{Index, Inventory, Link, ROOT};
use super::pairs::{Pairs, vanished};
use super::report::Reporter;
use super::resources;
use super::tree::{Seen, Tree};
use super::{Amount, Damage, Error, Trouble, room};
use crate::check::Paths;

/// A batch holds at most so many inodes, and passes so many bytes by at most one file. Those of a copy
/// overlap, and so are smaller.
const BATCH_FILES: usize = 4096;
const BATCH_BYTES: u64 = 256 << 20;

/// What becomes of an entry whose name the target has for something else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Refuse,
    Replace,
    /// The way of a move, and of nothing else.
    KeepBoth,
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) existing: Existing,
    /// Whether an entry is left out rather than copied without some of its metadata.
    pub(crate) keeps_all: bool,
    /// Whether the originals may have been planted. No copy then gets a privilege, and what the target has already
    /// keeps its metadata.
    pub(crate) distrusts: bool,
}

impl Rules {
    /// Whether an entry that the target has already gets the metadata of its counterpart.
    pub(super) fn updates_metadata(self) -> bool {
        self.existing != Existing::Refuse && !self.distrusts
    }

    /// Whether originals go once their copies are verified.
    pub(super) fn moves(self) -> bool {
        self.existing == Existing::KeepBoth
    }
}

pub(crate) struct Engine<'a> {
    pub(super) source: &'a Tree,
    pub(super) target: &'a Tree,
    pub(super) inventory: &'a Inventory,
    pub(super) rules: Rules,
    pub(super) reporter: &'a Reporter<'a>,
    pub(super) pairs: Pairs<'a>,
    pub(super) threads: usize,
    pub(super) source_has_unique_numbers: bool,
    /// Opened before the first write, since `syncfs` reports only the errors that came after that.
    storage: Option<OwnedFd>,
}

/// An inode that is no folder, with all its names.
pub(super) struct Job {
    pub(super) names: Vec<Name>,
    pub(super) status: Status,
}

pub(super) struct Name {
    pub(super) folder: Index,
    pub(super) stored: StoredName,
    pub(super) clear: OsString,
}

type CarryOut<'a> = &'a dyn Fn(Vec<Job>) -> io::Result<()>;

/// What a batch has, and has room for.
struct Batch<'a> {
    jobs: Vec<Job>,
    carry_out: CarryOut<'a>,
    files_left: usize,
    folders: HashSet<Index>,
    bytes_left: u64,
}

impl<'a> Engine<'a> {
    /// Copies what `inventory` has of `source`.
    pub(crate) fn run(
        (source, target): (&'a Tree, &'a Tree),
        inventory: &'a Inventory,
        rules: Rules,
        reporter: &'a Reporter<'a>,
    ) -> Result<(), Error> {
        let run = || {
            let storage = target.root.storage()?;
            let device = target.root.entry().status()?.identity.device;
            let roots = (Arc::clone(&source.root), Arc::clone(&target.root));
            let pairs = Pairs::new(inventory, roots, rules.existing, storage.as_ref().map(|_| device))?;
            let engine = Engine {
                source,
                target,
                inventory,
                rules,
                reporter,
                pairs,
                threads: resources::threads(),
                source_has_unique_numbers: source.root.has_unique_numbers(),
                storage,
            };
            resources::reserve_descriptors(&target.root);
            reporter.observer.begin(inventory.amount);
            engine.copy_entries().and_then(|()| engine.finish_folders())
        };
        run().map_err(Error::at(&target.path))
    }

    pub(super) fn gather(&self, carry_out: CarryOut<'_>) -> io::Result<()> {
        let mut batch = self.new_batch(carry_out)?;
        for index in 0..self.inventory.folders.len() as Index {
            if self.pairs.has(self.inventory.node(index).parent) {
                self.read_folder(index, &mut batch)?;
                self.reporter.check_room()?;
            }
        }
        // There each name of a file is a job of its own, and SMB renames none while the batch has another open.
        let takes_turns = self.rules.moves() && self.source.root.numbers_each_name()?;
        for links in self.inventory.groups() {
            for job in self.jobs_for(links) {
                if takes_turns {
                    batch.files_left = 0;
                }
                self.add(job, &mut batch)?;
            }
        }
        carry_out(batch.jobs)
    }

    /// Fails only for what ends the whole copy.
    fn read_folder(&self, index: Index, batch: &mut Batch<'_>) -> io::Result<()> {
        let tell = |trouble| self.reporter.tell([self.inventory.paths(index)], trouble);
        let opened = self
            .pairs
            .get(index)
            .and_then(|pair| Ok((self.inventory.stored_names(index, &pair.source)?, pair)));
        let Ok((names, pair)) = opened.map_err(tell) else { return Ok(()) };
        if let Some(name) = &pair.renamed {
            tell(Trouble::Renamed(name.clone()));
        }
        self.reporter.observer.advance(Amount { entries: (index != ROOT).into(), bytes: 0 });
        let mut subfolders = 0;
        for stored in names {
            let Ok(stored) = stored.map_err(|error| tell(error.into())) else { break };
            let tell = |clear, trouble| {
                self.reporter.tell([self.inventory.paths_in(index, &stored, clear)], trouble)
            };
            let clear = match self.inventory.see(self.source, index, &pair.source, &stored) {
                Ok(Seen::Entry(clear)) => Some(clear),
                Ok(Seen::Unreadable) => None,
                Ok(Seen::Other) => continue,
                Err(error) => {
                    tell(None, error.into());
                    continue;
                }
            };
            let status = pair.source.status_of(&stored).map_err(|error| tell(clear.as_deref(), error.into()));
            let Ok(Some(status)) = status else { continue };
            if self.reporter.is_settled(|| self.inventory.paths_in(index, &stored, None)) {
                continue;
            }
            if clear.as_ref().is_some_and(|clear| is_made_up_for(clear.as_bytes(), stored.as_bytes())) {
                tell(clear.as_deref(), Trouble::Damaged(Damage::MadeUpName));
            }
            match clear {
                None => {
                    let paths = self.inventory.paths_in(index, &stored, None);
                    self.reporter.tell([paths], self.source.why_unreadable(&pair.source, &stored));
                    if self.rules.moves() {
                        self.reporter.settle([self.inventory.paths_in(index, &stored, None)]);
                    }
                }
                Some(_) if status.kind.is_dir() => subfolders += 1,
                Some(_) if self.inventory.is_in_group(index, &stored) => {}
                Some(clear) => {
                    self.add(Job { names: vec![Name { folder: index, stored, clear }], status }, batch)?
                }
            }
        }
        if subfolders > self.inventory.node(index).subfolders {
            tell(Trouble::Changed);
        }
        Ok(())
    }

    /// All names of an inode go in one batch. Once one original is gone, nothing would tell that they were one.
    fn jobs_for(&self, links: &[Link]) -> Vec<Job> {
        let mut names = Vec::new();
        for link in links.iter().filter(|link| self.pairs.has(link.folder)) {
            let (folder, stored) = (link.folder, self.inventory.name_of(link));
            let found = self.pairs.get(folder).and_then(|pair| {
                let now = pair.source.fresh_status_of(&stored).map_err(vanished)?;
                match (now, self.inventory.see(self.source, folder, &pair.source, &stored)?) {
                    (Some(now), Seen::Entry(clear)) if !now.kind.is_dir() => Ok((now, clear)),
                    _ => Err(Trouble::Changed),
                }
            });
            match found {
                Ok((now, clear)) => names.push((Name { folder, stored, clear }, now)),
                Err(trouble) => self.reporter.tell([self.inventory.paths_in(folder, &stored, None)], trouble),
            }
        }
        // Why a name is missing has been reported, and the next round or run takes them all.
        if self.rules.moves() && names.len() < links.len() { Vec::new() } else { self.tell_apart(names) }
    }

    fn new_batch<'b>(&self, carry_out: CarryOut<'b>) -> io::Result<Batch<'b>> {
        let root = &self.target.root;
        let files = if self.rules.moves() { BATCH_FILES } else { BATCH_FILES / 4 };
        let inodes = room::free_inodes(root).map_or(usize::MAX, |free| (free / 2) as usize);
        Ok(Batch {
            jobs: Vec::new(),
            carry_out,
            files_left: files.min(resources::allow_descriptors() / 8).min(inodes),
            folders: HashSet::new(),
            bytes_left: room::free(root)?.map_or(BATCH_BYTES, |free| BATCH_BYTES.min(free / 2)),
        })
    }

    fn add(&self, job: Job, batch: &mut Batch<'_>) -> io::Result<()> {
        let bytes =
            room::needed(self.source.root.entry().layer(), self.target.root.entry().layer(), &job.status);
        if !batch.jobs.is_empty()
            && (batch.files_left == 0
                || batch.folders.len() >= self.pairs.capacity / 4
                || bytes > batch.bytes_left)
        {
            (batch.carry_out)(std::mem::take(&mut batch.jobs))?;
            *batch = self.new_batch(batch.carry_out)?;
        }
        batch.folders.extend(job.names.iter().map(|name| name.folder));
        batch.files_left = batch.files_left.saturating_sub(1);
        batch.bytes_left = batch.bytes_left.saturating_sub(bytes);
        batch.jobs.push(job);
        Ok(())
    }

    /// Makes all that has been written durable, but for folders that [sync alone](super::pairs::Pair).
    pub(super) fn syncfs(&self) -> io::Result<()> {
        Ok(self.storage.as_ref().map_or(Ok(()), |storage| syncfs(storage.as_fd()))?)
    }

    pub(super) fn paths_of(&self, name: &Name) -> Paths {
        self.inventory.paths_in(name.folder, &name.stored, Some(&name.clear))
    }
}
