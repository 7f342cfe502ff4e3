//! The one resumable move behind `encrypt`, `decrypt`, `rekey` and the migration from gocryptfs.
//!
//! Both trees lie in the volume's folder at once, and their names keep them apart. Which files have moved is
//! written nowhere: an original that is still there has not. The [`Marker`] holds only what cannot be seen.
//!
//! The steps: [`Marker::take`], [`Move::plan`], [`Move::begin`], the new header, [`Move::finish`].

mod leftovers;
mod marker;
mod nameless;
mod preflight;
mod readers;
mod sides;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

pub use cryptfs_format::marker::{Head, Kind, Phase};

pub use self::marker::{Marker, other_key};
pub use self::readers::readers;
use self::sides::Sides;
use crate::check::Paths;
use crate::copy::engine::{Engine, Existing, Rules};
use crate::copy::inventory::{Choice, Inventory};
use crate::copy::report::Reporter;
use crate::copy::tree::{Form, Tree};
use crate::copy::{Error, Observer, Refusal, Tally};
use cryptfs_volume::{HeaderPair, Key, Location, VolumeKey, WriteKey, complete_header};

/// How often entries that changed under the move are tried.
const ROUNDS: u32 = 3;

/// What is to be moved.
pub struct Order<'a> {
    /// From where to where.
    pub kind: Kind,
    /// The volume as it is, or as it will be if the files are clear.
    pub location: &'a Location,
    /// `None` for clear files.
    pub source: Option<&'a WriteKey>,
    /// Likewise. It is a native key.
    pub target: Option<&'a WriteKey>,
    /// The keys that the volume has had, whose files are no damage.
    pub retired: &'a [VolumeKey],
    /// Whether to begin despite little room, or what would stay under the old key.
    pub force: bool,
    /// Whether to move an entry whose owner or attributes cannot be kept.
    pub may_lose_metadata: bool,
}

impl<'a> Order<'a> {
    fn from(&self) -> Option<&'a Key> {
        self.source.map(WriteKey::key)
    }

    fn to(&self) -> Option<&'a VolumeKey> {
        self.target?.key().native()
    }
}

/// A move that has passed its checks.
pub struct Move<'a> {
    order: &'a Order<'a>,
    marker: Marker,
    head: Head,
    sides: Sides,
    inventory: Inventory,
    staying: Vec<OsString>,
    reporter: Reporter<'a>,
}

/// How a move has ended.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Of this run.
    pub tally: Tally,
    /// If not, the same move has to be made again.
    pub is_finished: bool,
    /// Where originals were set aside, or the old header was kept.
    pub kept: Option<PathBuf>,
    /// How many of the files have a further name outside the folder, which keeps the original.
    pub linked_outside: u64,
    /// Entries of the root that were not moved, and hold clear text or what an old key opens.
    pub staying: Vec<OsString>,
}

impl<'a> Move<'a> {
    /// Looks through the source, and refuses what could not be finished. It goes on with the move that
    /// `marker` has, if that has the same key. Nothing is written.
    pub fn plan(marker: Marker, order: &'a Order<'a>, observer: &'a dyn Observer) -> Result<Self, Error> {
        let (mut sides, reporter) = (Sides::open(order)?, Reporter::new(observer));
        let fresh = marker::head_for(order);
        let resumed =
            marker.head().filter(|head| head.phase != Phase::Begun || head.lead == fresh.lead).cloned();
        // Once there are clear files, they cannot be told from what stays.
        let is_known = resumed.is_none() || order.kind != Kind::Decrypt;
        sides.source.recovers_in_root = is_known;
        let staying = if is_known { leftovers::staying(order, &sides)? } else { Vec::new() };
        let (head, inventory) = match resumed {
            Some(head) => (
                marker.confirm(head, &fresh)?,
                Inventory::take(&sides.source, &Choice::All, &reporter, &mut |_| Ok(()))?,
            ),
            None => {
                let mut head = fresh;
                head.keeps_header = !staying.is_empty();
                (head, preflight::inventory(order, &sides, &marker, &reporter)?)
            }
        };
        if reporter.tally.lock().failed > 0 {
            return Err(Refusal::Unread.at(order.location.dir()));
        }
        if !order.may_lose_metadata
            && let Some(Paths { clear, stored }) = inventory.split_links(&sides.source)?.pop()
        {
            return Err(Refusal::SplitLink.at(order.location.dir().join(clear.unwrap_or(stored))));
        }
        Ok(Self { order, marker, head, sides, inventory, staying, reporter })
    }

    /// Writes the marker. From here on the volume opens for nothing but this move.
    pub fn begin(&mut self) -> Result<(), Error> {
        let source = &mut self.sides.source;
        if self.order.kind == Kind::Decrypt && source.recovers_in_root {
            if nameless::store_names(source, &self.reporter).map_err(Error::at(&source.path))? {
                self.inventory = Inventory::take(source, &Choice::All, &self.reporter, &mut |_| Ok(()))?;
            }
            source.recovers_in_root = false;
        }
        self.marker.write(&self.head)?;
        self.marker.remember(&mut self.inventory)
    }

    /// Takes the marker away again after the new header has failed, unless a copy of that is there.
    pub fn abandon(self) {
        let location = &target_location(self.order.location, self.order.kind);
        if self.head.phase == Phase::Begun
            && !self.order.to().is_some_and(|key| HeaderPair::read(location).verify(key).is_some())
        {
            // If it stays, the next run starts over.
            let _ = self.marker.remove();
        }
    }

    /// Moves the files. The header must be the target's by now.
    pub fn finish(self) -> Result<Outcome, Error> {
        let Self { order, mut marker, mut head, sides, mut inventory, staying, reporter } = self;
        if head.phase == Phase::Begun && matches!(order.kind, Kind::Encrypt | Kind::Migrate) {
            complete_header(&target_location(order.location, order.kind))?;
        }
        head.phase = Phase::Moving;
        marker.write(&head)?;
        let outside = inventory.groups().into_iter().filter(|links| links.len() < links[0].count as usize);
        let mut outcome = Outcome { linked_outside: outside.count() as u64, staying, ..Outcome::default() };
        let rules =
            Rules { existing: Existing::KeepBoth, keeps_all: !order.may_lose_metadata, distrusts: false };
        for round in 1..=ROUNDS {
            reporter.will_retry.store(round < ROUNDS, Ordering::Relaxed);
            Engine::run((&sides.source, &sides.target), &inventory, rules, &reporter)?;
            drop(inventory);
            inventory = Inventory::take(&sides.source, &Choice::All, &reporter, &mut |_| Ok(()))?;
            // A sealed folder stays if it holds what cannot be read.
            let folders =
                if sides.source.form == Form::Clear { 0 } else { inventory.folders.len() as u64 - 1 };
            outcome.is_finished = inventory.amount.entries == folders;
            if outcome.is_finished || reporter.tally.lock().failed > 0 {
                break;
            }
            marker.remember(&mut inventory)?;
        }
        if outcome.is_finished {
            sides.move_root_attributes(rules.keeps_all, &reporter)?;
        }
        outcome.tally = *reporter.tally.lock();
        outcome.is_finished &= outcome.tally.failed == 0;
        if outcome.is_finished {
            outcome.kept = leftovers::set_aside(order, &sides, head.keeps_header)?;
            head.phase = Phase::Moved;
            marker.write(&head)?;
            conclude(marker, order.location)?;
        }
        Ok(outcome)
    }
}

/// The last step of a move in [`Phase::Moved`], which needs no key: the old header goes, then the marker.
pub fn conclude(marker: Marker, location: &Location) -> Result<(), Error> {
    if let Some(head) = marker.head().filter(|head| head.phase == Phase::Moved) {
        leftovers::remove_old_header(head, location)?;
        marker.remove()?;
    }
    Ok(())
}

/// Where the target's header lies. A config of gocryptfs that was kept outside gets the new header beside it.
pub fn target_location(location: &Location, kind: Kind) -> Location {
    match location.outside_header() {
        Some(config) if kind == Kind::Migrate => {
            location.with_header(Some(config.with_added_extension("toml")))
        }
        _ => location.clone(),
    }
}

/// Whether the root of the volume has an entry under `key`, be it one whose name is lost.
pub fn has_files_of(location: &Location, key: &VolumeKey) -> Result<bool, Error> {
    let root = Tree::open(location.dir(), Some(&Key::Native(key.clone())))?.root;
    let find = || {
        for stored in root.stored_names()? {
            if root.clear_name(&stored?)?.is_some() {
                return Ok(true);
            }
        }
        std::io::Result::Ok(false)
    };
    find().map_err(Error::at(location.dir()))
}
