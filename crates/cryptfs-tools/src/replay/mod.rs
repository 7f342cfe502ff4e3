//! Replays the intent logs of dead mounts: works out what a crash may have done to each file, and has that mended.

mod mend;

use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cryptfs_format::intent::ChangeScope;
use cryptfs_format::page::FileId;
use cryptfs_volume::WriteKey;
use cryptfs_volume::intent::{DeadLog, HEARTBEAT};
use lowerfs::storage::syncfs;
use lowerfs::{FileType, ListingOrder, Status, Walk, WalkStep, Widening};

use crate::check::native::{NativeChecker, NativeFolder};

/// After this long, the caller is told that the replay is slow.
const SLOW: Duration = Duration::from_secs(5);
/// What was written this many seconds before a crash is on the disk. The kernel's default for writeback is 30.
const WRITEBACK: i64 = 600;
/// A change can come this many seconds after the last heartbeat that reached the disk.
const OVERRUN: i64 = 3 * HEARTBEAT.as_secs() as i64;

/// Mends what the dead mounts of `logs` have left, removes the logs, and gives the number of files
/// that it changed. After an error the other files are mended all the same, and the logs stay. It calls
/// `on_slow` once if this takes more than a few seconds.
///
/// The caller sees to it that nothing on this machine mounts or repairs the volume meanwhile.
pub fn replay(key: &WriteKey, logs: &[DeadLog], on_slow: impl FnOnce()) -> Result<u64> {
    let Some(native) = key.key().native().filter(|_| !logs.is_empty()) else { return Ok(0) };
    let (location, checker) = (key.location(), NativeChecker::new(native, false));
    let root = location.resolve(location.dir()).open_dir()?;
    let mut walk = Walk::new(root.clone(), Rc::new(checker.scan_folder(&root)?), ListingOrder::Sorted);
    let (began, mut on_slow, mut mended, mut outcome) = (Instant::now(), Some(on_slow), 0, Ok(()));
    while let Some(step) = walk.next() {
        on_slow.take_if(|_| began.elapsed() > SLOW).into_iter().for_each(|call| call());
        match visit(&checker, logs, &mut walk, step) {
            Ok(is_mended) => mended += u64::from(is_mended),
            // The mount cannot have written to what this user has no access to.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome?;
    // What a killed daemon wrote may still be in the page cache, and needs the log until it is stored.
    syncfs(root.open_for_reading()?.as_fd())?;
    logs.iter().try_for_each(|log| log.remove(key))?;
    Ok(mended)
}

/// Enters a folder or mends a file. Gives whether a file was changed.
fn visit(
    checker: &NativeChecker,
    logs: &[DeadLog],
    walk: &mut Walk<Rc<NativeFolder>>,
    step: WalkStep<Rc<NativeFolder>>,
) -> Result<bool> {
    let (dir, entry) = step.entry?;
    let status = Status::at(dir.as_fd(), &entry.name)?;
    let is_candidate = match status.kind {
        FileType::Directory => true,
        FileType::RegularFile => status.size > 0 && logs.iter().any(|log| may_cover(log, &status)),
        _ => false,
    };
    if !is_candidate {
        return Ok(false);
    }
    let (resolved, damaged) = checker.examine_name(&dir, &step.state, &entry.name)?;
    if resolved.shown().is_none() && damaged.is_none() {
        return Ok(false);
    }
    // The mount wrote whatever the modes were: git's objects, for one, are read-only from their creation.
    let dir = dir.with_widening(Widening::Always);
    if status.kind != FileType::Directory {
        return mend::mend_file(checker, &dir, &entry.name, |id| LogCoverage::of(logs, id, &status));
    }
    let inner = dir.open_dir(&entry.name)?;
    walk.enter(inner.clone(), checker.scan_folder(&inner)?.into());
    Ok(false)
}

/// What the intent logs say that a crash may have done to a file.
#[derive(Clone, Copy)]
struct LogCoverage {
    /// Whether a log names the file. Otherwise only its ctime suggests that the mount changed it.
    is_named: bool,
    /// If the file shrinks, what lies past the size may have been cut off on purpose, and last pages of
    /// zeros may be holes that were synced.
    scope: ChangeScope,
    /// Whether pages before the last may have been on their way to the disk.
    may_lack_pages: bool,
}

impl LogCoverage {
    /// `None` if no log covers the file. `id` is `None` for a file with no authentic page.
    fn of(logs: &[DeadLog], id: Option<FileId>, status: &Status) -> Option<Self> {
        logs.iter().filter_map(|log| Self::by(log, id, ctime(status))).reduce(|one, other| Self {
            is_named: one.is_named || other.is_named,
            scope: one.scope.union(other.scope),
            may_lack_pages: one.may_lack_pages || other.may_lack_pages,
        })
    }

    fn by(log: &DeadLog, id: Option<FileId>, ctime: (i64, u32)) -> Option<Self> {
        let intents = &log.intents;
        let is_new = ctime >= intents.began;
        let is_recent = is_new && ctime.0 >= log.last_seen - WRITEBACK;
        let is_in_time = ctime.0 <= log.last_seen + OVERRUN;
        let scope = id.and_then(|id| intents.scope(id));
        let is_listed = id.is_some_and(|id| intents.files.contains_key(&id));
        let is_covered =
            scope.is_some() || (is_in_time && if id.is_some() { intents.has_overflowed } else { is_new });
        is_covered.then_some(Self {
            is_named: scope.is_some(),
            scope: if intents.has_overflowed && is_new {
                ChangeScope::ANY
            } else {
                scope.unwrap_or(ChangeScope::WRITE)
            },
            may_lack_pages: is_listed || is_recent,
        })
    }
}

/// Whether a file must be opened to tell if `log` covers it.
///
/// A page can reach the disk before its inode does. The file then has its old ctime, and its old size.
fn may_cover(log: &DeadLog, status: &Status) -> bool {
    let intents = &log.intents;
    ctime(status) >= intents.began || intents.has_overflowed || intents.sizes.contains(&status.size)
}

fn ctime(status: &Status) -> (i64, u32) {
    (status.changed.tv_sec, status.changed.tv_nsec as u32)
}
