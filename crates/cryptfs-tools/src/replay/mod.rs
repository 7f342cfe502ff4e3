//! Replays the intent logs of dead mounts: finds the files that they cover, and has them mended.

mod coverage;
mod mend;

use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cryptfs_volume::WriteKey;
use cryptfs_volume::intent::DeadLog;
use lowerfs::storage::syncfs;
use lowerfs::{FileType, ListingOrder, Status, Walk, WalkStep, Widening};

use self::coverage::{LogCoverage, may_cover};
use crate::check::native::{NativeChecker, NativeFolder};

/// After this long, the caller is told that the replay is slow.
const SLOW: Duration = Duration::from_secs(5);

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
