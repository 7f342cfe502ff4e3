//! Makes a folder of a volume equal to a folder of clear files.
//!
//! A round takes the source's inventory, surveys the target without writing, and refuses what looks like a mistake. It then
//! copies what is new or changed, and only then deletes. So a file that has moved is in the volume at all times, and a
//! read error is known before anything goes. A further round copies what had to wait for a deletion, or changed meanwhile.

mod comparison;
mod prune;
mod rounds;
mod survey;

use std::path::{Path, PathBuf};

use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use cryptfs_volume::{Location, WriteKey};
use lowerfs::Widening;
use lowerfs::errno::is_full;

use self::comparison::{Comparison, StoredDir};
use self::prune::prune;
use self::rounds::RoundObserver;
pub use self::survey::{Change, ChangeListener};
use self::survey::{Survey, Surveyed, Tally, existing_dir};
use super::copy_batches;
use super::dir_cache::DirPairCache;
use super::exclusions::Exclusions;
use super::import_export::{open_or_create_path, take_inventory};
use super::inventory::{Inventory, ROOT};
use super::mode::CopyMode;
use super::quick_check::QuickCheck;
use super::report::{CopyObserver, Reporter, Workload};
use super::selection::Selection;
use super::transfer::Transfer;
use crate::layered::{LayeredTree, TargetDir};
use crate::paths::Paths;
use crate::read::{EntryError, VolumeReader, components, fatal_at, not_a_folder};

const ROUNDS: u32 = 3;
/// Deleting more than half of the target's files is refused if they are more than this.
const MANY_FILES: u64 = 100;

/// One source and its target.
pub struct Mirror<'a> {
    /// The volume.
    pub reader: &'a VolumeReader,
    /// A folder of clear files.
    pub from: &'a Path,
    /// The clear path of the target in the volume.
    pub into: &'a Path,
    /// What is neither copied nor deleted.
    pub exclusions: Exclusions,
    /// Whether to go on with a source that looks unplugged, or like the wrong folder.
    pub is_forced: bool,
}

/// Whether a mirror is carried out.
#[derive(Clone, Copy)]
pub enum MirrorAction<'a> {
    /// It is, under the key that the reader has.
    Write(&'a WriteKey),
    /// Its changes are only listed.
    List(ChangeListener<'a>),
}

/// What became of the entries that the source no longer has.
#[derive(Clone, Copy, Default)]
pub struct Deletions {
    /// How many were deleted.
    pub done: u64,
    /// How many stay because of a read error.
    pub withheld: u64,
}

impl Mirror<'_> {
    /// Errors of single entries go to `observer`.
    pub fn run(&self, action: MirrorAction<'_>, observer: &dyn CopyObserver) -> Result<Deletions> {
        let source = &LayeredTree::open(&Location::of(self.from), None)?.read_only();
        let (volume, selection) = (&self.reader.tree, Selection::Except(self.exclusions.clone()));
        let (rounds, mut deletions) = (&RoundObserver::new(observer), Deletions::default());
        let (listener, widening) = match action {
            MirrorAction::Write(_) => (None, Widening::Always),
            MirrorAction::List(listener) => (Some(listener), Widening::Never),
        };
        for round in 1..=ROUNDS {
            rounds.begin_round(round == ROUNDS);
            let reporter = &Reporter::new(rounds);
            let inventory = take_inventory(source, &selection, Some((&volume.root, &volume.path)), reporter)?;
            let comparison = &Comparison { volume, exclusions: &self.exclusions, reporter };
            let check = QuickCheck::new(&volume.root).map_err(fatal_at(&volume.path))?;
            let survey = Survey {
                source,
                inventory: &inventory,
                comparison,
                check,
                listener,
                is_forced: self.is_forced,
            };
            let Surveyed { plan, tally, surplus, links } = survey.run(self.existing_target(widening)?);
            let inventory = &inventory.with_links(links);
            self.refuse_mistakes(inventory, &tally)?;
            let withheld = |done| {
                if rounds.withholds_deletions() { tally.entries_to_delete.saturating_sub(done) } else { 0 }
            };
            let MirrorAction::Write(key) = action else {
                return Ok(Deletions { done: 0, withheld: withheld(0) });
            };
            if round == 1 {
                observer.copied(Workload::default(), tally.current);
            }
            let target = open_or_create_path(&TargetDir::root(key.location(), Some(key))?, self.into, true)?;
            let (mode, fatal) = (CopyMode::Mirror, || fatal_at(&volume.path));
            let pairs = DirPairCache::new(inventory, &source.root, &target, mode).map_err(fatal())?;
            let transfer = &Transfer { source, inventory, pairs, mode, reporter, plan: Some(&plan) };
            // If the storage is full, the deletions may make the room that the next round needs.
            let no_room = match copy_batches(transfer) {
                Err(error) if is_full(&error) && round < ROUNDS => Some(error),
                copied => copied.map(|()| None).map_err(fatal())?,
            };
            let done = prune(transfer, comparison, &surplus, tally.entries_to_delete, rounds);
            deletions = Deletions { done: deletions.done + done, withheld: withheld(done) };
            match no_room {
                Some(error) if done == 0 => return Err(fatal()(error)),
                // Some storage gives the room back only with a commit.
                Some(_) => transfer.pairs.syncfs().map_err(fatal())?,
                None => {
                    transfer.finish_dirs(ROOT).map_err(fatal())?;
                    reporter.report(inventory.split_links(source)?, EntryError::SplitLink);
                    if !rounds.needs_another() {
                        break;
                    }
                }
            }
        }
        Ok(deletions)
    }

    fn existing_target(&self, widening: Widening) -> Result<Option<StoredDir>> {
        let LayeredTree { root, path, .. } = &self.reader.tree;
        let dir = root.with(root.lower.with_widening(widening), Default::default());
        let mut target =
            StoredDir { dir, paths: Paths { clear: Some(PathBuf::new()), stored: path.clone() } };
        for name in components(self.into)? {
            let clear = target.paths.clear.as_deref().unwrap_or(Path::new("")).join(name);
            target = match existing_dir(&target, name).map_err(fatal_at(&clear))? {
                Some(inner) => inner,
                None if self.reader.find(&clear).is_ok() => return Err(not_a_folder(&clear)),
                None => return Ok(None),
            };
        }
        target.paths.clear = Some(PathBuf::new());
        Ok(Some(target))
    }

    /// Nothing records what was mirrored before, so this goes by how much the two sides have in common.
    fn refuse_mistakes(&self, inventory: &Inventory, tally: &Tally) -> Result<()> {
        let &Tally { shared, alike, files_to_delete: doomed, entries_to_delete, .. } = tally;
        let from = escape(self.from);
        if self.is_forced {
            Ok(())
        } else if inventory.workload.entries == 0 && entries_to_delete > 0 {
            Err(Diagnostic::new(
                format!("{from} is empty, and mirroring it would delete all that its mirror holds"),
                "if it is on a disk or a share, mount that; if it is meant to be empty, pass --force",
            ))
        } else if doomed > shared && (alike == 0 || doomed > MANY_FILES) {
            Err(Diagnostic::new(
                format!("mirroring {from} would delete most of the files in its target: {doomed}"),
                "check FROM and --into, and that all disks are mounted; --dry-run lists the files, and --force deletes them",
            ))
        } else {
            Ok(())
        }
    }
}
