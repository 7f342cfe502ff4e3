//! Finds the files that the logs of dead mounts cover, and has them mended.

mod mend;

use std::fs::File;
use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cryptfs_format::intent::Scope;
use cryptfs_format::page::FileId;
use lowerfs::storage::syncfs;
use rustix::fs::{FileType, Stat};

use self::mend::Cover;
use crate::check::native::Judge;
use crate::check::native::names::FolderIds;
use crate::check::place::Place;
use crate::check::rules::{Named, Rules};
use crate::check::walk::{Step, Walk};
use crate::disk;
use cryptfs_volume::WriteKey;
use cryptfs_volume::intent::{DeadLog, HEARTBEAT};

/// What was written this many seconds before a crash is on the disk. The kernel's default is 30.
const WRITEBACK: i64 = 600;
/// A change can come this many seconds after the last heartbeat that reached the disk.
const OVERRUN: i64 = 3 * HEARTBEAT.as_secs() as i64;

/// Mends what the dead mounts of `crashes` have left, removes their logs, and gives the number of files
/// that it changed. After an error the other files are mended all the same, and the logs stay. It calls
/// `is_slow` once if this takes more than a few seconds.
///
/// The caller sees to it that nothing on this machine mounts or repairs the volume meanwhile.
pub fn replay(key: &WriteKey, crashes: &[DeadLog], is_slow: impl FnOnce()) -> Result<u64> {
    let Some(native) = key.key().native().filter(|_| !crashes.is_empty()) else { return Ok(0) };
    let location = key.location();
    let root = disk::open_folder(location.resolve(location.dir()).open_dir()?, b".")?;
    let judge = Judge::new(native, false);
    let mut replay = Replay { judge: &judge, crashes, walk: Walk::new(&root), mended: 0 };
    let mut outcome = replay.enter(Place::root(), &root);
    let (began, mut is_slow) = (Instant::now(), Some(is_slow));
    while let Some(step) = replay.walk.next() {
        is_slow.take_if(|_| began.elapsed() > Duration::from_secs(5)).into_iter().for_each(|tell| tell());
        match replay.visit(step) {
            // The mount cannot have written to what this user has no access to.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
            visited => outcome = outcome.and(visited),
        }
    }
    outcome?;
    // What a killed daemon wrote may still be in the kernel's cache, and needs the log until it is stored.
    syncfs(root.as_fd())?;
    crashes.iter().try_for_each(|crash| crash.remove(key))?;
    Ok(replay.mended)
}

struct Replay<'a> {
    judge: &'a Judge,
    crashes: &'a [DeadLog],
    walk: Walk<'a, FolderIds>,
    mended: u64,
}

impl Replay<'_> {
    fn enter(&mut self, place: Arc<Place>, parent: &File) -> Result<()> {
        let dir = disk::open_folder(parent, &place.stored)?;
        let ids = self.judge.folder_ids(&dir, &place)?;
        self.walk.enter(place, dir, ids);
        Ok(())
    }

    fn visit(&mut self, Step { place, state, entry, .. }: Step<FolderIds>) -> Result<()> {
        let (dir, stored) = entry?;
        let stat = disk::stat(&dir, &stored)?;
        let is_candidate = match disk::kind(&stat) {
            FileType::Directory => true,
            FileType::RegularFile => stat.st_size > 0 && self.crashes.iter().any(|it| may_cover(it, &stat)),
            _ => false,
        };
        if !is_candidate {
            return Ok(());
        }
        let Named::Entry { clear, .. } = self.judge.name(&dir, &state, &stored)? else { return Ok(()) };
        if disk::kind(&stat).is_dir() {
            return self.enter(place.child(stored, clear), &dir);
        }
        let cover = |id| self.crashes.iter().filter_map(|it| cover(it, id, &stat)).reduce(Cover::or);
        self.mended += u64::from(mend::file(self.judge, &dir, &stored, cover)?);
        Ok(())
    }
}

/// A page can reach the disk before its inode does. The file then has its old ctime, and its old size.
fn may_cover(crash: &DeadLog, stat: &Stat) -> bool {
    let intents = &crash.intents;
    ctime(stat) >= intents.began || intents.has_overflowed || intents.sizes.contains(&(stat.st_size as u64))
}

/// `id` is `None` for a file with no authentic page.
fn cover(crash: &DeadLog, id: Option<FileId>, stat: &Stat) -> Option<Cover> {
    let (intents, changed) = (&crash.intents, ctime(stat));
    let is_new = changed >= intents.began;
    let is_recent = is_new && changed.0 >= crash.last_seen - WRITEBACK;
    let is_in_time = changed.0 <= crash.last_seen + OVERRUN;
    let scope = id.and_then(|id| intents.scope(id));
    let is_listed = id.is_some_and(|id| intents.files.contains_key(&id));
    let is_covered =
        scope.is_some() || (is_in_time && if id.is_some() { intents.has_overflowed } else { is_new });
    is_covered.then_some(Cover {
        is_named: scope.is_some(),
        scope: if intents.has_overflowed && is_new { Scope::ANY } else { scope.unwrap_or(Scope::WRITE) },
        may_lack_pages: is_listed || is_recent,
    })
}

#[allow(clippy::unnecessary_cast)] // The widths depend on the processor.
fn ctime(stat: &Stat) -> (i64, u32) {
    (stat.st_ctime as i64, stat.st_ctime_nsec as u32)
}
