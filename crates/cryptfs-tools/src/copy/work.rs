//! The steps of copying one inode that is no folder.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use crate::direct::NewEntry;
use lowerfs::Status;
use rustix::fs::FileType;

use super::contents::{PIECE, Source, pieces};
use super::engine::{Engine, Job};
use super::error::is_damage;
use super::metadata::{Look, Original, is_fault_of_storage};
use super::pairs::{Draft, vanished};
use super::places::{Place, State, has_same_outline, next_place};
use super::tree::{Entry, Form};
use super::{Amount, Damage, Metadata, Trouble};

pub(super) struct Work {
    pub(super) source: Source,
    /// A draft, or what was found under one of the names with the same contents.
    pub(super) copy: Entry,
    pub(super) draft: Option<Draft>,
    /// One for each of the job's names.
    pub(super) places: Vec<Place>,
    /// What is said only if the work succeeds.
    remarks: Vec<Trouble>,
}

impl Work {
    /// Whether it is worth several threads.
    pub(super) fn is_large(&self) -> bool {
        self.draft.is_some() && self.source.size > 4 * PIECE
    }

    /// What there is to write.
    pub(super) fn pieces(&self) -> impl Iterator<Item = Range<u64>> + Send {
        let size = if self.draft.is_some() { self.source.size } else { 0 };
        pieces([&self.source.entry], size, self.source.is_dense())
    }

    /// Whether nobody has touched the original since it was opened.
    pub(super) fn is_as_seen(&self) -> io::Result<bool> {
        let stamp = |status: Status| (status.size, status.modified, status.changed);
        Ok(stamp(self.source.entry.status()?) == stamp(self.source.status))
    }

    /// Makes the next reads of a synced draft come from the storage.
    pub(super) fn forget(&mut self) -> Result<(), Trouble> {
        if self.source.status.kind.is_file() {
            self.copy.forget();
        }
        if has_same_outline(&self.source, &self.copy)? { Ok(()) } else { Err(Trouble::BadCopy) }
    }
}

impl Engine<'_> {
    /// Opens the original, finds a place for each name, and makes an empty draft unless the copy is there.
    pub(super) fn begin(&self, job: &Job) -> Result<Work, Trouble> {
        let first = &job.names[0];
        let pair = self.pairs.get(first.folder)?;
        let entry = pair.source.open(&first.stored, job.status.kind).map_err(vanished)?;
        let source = Source::new(entry, self.source.form != Form::Clear)?;
        let Status { identity, kind, links, special_device, .. } = source.status;
        let has_new_names = links > 1 && !self.inventory.is_in_group(first.folder, &first.stored);
        if kind != job.status.kind
            || (self.rules.moves() && (identity != job.status.identity || has_new_names))
        {
            return Err(Trouble::Changed);
        }
        if self.rules.distrusts && matches!(kind, FileType::BlockDevice | FileType::CharacterDevice) {
            return Err(Trouble::Device);
        }
        let link = match kind {
            FileType::Symlink => source.entry.target().map_err(|error| match is_damage(&error) {
                true if self.source.form != Form::Clear => Trouble::Damaged(Damage::Link),
                _ => error.into(),
            })?,
            _ => Vec::new(),
        };
        let mut found = None;
        let places = job.names.iter().map(|name| self.find_place(job, name, &source, &mut found));
        let places = places.collect::<Result<_, _>>()?;
        if let Some(copy) = found {
            self.reporter.observer.advance(Amount { entries: 0, bytes: self.data_len(&source) });
            return Ok(Work { source, copy, draft: None, places, remarks: Vec::new() });
        }
        let draft = Draft::new(pair);
        let new = match kind {
            FileType::RegularFile => NewEntry::File,
            FileType::Symlink => NewEntry::Symlink(&link),
            _ => NewEntry::Special(kind, special_device),
        };
        let copy = draft.pair.target.make(&draft.name, new)?;
        if !source.is_dense() {
            copy.set_size(source.size)?;
        }
        Ok(Work { source, copy, draft: Some(draft), places, remarks: Vec::new() })
    }

    /// Gives the copy its metadata, once it has its contents.
    pub(super) fn dress(&self, job: &Job, work: &mut Work) -> Result<(), Trouble> {
        let Work { source, copy, draft, remarks, .. } = work;
        remarks.extend(source.damage()?.map(Trouble::Damaged));
        let pair = self.pairs.get(job.names[0].folder)?;
        let (entry, status) = (&source.entry, &source.status);
        let original = Original {
            entry,
            status,
            look: Look::of(status),
            sole_form: Some(self.source.form),
            is_trusted: !self.rules.distrusts,
        };
        let is_due = draft.is_some() || self.rules.updates_metadata();
        if is_due {
            remarks.extend(self.tolerate(original.dress(copy, pair.hands_down_acl || draft.is_none()))?);
        }
        if pair.syncs_alone && source.status.kind.is_file() {
            copy.sync()?;
            // On SMB, an `fsync` or `chmod` of a written file resets its mtime, and `stat` may not show that yet.
            if is_due {
                // If the storage refuses this, it has done so above, and that has been reported.
                let _ = copy.set_times(&original.look.times());
            }
        }
        // A file that is written while it is read can look damaged.
        let is_damaged = remarks.iter().any(Trouble::is_damage);
        if is_damaged && !work.is_as_seen()? {
            return Err(Trouble::Changed);
        }
        // What has the name may be the last good copy.
        let would_replace = work.places.iter().any(|place| place.state == State::Taken);
        if is_damaged && would_replace { Err(Trouble::Damaged(Damage::NotReplacing)) } else { Ok(()) }
    }

    /// Fails for lost metadata if all must be kept or the storage is at fault, and else gives what is worth saying.
    pub(super) fn tolerate(&self, troubles: Vec<Trouble>) -> Result<Vec<Trouble>, Trouble> {
        let remarks = troubles.into_iter().filter_map(|trouble| match trouble {
            Trouble::Lost(_, error) if is_fault_of_storage(&error, &self.target.root) => {
                Some(Err(error.into()))
            }
            Trouble::Lost(what, error) if self.rules.keeps_all => Some(Err(Trouble::WouldLose(what, error))),
            // An ordinary user's copies are that user's, as with `cp -a`.
            Trouble::Lost(Metadata::Owner, _) if !rustix::process::geteuid().is_root() => None,
            trouble => Some(Ok(trouble)),
        });
        remarks.collect()
    }

    /// Gives the synced copy its names.
    pub(super) fn place(&self, job: &Job, work: &mut Work) -> Result<(), Trouble> {
        let Work { draft, copy, places, .. } = work;
        for (name, place) in job.names.iter().zip(places) {
            let (pair, mut draft) = (self.pairs.get(name.folder)?, draft.take());
            let mut put = |place: &Place| match (&mut draft, place.state) {
                (Some(draft), state) => draft.place(&place.stored, state == State::Taken),
                (None, State::Present) => Ok(()),
                (None, State::Free) => pair.target.link(copy, &place.stored),
                (None, State::Taken) => {
                    let mut draft = Draft::new(Arc::clone(&pair));
                    pair.target.link(copy, &draft.name).and_then(|()| draft.place(&place.stored, true))
                }
            };
            let mut placed = put(place);
            // Where case is ignored, a neighbour in the batch may have taken the name.
            while placed.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
                && pair.is_other_spelling(&place.stored)?
            {
                *place = next_place(&pair, &name.clear, place)?;
                placed = put(place);
            }
            placed.map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists if self.rules.moves() => Trouble::Changed,
                ErrorKind::AlreadyExists => Trouble::Exists,
                _ => error.into(),
            })?;
        }
        Ok(())
    }

    /// Removes the original if this is a move, and says what there is to say.
    pub(super) fn conclude(&self, job: &Job, work: Work) -> Result<(), Trouble> {
        if self.rules.moves() {
            if work.remarks.iter().any(Trouble::is_damage) {
                self.reporter.settle(job.names.iter().map(|name| self.paths_of(name)));
            } else {
                self.remove_original(job, &work)?;
            }
        }
        let made = work.places.iter().filter(|place| place.state != State::Present).count() as u64;
        let mut tally = self.reporter.tally.lock();
        tally.present += work.places.len() as u64 - made;
        tally.copied.entries += made;
        tally.copied.bytes += if made > 0 { work.source.size } else { 0 };
        drop(tally);
        for (name, place) in
            job.names.iter().zip(work.places).filter(|(name, place)| name.clear != place.clear)
        {
            self.reporter.tell([self.paths_of(name)], Trouble::Renamed(place.clear));
        }
        work.remarks
            .into_iter()
            .for_each(|remark| self.reporter.tell([self.paths_of(&job.names[0])], remark));
        Ok(())
    }

    fn data_len(&self, source: &Source) -> u64 {
        super::room::data_len(source.entry.layer(), &source.status)
    }
}
