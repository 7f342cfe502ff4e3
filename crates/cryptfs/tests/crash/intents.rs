//! The mounts before and after a crash.
//!
//! An intent log opens only on the inode where it was made, and each state is built in a new folder. So the
//! log is written anew there. `mount faults::after_crash` has logs that outlive a real crash.

use std::fs;
use std::path::{Path, PathBuf};

use cryptfs_format::intent::{ChangeScope, IntentEntry, Intents};
use cryptfs_format::page::{FileId, Origin};
use cryptfs_format::size::Stored;
use cryptfs_layers::{IntentLog, Native};
use cryptfs_tools::replay::replay;
use cryptfs_volume::intent::{DeadLog, LogFile};
use cryptfs_volume::{Location, RecoveryKey, RootScan, WriteKey, unlock_with_recovery_key};
use wrapfs::internal::Driver;

use crate::key;

const ORIGIN: Origin = Origin([1, 2]);

struct KnownOrigin;

impl IntentLog for KnownOrigin {
    fn origin(&self) -> Origin {
        ORIGIN
    }

    fn log_intent(&self, _: FileId, _: Stored, _: ChangeScope, _: &dyn Fn() -> bool) {}

    fn keep(&self) {}
}

fn layer() -> Native {
    Native::new(&key()).in_marked_volume(true).logging(Box::new(KnownOrigin))
}

/// The mount that will crash.
pub fn writing(lower: &Path, shared: bool) -> Driver<Native> {
    Driver::new(layer(), lower, shared).unwrap()
}

/// A mount that cannot mend, as on read-only storage.
pub fn excusing(lower: &Path, shared: bool, shrinks: bool) -> Driver<Native> {
    let (mut intents, (_, stored)) = (Intents::new(ORIGIN, (0, 0)), only_file(lower));
    for id in marked_ids(&stored).filter(|_| shrinks) {
        intents.add(IntentEntry::Change(id, Stored(stored.len() as u64), ChangeScope::ANY));
    }
    Driver::new(layer().with_dead_logs(vec![intents]), lower, shared).unwrap()
}

fn only_file(lower: &Path) -> (PathBuf, Vec<u8>) {
    let path = fs::read_dir(lower).unwrap().next().unwrap().unwrap().path();
    let stored = fs::read(&path).unwrap();
    (path, stored)
}

fn marked_ids(stored: &[u8]) -> impl Iterator<Item = FileId> {
    stored.chunks(4096).filter_map(|page| page.first_chunk().copied()).map(FileId).filter(|id| id.is_marked())
}

/// The tests' key, for a folder that has a file under it and no header.
pub fn write_key(lower: &Path) -> WriteKey {
    let scan = RootScan::new(&Location::of(lower)).unwrap();
    unlock_with_recovery_key(&scan, &RecoveryKey::new(&key())).unwrap().for_writing(&scan).unwrap()
}

/// A mount that has mended the folder's one file, and excuses nothing.
pub fn mended(lower: &Path, shrinks: bool) -> Driver<Native> {
    let (write_key, (path, stored)) = (write_key(lower), only_file(lower));
    let log = LogFile::new(write_key.location().root().unwrap()).unwrap().writer(&key());
    for id in marked_ids(&stored).chain([FileId::marked(log.origin())]) {
        log.log_intent(
            id,
            Stored(stored.len() as u64),
            ChangeScope { shrinks, ..ChangeScope::WRITE },
            &|| true,
        );
    }
    // The file's ctime must follow the log's.
    fs::write(&path, stored).unwrap();
    drop(log);
    // Another test's child process holds the log's lock between its fork and its exec.
    test_support::eventually("the log has been replayed", || {
        let logs = DeadLog::find(&RootScan::new(write_key.location()).unwrap(), &key()).unwrap();
        replay(&write_key, &logs, || ()).unwrap();
        fs::read_dir(lower).unwrap().count() == 1
    });
    writing(lower, false)
}
