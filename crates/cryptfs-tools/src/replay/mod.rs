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
    let walk =
        Walk::new(root.clone(), NativeFolder::new(&checker.layer, &root)?.into(), ListingOrder::Sorted);
    let mut replay = Replay { checker, logs, walk, mended: 0 };
    let (began, mut on_slow, mut outcome) = (Instant::now(), Some(on_slow), Ok(()));
    while let Some(step) = replay.walk.next() {
        on_slow.take_if(|_| began.elapsed() > SLOW).into_iter().for_each(|call| call());
        match replay.visit(step) {
            // The mount cannot have written to what this user has no access to.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
            visited => outcome = outcome.and(visited),
        }
    }
    outcome?;
    // What a killed daemon wrote may still be in the page cache, and needs the log until it is stored.
    syncfs(root.open_for_reading()?.as_fd())?;
    logs.iter().try_for_each(|log| log.remove(key))?;
    Ok(replay.mended)
}

struct Replay<'a> {
    checker: NativeChecker,
    logs: &'a [DeadLog],
    walk: Walk<Rc<NativeFolder>>,
    mended: u64,
}

impl Replay<'_> {
    fn visit(&mut self, step: WalkStep<Rc<NativeFolder>>) -> Result<()> {
        let (dir, entry) = step.entry?;
        let status = Status::at(dir.as_fd(), &entry.name)?;
        let is_candidate = match status.kind {
            FileType::Directory => true,
            FileType::RegularFile => status.size > 0 && self.logs.iter().any(|log| may_cover(log, &status)),
            _ => false,
        };
        if !is_candidate {
            return Ok(());
        }
        let (resolved, damaged) = self.checker.examine_name(&dir, &step.state, &entry.name)?;
        if resolved.shown().is_none() && damaged.is_none() {
            return Ok(());
        }
        // The mount wrote whatever the modes were: git's objects, for one, are read-only from their creation.
        let dir = dir.with_widening(Widening::Always);
        if status.kind == FileType::Directory {
            let inner = dir.open_dir(&entry.name)?;
            let folder = NativeFolder::new(&self.checker.layer, &inner)?;
            self.walk.enter(inner, folder.into());
        } else {
            let coverage = |id| LogCoverage::of(self.logs, id, &status);
            self.mended += u64::from(mend::mend_file(&self.checker, &dir, &entry.name, coverage)?);
        }
        Ok(())
    }
}
